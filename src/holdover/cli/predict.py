"""Apply a run to new images, with its own preprocessing and class names.

Results are printed as they come. An input that cannot be read ends the command, and leaves the
JSON list open, so that no program takes a part for the whole.
"""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from holdover.cli.arguments import add_run, load_run, options_for
from holdover.report.tables import streamed_table

if TYPE_CHECKING:
    from holdover.tasks import Answer

_TASK_OPTIONS = ("draw", "out", "threshold", "coco", "annotations")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("images", metavar="IMAGE_OR_FOLDER", nargs="+")
    parser.add_argument(
        "--json", action="store_true", help="print a JSON list, with an object an image"
    )
    parser.add_argument("--draw", metavar="DIR", help="write each photo with what was found on it")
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


def run(arguments: argparse.Namespace) -> None:

    loaded = load_run(arguments)
    options = options_for(loaded.predict_each, arguments, _TASK_OPTIONS)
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
