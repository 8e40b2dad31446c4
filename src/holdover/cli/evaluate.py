"""Score a run's checkpoint, or that of every run in a sweep."""

import argparse
import json
import sys
import textwrap

from holdover.cli.arguments import add_overrides, add_run
from holdover.errors import UserError
from holdover.report.tables import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser, "eval.episodes=100, eval.split=val or judge=CLASSIFIER_RUN")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--video", metavar="FILE", help="film an agent, as a .gif or an .mp4")
    parser.add_argument(
        "--name", help="under which a sweep's scores are stored (default: from the overrides)"
    )


def run(arguments: argparse.Namespace) -> None:
    from holdover.sweeps.plan import SweepFolder

    if SweepFolder.at(arguments.run).is_sweep():
        _score_sweep(arguments)
    else:
        _score_run(arguments)


def _score_sweep(arguments: argparse.Namespace) -> None:
    from holdover.sweeps.evaluation import evaluate_sweep

    if arguments.video:
        raise UserError(f"--video is for one run; choose one of those in {arguments.run}")
    stored = evaluate_sweep(
        arguments.run,
        arguments.overrides,
        name=arguments.name,
        checkpoint=arguments.checkpoint,
        trust=arguments.trust,
    )
    if arguments.json:
        print(json.dumps(stored))


def _score_run(arguments: argparse.Namespace) -> None:
    from holdover.api.loading import load

    if arguments.name is not None:
        raise UserError(f"--name is for a sweep, and {arguments.run} is not one")
    loaded = load(arguments.run, checkpoint=arguments.checkpoint, trust=arguments.trust)
    if arguments.video:
        if not hasattr(loaded, "film"):
            raise UserError(f"--video is for agents, and {arguments.run} is not one")
        loaded.film(arguments.video, *arguments.overrides)
        print(f"Filmed the first test episodes in {arguments.video}.", file=sys.stderr)
    results = {
        "epoch": loaded.epoch,
        **loaded.evaluate(*arguments.overrides, trust=arguments.trust),
    }
    if arguments.json:
        print(json.dumps(results))
        return
    note = results.pop("note", None)
    figures = [(n, v) for n, v in results.items() if not isinstance(v, dict | list)]
    print(table([(n, f"{v:.4f}" if isinstance(v, float) else v) for n, v in figures], "<>"))
    if note:
        print(f"\n{textwrap.fill(note, 100)}")
    if details := loaded._details(results):
        print(f"\n{details}")
