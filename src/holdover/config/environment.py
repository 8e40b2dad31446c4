"""Keeps text from `${oc.env:NAME}` out of a stored config, which people share.

A token can only be an argument of the user's own code or of an environment. There such text stays
`${oc.env:NAME}`, and is looked up again whenever the config is used. A built-in key, such as
`data.path`, is stored with its value, so that the run opens without the variable.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from holdover.config.captured import CREDENTIAL, digest
from holdover.errors import UserError

_LOOKUP = re.compile(r"(?<!\\)\$\{oc\.env:(\w+)\}")
_NAME = re.compile(r"""oc\.env:\s*['"]?(\w+)""")
# Holdover itself reads these keys, also beside a part or a task of the user's.
_BUILT_IN_KEYS = (
    *("name", "path", "labels", "masks", "names", "group"),
    *("experiment", "run_dir", "device", "precision", "matmul_precision", "init_from"),
)
_Path = tuple[Any, ...]


def with_lookups(resolved: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    """A resolved config, with each variable's name in place of its text.

    Args:
        resolved: The config with every `${...}` resolved.
        written: The same config with none resolved.
    """
    names = {os.environ[name]: name for name in _NAME.findall(str(written)) if os.getenv(name)}
    if not names:
        return resolved
    values = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))

    def look_up(path: _Path, text: str) -> str:
        if "${" not in str(_at(written, path)):
            return text
        return values.sub(lambda found: f"${{oc.env:{names[found[0]]}}}", text)

    return _with_texts(resolved, look_up)


def revealed(config: Mapping[str, Any], *, trust: bool = True) -> dict[str, Any]:
    """The config with each variable's text. Without `trust`, one that names any is refused."""

    def reveal(path: _Path, text: str) -> str:
        for name in _LOOKUP.findall(text):
            key = ".".join(map(str, path))
            if not trust:
                raise UserError(
                    f"{key} reads the variable {name} from your environment; "
                    "if you trust the run, add --trust (in Python, trust=True)"
                )
            if name not in os.environ:
                raise UserError(f"{key} comes from the environment; set the variable {name}")
        return _LOOKUP.sub(lambda found: os.environ[found[1]], text)

    return _with_texts(config, reveal)


def concealed(config: Mapping[str, Any], *, like: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `revealed(like)` in a config that was made from it."""
    lookups = dict(lookups_in(like))
    return _changed(config, (), lambda path, value: lookups.get(path, value))


def lookups_in(config: Mapping[str, Any]) -> Iterator[tuple[_Path, str]]:
    return ((path, text) for path, text in _free_texts(config) if _LOOKUP.search(text))


def variables_in(config: Mapping[str, Any]) -> set[str]:
    """The variables that are settings: all but those that their key calls a credential."""
    texts = (text for path, text in lookups_in(config) if not CREDENTIAL.search(str(path[-1])))
    return {name for text in texts for name in _LOOKUP.findall(text)}


def digests(variables: Iterable[str]) -> dict[str, str]:
    """What tells two values of a variable apart, without showing either."""
    settings = (name for name in sorted(variables) if not CREDENTIAL.search(name))
    return {f"${name}": digest(os.getenv(name)) for name in settings}


def _with_texts(config: Mapping[str, Any], change: Callable[[_Path, str], str]) -> dict[str, Any]:
    texts = {path: change(path, text) for path, text in _free_texts(config)}
    return _changed(config, (), lambda path, value: texts.get(path, value))


def _free_texts(node: Any, path: _Path = (), is_free: bool = False) -> Iterator[tuple[_Path, str]]:
    """Each text that goes to the user's own code or to an environment."""
    if isinstance(node, str) and is_free:
        yield path, node
    elif isinstance(node, list):
        for index, value in enumerate(node):
            yield from _free_texts(value, (*path, index), is_free)
    elif isinstance(node, Mapping):
        is_own_task = not path and isinstance(node.get("task"), Mapping)
        is_free = is_free or is_own_task or bool(node.get("_target_")) or path == ("env", "kwargs")
        for key, value in node.items():
            if key != "_target_" and not (path in ((), ("data",)) and key in _BUILT_IN_KEYS):
                yield from _free_texts(value, (*path, key), is_free)


def _changed(node: Any, path: _Path, change: Callable[[_Path, Any], Any]) -> Any:
    if isinstance(node, Mapping):
        return {key: _changed(value, (*path, key), change) for key, value in node.items()}
    if isinstance(node, list):
        return [_changed(value, (*path, index), change) for index, value in enumerate(node)]
    return change(path, node)


def _at(node: Any, path: _Path) -> Any:
    """What is written at a path, or the `${...}` above it that stands for a whole section."""
    for step in path:
        node = node[step] if isinstance(node, Mapping | list) else node
    return node
