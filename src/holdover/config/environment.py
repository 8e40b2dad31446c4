"""Keeps text from `${oc.env:NAME}` out of a stored config, which people share.

A token can only be an argument of the user's own code or of an environment. There such an
expression stays as it was typed, and is worked out again whenever the config is used. A built-in
key, such as `data.path`, is stored with its value, so that the run opens without the variable.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from holdover.config.naming import CREDENTIAL, digest
from holdover.errors import UserError

_LOOKUP = re.compile(r"""(?<!\\)\$\{\s*oc\.env:\s*['"]?(\w+)""")
_REFERENCE = re.compile(r"(?<!\\)\$\{(\.*)([\w.\[\]-]+)\}")
_OTHER_RESOLVER = re.compile(r"(?<!\\)\$\{(?!\s*oc\.)[\w.]+:[^${}]*\}")  # such as ${now:%H}
# Holdover itself reads these keys, also beside a part or a task of the user's.
_BUILT_IN_KEYS = (
    *("name", "path", "labels", "masks", "names", "group"),
    *("experiment", "run_dir", "device", "precision", "matmul_precision", "init_from"),
)
_Path = tuple[Any, ...]


def with_lookups(resolved: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    """A resolved config, with each expression that reads a variable in place of its value.

    Args:
        resolved: The config with every `${...}` resolved.
        written: The same config with none resolved.
    """
    names = _LOOKUP.findall(str(written))
    if not names:
        return resolved
    kept = {}
    # Text may also come by a way that cannot be stored, such as from a section that is built in.
    by_text = {os.environ[name]: name for name in names if os.getenv(name)}
    texts = re.compile("|".join(map(re.escape, sorted(by_text, key=len, reverse=True))) or "(?!)")
    for path, text in _free_texts(resolved):
        if "${" in str(_at(written, path)):
            kept[path] = texts.sub(lambda found: f"${{oc.env:{by_text[found[0]]}}}", text)
    for path, text in _free_texts(written):
        expression = _inlined(text, path, resolved, written)
        # A number is a setting, such as a fold, which `compare` needs to see.
        is_setting = isinstance(_at(resolved, path), int | float) and not (
            path[0] == "callbacks" or CREDENTIAL.search(str(path[-1]))
        )
        if _LOOKUP.search(expression) and not is_setting:
            kept[path] = _OTHER_RESOLVER.sub(lambda found: str(_value_of(found[0])), expression)
    return _replaced(resolved, kept)


def revealed(config: Mapping[str, Any], *, trust: bool = True) -> dict[str, Any]:
    """The config with each expression's value. Without `trust`, one that has any is refused."""
    values = {}
    for path, text in lookups_in(config):
        key, names = ".".join(map(str, path)), _LOOKUP.findall(text)
        if not trust:
            raise UserError(
                f"{key} reads the variable {names[0]} from your environment; "
                "if you trust the run, add --trust (in Python, trust=True)"
            )
        try:
            values[path] = _value_of(text)
        except OmegaConfBaseException:  # Its message may quote the variable's text.
            name = next((name for name in names if name not in os.environ), names[0])
            raise UserError(f"{key} comes from the environment; set the variable {name}") from None
    return _replaced(config, values)


def concealed(config: Mapping[str, Any], *, like: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `revealed(like)` in a config that was made from it."""
    return _replaced(config, dict(lookups_in(like)))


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


def _value_of(expression: str) -> Any:
    holder: Any = OmegaConf.to_container(OmegaConf.create([expression]), resolve=True)
    return holder[0]


def _inlined(text: str, path: _Path, resolved: Any, written: Any) -> str:
    """The text with what it refers to, such as `${seed}`, written out, so that it stands alone."""

    def written_out(found: re.Match[str]) -> str:
        steps = (int(x) if x.isdecimal() else x for x in re.findall(r"[\w-]+", found[2]))
        place = (*(path[: -len(found[1])] if found[1] else ()), *steps)
        source, value = _at(written, place), _at(resolved, place)
        inner = _inlined(source, place, resolved, written) if isinstance(source, str) else ""
        if not _LOOKUP.search(inner):
            return found[0] if value is None else str(value)
        if _at(written, place[:-1]) is source:
            raise UserError(f"{found[0]} is a part of a variable's text; give it its own variable")
        return inner

    return _REFERENCE.sub(written_out, text)


def _free_texts(node: Any, path: _Path = (), is_free: bool = False) -> Iterator[tuple[_Path, str]]:
    """Each text that goes to the user's own code or to an environment."""
    is_free = is_free or path == ("env", "kwargs")
    if isinstance(node, str) and is_free:
        yield path, node
    elif isinstance(node, list):
        for index, value in enumerate(node):
            yield from _free_texts(value, (*path, index), is_free)
    elif isinstance(node, Mapping):
        is_own_task = not path and isinstance(node.get("task"), Mapping)
        is_free = is_free or is_own_task or bool(node.get("_target_"))
        for key, value in node.items():
            if key != "_target_" and not (path in ((), ("data",)) and key in _BUILT_IN_KEYS):
                yield from _free_texts(value, (*path, key), is_free)


def _replaced(node: Any, values: Mapping[_Path, Any], path: _Path = ()) -> Any:
    if path in values:
        return values[path]
    if isinstance(node, Mapping):
        return {key: _replaced(value, values, (*path, key)) for key, value in node.items()}
    if isinstance(node, list):
        return [_replaced(value, values, (*path, index)) for index, value in enumerate(node)]
    return node


def _at(node: Any, path: _Path) -> Any:
    """What is at a path, or the `${...}` above it that stands for a whole section, or else None."""
    with suppress(LookupError, TypeError):
        for step in path:
            node = node[step] if isinstance(node, Mapping | list) else node
        return node
    return None
