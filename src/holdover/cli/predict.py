"""Apply a run to new images, with its own preprocessing and class names.

Results are printed as they come. An input that cannot be read ends the command, and leaves the
JSON list open, so that no program takes a part for the whole.
"""

import argparse
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from holdover.cli.arguments import add_run
from holdover.errors import UserError
from holdover.report.tables import streamed_table

if TYPE_CHECKING:
    from holdover.tasks import Answer

_TASK_OPTIONS = ("draw", "out", "threshold")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("images", metavar="IMAGE_OR_FOLDER", nargs="+")
    parser.add_argument(
        "--json", action="store_true", help="print a JSON list, with an object an image"
    )
    parser.add_argument("--draw", metavar="DIR", help="write each photo with what was found on it")
    parser.add_argument("--out", metavar="DIR", help="write each result as a file, such as a mask")
    parser.add_argument(
        "--threshold", type=float, metavar="P", help="a box's least score (default: 0.25)"
    )


def run(arguments: argparse.Namespace) -> None:
    from holdover.api.loading import load

    loaded = load(arguments.run, checkpoint=arguments.checkpoint, trust=arguments.trust)
    answers = loaded.predict_each(arguments.images, **_options(arguments, loaded.predict_each))
    for text in _json_list(answers) if arguments.json else streamed_table(_rows(answers)):
        print(text, end="", flush=True)


def _options(arguments: argparse.Namespace, method: Callable[..., Any]) -> dict[str, Any]:
    """The options that were given. The method's signature says which ones its task takes."""
    given = {name: v for name in _TASK_OPTIONS if (v := getattr(arguments, name)) is not None}
    signature = inspect.signature(method)
    for name, value in given.items():
        try:
            signature.bind_partial(**{name: value})
        except TypeError:
            taken = [f"--{other}" for other in _TASK_OPTIONS if other in signature.parameters]
            hint = f"; it takes {' and '.join(taken)}" if taken else ""
            raise UserError(f"the task of {arguments.run} takes no --{name}{hint}") from None
        if value == "":
            raise UserError(f"--{name}: give a folder")
    return given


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
