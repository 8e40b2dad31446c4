"""Arguments that several commands share."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from holdover.errors import UserError

if TYPE_CHECKING:
    from holdover.tasks import Run


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder")
    parser.add_argument(
        "--checkpoint",
        type=lambda text: int(text) if text.isdecimal() else text,
        default="last",
        metavar="last|best|EPOCH",
        help="the checkpoint to open (default: last)",
    )
    parser.add_argument(
        "--trust", action="store_true", help="import the code that the run's config names"
    )
    parser.add_argument(
        "--changed-code", action="store_true", help="go on although your own code has changed"
    )


def consent(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"trust": arguments.trust, "changed_code": arguments.changed_code}


def load_run(arguments: argparse.Namespace) -> "Run":
    from holdover.api.loading import load

    return load(arguments.run, checkpoint=arguments.checkpoint, **consent(arguments))


def add_overrides(parser: argparse.ArgumentParser, examples: str) -> None:
    parser.add_argument(
        "overrides", metavar="KEY=VALUE", nargs="*", default=[], help=f"such as {examples}"
    )


def add_config_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config-dir",
        "-cd",
        type=lambda text: Path(text).expanduser().resolve() if text else None,
        metavar="DIR",
        help="a folder of your own config groups and modules",
    )


def options_for(
    method: Callable[..., Any], arguments: argparse.Namespace, names: Sequence[str]
) -> dict[str, Any]:
    """Those of `names` that were given. The method's signature says which ones its task takes."""
    values = {name: getattr(arguments, name) for name in names}
    given = {name: value for name, value in values.items() if value is not None}
    signature = inspect.signature(method)
    for name, value in given.items():
        try:
            signature.bind_partial(**{name: value})
        except TypeError:
            taken = [f"--{other}" for other in names if other in signature.parameters]
            hint = f"; it takes {' and '.join(taken)}" if taken else ""
            raise UserError(f"the task of {arguments.run} takes no --{name}{hint}") from None
        if value == "":
            raise UserError(f"--{name}: give a path")
    return given
