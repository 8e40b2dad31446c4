"""Score a run's checkpoint, or that of every run in a sweep."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from holdover.cli.arguments import add_overrides, add_run, consent, load_run, options_for
from holdover.errors import UserError

if TYPE_CHECKING:
    from holdover.tasks.evaluation import Evaluation

_TASK_OPTIONS = ("predictions", "video")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser, "eval.episodes=100, eval.split=val or judge=CLASSIFIER_RUN")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--predictions", metavar="FILE.csv", help="write each image's label and prediction"
    )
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


def _score_run(arguments: argparse.Namespace) -> None:
    from holdover.report.evaluation import as_text

    if arguments.name is not None:
        raise UserError(f"--name is for a sweep, and {arguments.run} is not one")
    loaded = load_run(arguments)
    options = options_for(loaded.evaluation, arguments, _TASK_OPTIONS)
    evaluation = loaded.evaluation(arguments.overrides, arguments.trust, **options)
    results = {"epoch": loaded.epoch, **evaluation.results}
    print(json.dumps(results) if arguments.json else as_text(results, evaluation.details()))


def _score_sweep(arguments: argparse.Namespace) -> None:
    from holdover.report.evaluation import as_text
    from holdover.sweeps.evaluation import evaluate_sweep

    if arguments.video:
        raise UserError(f"--video is for one run; choose one of those in {arguments.run}")
    pooled: list[dict[str, Any]] = []

    def show(evaluation: "Evaluation") -> None:
        if arguments.json:
            pooled.append(evaluation.results)
        else:
            print(f"\n{as_text(evaluation.results, evaluation.details())}\n", flush=True)

    stored = evaluate_sweep(
        arguments.run,
        arguments.overrides,
        name=arguments.name,
        checkpoint=arguments.checkpoint,
        **consent(arguments),
        predictions=arguments.predictions,
        on_pooled=show,
    )
    if arguments.json:
        print(json.dumps({**stored, "pooled": pooled} if pooled else stored))
