"""Imports and calls the user's own code that a config names, and asks for trust first."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from hydra.utils import instantiate

from holdover.config.compose import conf_folder
from holdover.config.naming import name_of as name_of
from holdover.config.objects import Objects, given
from holdover.config.schema import Custom
from holdover.core.modules import wanted_by
from holdover.errors import UserError, blame


def targets(config: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each key of a plain config that would import something, with what it names."""
    if isinstance(config, Mapping | list):
        for key, value in config.items() if isinstance(config, Mapping) else enumerate(config):
            if (key == "_target_" and value is not None) or (
                f"{path}{key}" == "env.id" and ":" in str(value)
            ):
                yield f"{path}{key}", str(value)
            else:
                yield from targets(value, f"{path}{key}.")


def references(config: Mapping[str, Any]) -> Iterator[str]:
    """Each place in a plain config that needs trust, as `key=value`."""
    return (f"{key}={value}" for key, value in targets(config))


def require_trust(config: Any, owner: Path, *, trust: bool) -> None:
    reference = next(references(config), None)
    if reference and not trust:
        raise UserError(
            f"{owner} names code to import ({reference}); "
            "if you trust it, add --trust (in Python, trust=True)"
        )


def allow_imports_from(*folders: str | Path | None) -> None:
    """Puts the folders last on the path, so that a stray file cannot take a library's place."""
    sys.path.extend(str(folder) for folder in folders if folder and str(folder) not in sys.path)


def allow_imports_for(config: Any, config_dir: Path | None) -> list[str]:
    """Makes a new config's own folder and the working one importable, if it names code at all.

    Returns:
        The folders that the run needs on record, to be opened from elsewhere.
    """
    folders = [str(path) for path in (config_dir, Path.cwd()) if path and any(references(config))]
    allow_imports_from(*folders)
    # The working folder is most often in the user's home, so a run names it only if it must.
    packages = {re.split("[.:]", target)[0] for _, target in targets(config)}
    is_needed = any(PathFinder.find_spec(name, folders[-1:]) for name in packages)
    return folders if is_needed else folders[:-1]


class _Bound(partial):
    """A partial that compares by its arguments, so that a sweep's seeds share compiled code."""

    written: object

    def __hash__(self) -> int:
        return hash((id(self.func), self.written))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Bound):
            return False
        return (self.func, self.written) == (other.func, other.written)


def function(section: Custom, key: str, **offered: Any) -> Callable[..., Any]:
    """The function or class that a section names, with its other keys bound as arguments.

    Each of `offered` is bound too, if the function takes it and the section does not set it.
    """
    extras = (section.model_extra or {}).items()
    written = {name: value for name, value in extras if name not in ("_target_", "_partial_")}
    with blame(f"{key}._target_: cannot use {section.label}"):
        target = pkgutil.resolve_name(str(section.label))
        arguments = instantiate(written, _convert_="all") if written else {}
        signature = inspect.signature(target)
    _check_arguments(signature, arguments, key, str(section.label))
    bound = bind(target, **wanted_by(target, offered) | arguments)
    if isinstance(bound, _Bound) and any(references(written)):
        bound.written = id(bound)  # An argument that is an object is made anew, and may differ.
    return bound


def _check_arguments(
    signature: inspect.Signature, arguments: Mapping[str, Any], key: str, label: str
) -> None:
    try:
        signature.bind_partial(**arguments)
    except TypeError as error:
        # Hydra merges `_target_` into the option that the experiment chose, with all of its keys.
        advice = f"; if that key is a built-in {key}'s, add '~{key}' to drop all of those"
        is_group = (conf_folder() / key).is_dir()
        raise UserError(f"{key}._target_: {label} {error}{advice * is_group}") from error


def callable_of(section: Custom, key: str) -> Callable[..., Any]:
    """Like `function`, but a class is made into an instance, which is what will be called."""
    found = function(section, key)
    with blame(f"{key}._target_: {section.label}"):
        return found() if inspect.isclass(getattr(found, "func", found)) else found


def part(section: Custom, key: str, objects: Objects, **offered: Any) -> Any:
    """The object that was passed in place of a section, or else the `function` that it names."""
    if section.is_given:
        return given(objects, key.rpartition(".")[2])
    return function(section, key, **offered)


def bind(target: Callable[..., Any], /, **arguments: Any) -> Callable[..., Any]:
    if not arguments:
        return target
    bound = _Bound(target, **arguments)
    bound.written = id(bound) if isinstance(target, partial) else repr(arguments)
    return bound
