"""The one door through which a config reaches the user's own code."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hydra.utils import instantiate

from holdover.config.schema import Own
from holdover.errors import UserError, blame


def references(config: Any, path: str = "") -> Iterator[str]:
    """Each place in a plain config that would import something, as `key=value`."""
    if isinstance(config, Mapping | list):
        for key, value in config.items() if isinstance(config, Mapping) else enumerate(config):
            if (key == "_target_" and value is not None) or (
                f"{path}{key}" == "env.id" and ":" in str(value)
            ):
                yield f"{path}{key}={value}"
            else:
                yield from references(value, f"{path}{key}.")


def require_trust(config: Any, owner: Path, *, trust: bool) -> None:
    if not trust and (reference := next(references(config), None)):
        raise UserError(
            f"{owner} names code to import ({reference}); "
            "if you trust it, add --trust (in Python, trust=True)"
        )


def allow_imports_from(folders: Iterable[str | Path]) -> None:
    """After everything installed, so that a stray file cannot take a library's place."""
    sys.path.extend(str(folder) for folder in folders if str(folder) not in sys.path)


def allow_imports_for(config: Any, config_dir: Path | None) -> list[str]:
    """Makes a new config's own folder and the working one importable, if it names code at all."""
    folders = [str(path) for path in (config_dir, Path.cwd()) if path and any(references(config))]
    allow_imports_from(folders)
    return folders


class _Bound(partial):
    """Equal for equal config, so that the seeds of a sweep share what was compiled around it."""

    written: object

    def __hash__(self) -> int:
        return hash((id(self.func), self.written))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bound) and (self.func, self.written) == (
            other.func,
            other.written,
        )


def function(own: Own, key: str) -> Callable[..., Any]:
    """The function or class that `own` names, with the section's other keys as its arguments."""
    arguments = {
        name: value for name, value in (own.model_extra or {}).items() if name != "_partial_"
    }
    with blame(f"{key}._target_: cannot use {own.target}"):
        target = pkgutil.resolve_name(own.target)
        arguments = instantiate(arguments, _convert_="all") if arguments else {}
        inspect.signature(target).bind_partial(**arguments)
    if not arguments:
        return target
    bound = _Bound(target, **arguments)
    # An argument that is an object of its own is made anew each time, and may differ.
    bound.written = id(bound) if any(references(own.model_extra)) else repr(arguments)
    return bound


def name_of(thing: Any) -> str:
    """The same words in every process, which `repr` with its addresses is not."""
    if isinstance(thing, partial):
        arguments = [
            *map(name_of, thing.args),
            *(f"{k}={name_of(v)}" for k, v in thing.keywords.items()),
        ]
        return f"{name_of(thing.func)}({', '.join(arguments)})"
    if isinstance(thing, tuple | list):
        return f"[{', '.join(map(name_of, thing))}]"
    if isinstance(thing, bool | int | float | str | None):
        return repr(thing)
    return getattr(thing, "__qualname__", type(thing).__qualname__)
