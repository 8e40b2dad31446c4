"""The commands that apply a run's model: `eval`, `predict` and `sample`."""

import argparse
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from holdover.cli.arguments import add_overrides, add_run, consent, load_run, options_for
from holdover.errors import UserError
from holdover.report.tables import streamed_table

if TYPE_CHECKING:
    from holdover.tasks import Answer
    from holdover.tasks.evaluation import Evaluation

_EVAL_OPTIONS = ("predictions", "video")
_PREDICT_OPTIONS = ("draw", "out", "threshold", "coco", "annotations", "cells", "nucleus")
_SAMPLING = ("sampler", "steps", "spacing", "eta", "guidance", "init_image", "mask", "strength")


def evaluate_arguments(parser: argparse.ArgumentParser) -> None:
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


def evaluate(arguments: argparse.Namespace) -> None:
    """Score a run's checkpoint, or that of every run in a sweep.

    examples:
      holdover eval RUN --checkpoint best
      holdover eval RUN eval.split=val                    images: train, val or test, the default
      holdover eval RUN eval.split=all data.path=OTHER    images: another data set
      holdover eval RUN eval.episodes=100                 an agent
      holdover eval RUN judge=CLASSIFIER_RUN              diffusion: a classifier scores the samples
    """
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
    options = options_for(loaded.evaluation, arguments, _EVAL_OPTIONS)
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


def predict_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("images", metavar="IMAGE_OR_FOLDER", nargs="+", help="what to apply it to")
    parser.add_argument(
        "--json", action="store_true", help="print a JSON list, with an object an image"
    )
    parser.add_argument(
        "--draw", metavar="DIR", help="write each photo with what was found, or with Grad-CAM"
    )
    parser.add_argument("--out", metavar="DIR", help="write each result as a file, such as a mask")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="the least score of a box (default: 0.25), or of one of several labels (0.5)",
    )
    parser.add_argument(
        "--coco", metavar="FILE.json", help="write a detector's boxes in COCO's results format"
    )
    parser.add_argument(
        "--annotations",
        metavar="FILE.json",
        help="the COCO file whose ids --coco uses (default: the one that lies with the photos)",
    )
    parser.add_argument("--cells", metavar="FILE.csv", help="write a row for each segmented cell")
    parser.add_argument(
        "--nucleus", metavar="CLASS", help="for --cells (default: the class with such a name)"
    )


def predict(arguments: argparse.Namespace) -> None:
    """Apply a run to new images, with its own preprocessing and class names.

    A sweep over folds answers with the mean of its runs.

    Results are printed as they come. An input that cannot be read ends the command, and leaves the
    JSON list open, so that no program takes a part for the whole.
    """
    from holdover.sweeps.plan import SweepFolder

    if SweepFolder.at(arguments.run).is_sweep():
        from holdover.sweeps.evaluation import ensemble_of

        loaded = ensemble_of(arguments.run, checkpoint=arguments.checkpoint, **consent(arguments))
    else:
        loaded = load_run(arguments)
    options = options_for(loaded.predict_each, arguments, _PREDICT_OPTIONS)
    answers = loaded.predict_each(arguments.images, **options)
    for text in _json_list(answers) if arguments.json else streamed_table(_rows(answers)):
        print(text, end="", flush=True)


def _json_list(answers: Iterable["Answer"]) -> Iterator[str]:
    count = 0
    for count, answer in enumerate(answers, 1):
        yield ("[" if count == 1 else ", ") + json.dumps(answer.record)
    yield "]\n" if count else "[]\n"


def _rows(answers: Iterable["Answer"]) -> Iterator[Sequence[object]]:
    for index, answer in enumerate(answers):
        if index == 0 and answer.header:
            yield answer.header
        yield from answer.rows


def sample_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE.png|FOLDER/", help="one grid, or single images")
    add(
        "--count",
        type=int,
        metavar="N",
        help="how many (default: 100, or one for each in a folder to change)",
    )
    add("--seed", type=int, default=0, metavar="N", help="of the noise (default: 0)")
    add("--label", metavar="K", help="one class, by name; by default the classes take turns")
    add("--condition", metavar="FILE|X,Y", help="images, a .npy file or a vector; they take turns")
    add("--guidance", type=float, metavar="W", help="1 is no guidance, and 0 ignores the label")
    add("--sampler", metavar="NAME", help="dpm_solver, euler, heun, ddim, ddpm or module.name")
    add("--steps", type=int, metavar="N", help="of the sampler; heun calls the model twice in each")
    add("--eta", type=float, metavar="E", help="ddim's noise, from 0 to 1")
    add("--spacing", metavar="NAME", help="leading, trailing or linspace")
    add("--init-image", metavar="IMAGE_OR_FOLDER", help="change this; several take turns")
    add("--mask", metavar="IMAGE_OR_FOLDER", help="inpaint where this is white, and keep the rest")
    add(
        "--strength",
        type=float,
        metavar="S",
        help="how much noise --init-image gets, up to 1 (default: 0.5, or 1 with --mask)",
    )


def sample(arguments: argparse.Namespace) -> None:
    """Draw samples from a diffusion run, as one picture or into a folder.

    What is not given is taken from the `sample` section of the run's config.

    examples:
      holdover sample RUN --out grid.png
      holdover sample RUN --out sevens.png --label 7 --guidance 2 --sampler ddim --steps 50
      holdover sample RUN --out samples/ --count 1000
      holdover sample RUN --out filled.png --init-image photo.png --mask hole.png
      holdover sample RUN --out varied.png --init-image photo.png --strength 0.4
    """
    from holdover.data import find_images
    from holdover.report.outputs import check_outputs
    from holdover.report.pictures import PICTURE_SUFFIXES, save_picture

    out = Path(arguments.out).expanduser()
    is_folder = arguments.out.endswith(("/", os.sep)) or out.is_dir()
    if not (is_folder or out.suffix):
        raise UserError(
            f"--out: write {arguments.out}.png for a grid, or {arguments.out}/ for single images"
        )
    if not is_folder:
        sources = [source for source in (arguments.init_image, arguments.mask) if source]
        inputs = [arguments.condition, *(find_images(sources) if sources else ())]
        check_outputs([out], "--out", PICTURE_SUFFIXES, inputs)
    loaded: Any = load_run(arguments)
    if not hasattr(loaded, "save_samples" if is_folder else "sample_grid"):
        raise UserError(f"{arguments.run} is not a diffusion run; try `holdover eval`")
    if (count := arguments.count) is None:
        is_many = arguments.init_image and Path(arguments.init_image).expanduser().is_dir()
        count = len(find_images(arguments.init_image)) if is_many else 100
    how = {key: getattr(arguments, key) for key in ("seed", "label", "condition", *_SAMPLING)}
    if is_folder:
        loaded.save_samples(count, out, **how)
    else:
        save_picture(loaded.sample_grid(count, **how), out)
    print(f"Drew {count} sample{'s' * (count > 1)} in {arguments.out}.")
