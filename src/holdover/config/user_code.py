"""Finds the code that a config names, makes it importable, and asks for trust first."""

import re
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from holdover.errors import UserError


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
