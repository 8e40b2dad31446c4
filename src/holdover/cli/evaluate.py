"""Score a run's checkpoint."""

import argparse
import json

from holdover.cli.arguments import add_overrides, add_run
from holdover.report.tables import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser, "eval.episodes=100, or seed=7 for other test episodes")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    from holdover.api.loading import load

    loaded = load(arguments.run, checkpoint=arguments.checkpoint, trust=arguments.trust)
    results = {"epoch": loaded.epoch, **loaded.evaluate(*arguments.overrides)}
    if arguments.json:
        print(json.dumps(results))
    else:
        print(table([(name, f"{value:.6g}") for name, value in results.items()], "<>"))
