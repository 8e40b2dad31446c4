"""The commands that examine this machine: `bench` and `doctor`."""

import argparse
import json

from holdover.cli.arguments import add_config_dir, add_overrides
from holdover.errors import RunError


def bench_arguments(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, "experiment=lenet_mnist or batch_size=128")
    add_config_dir(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def bench(arguments: argparse.Namespace) -> None:
    """Time a config's compiled step against this machine's measured limits.

    It takes the overrides of `holdover train`, and writes no run.

    examples:
      holdover bench experiment=digits batch_size=256
      holdover bench experiment=pendulum agent=td3 --json
    """
    from holdover.api import bench as timing
    from holdover.machine.bench.roofline import describe

    roofline, machine = timing.bench(arguments.overrides, arguments.config_dir)
    if arguments.json:
        print(json.dumps(roofline.to_json() | {"machine": machine}))
    else:
        print(describe(roofline))


def doctor(arguments: argparse.Namespace) -> None:
    """Report versions and devices, and explain a GPU that JAX cannot see.

    Exits with 1 if JAX does not work, if the machine has an NVIDIA GPU that JAX does not use, or if
    JAX_PLATFORMS leaves out the CPU.
    """
    from holdover.machine.doctor.diagnosis import diagnose, good_news
    from holdover.machine.doctor.examination import describe, examine

    machine = examine()
    print(describe(machine))
    problems = diagnose(machine)
    for problem in problems:
        print(f"\n{problem.cause}\n  {problem.remedy}", flush=True)
    if problems:
        raise RunError(f"found {len(problems)} problem{'s' * (len(problems) > 1)}")
    print(f"\n{good_news(machine)}")
