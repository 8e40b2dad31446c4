"""Time a config's compiled step against this machine's measured limits.

It takes the overrides of `holdover train`, and writes no run.

examples:
  holdover bench experiment=digits batch_size=256
  holdover bench experiment=pendulum agent=td3 --json
"""

import argparse
import json

from holdover.cli.arguments import add_config_dir, add_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, "experiment=lenet_mnist or batch_size=128")
    add_config_dir(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from holdover.api.bench import bench
    from holdover.machine.bench.roofline import describe

    roofline, machine = bench(arguments.overrides, arguments.config_dir)
    if arguments.json:
        print(json.dumps(roofline.to_json() | {"machine": machine}))
    else:
        print(describe(roofline))
