"""Objects from Python that take the place of a section of the config, and their record in it.

An object is never stored. Its section holds `given: NAME`, the keys that still apply, and under
`captured` the values that tell it from another object of that name.
"""

import ast
import copy
import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from holdover.config.captured import captured
from holdover.config.naming import CREDENTIAL, digest, name_of, shortened
from holdover.errors import UserError
from holdover.trees import flatten

Objects = Mapping[str, Any]  # by the last part of the key that each replaces
Recorder = Callable[[Any, Any], Any]  # (object, its section so far) -> the section on record

# A text as `repr` writes it, with any keyword before it. An enum's member keeps its text.
_QUOTED = re.compile(r"""<[\w.]+: [^>]*>|(?:(\w+)=)?('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
# What an older release wrote, and today's record cannot be compared with: its digests, the class
# of a dtype, and an array of complex numbers, bytes or dates.
_UNCOMPARABLE = re.compile(r"(^|\.\.\. )[0-9a-f]{8}$|DType|\dj\)?[],]|[\[ ]b['\"]|datetime\.")


def recorder(*kept: str) -> Recorder:
    """How to put an object on record, for `TaskSpec.objects`.

    Args:
        kept: The keys of its section that still apply beside the object.
    """

    def record(thing: Any, section: Any) -> dict[str, Any]:
        before = section if isinstance(section, Mapping) else {}
        return {"given": name_of(thing)} | {key: before[key] for key in kept if key in before}

    return record


def given(objects: Objects, section: str) -> Any:
    if section not in objects:
        raise UserError(
            f"this run's {section} was an object passed in from Python; "
            f"pass it again, as {section}=... to holdover.resume or holdover.load"
        )
    return objects[section]


def record_objects(
    recorders: Mapping[str, Recorder], entries: dict[str, Any], objects: Objects
) -> dict[str, Any]:
    """The config, with a description of each object in place of the section that it replaces."""
    recorded = copy.deepcopy(entries)
    for name, thing in objects.items():
        key = key_of(name, recorders, thing)
        if isinstance(thing, str):
            raise UserError(f"{name}=... takes an object; write a choice as '{key}={thing}'")
        parent = functools.reduce(operator.getitem, key.split(".")[:-1], recorded)
        section = recorders[key](thing, parent.get(name, {}))
        parent[name] = with_captured(section, thing) if "given" in section else section
        recorded.get("own_options", {}).pop(key, None)  # A recipe's option no longer applies.
    return recorded


def key_of(name: str, recorders: Mapping[str, Recorder], thing: Any = None) -> str:
    """An argument is named after the last part of its key: `her=` replaces `replay.her`."""
    keys = {key.rpartition(".")[2]: key for key in recorders}
    if name not in keys:
        value = thing if isinstance(thing, int | float | str) else "..."
        raise UserError(
            f"{name}=... is no argument for this task (only {', '.join(keys)} can be objects); "
            f"write a setting as a string: '{name}={value}'"
        )
    return keys[name]


def with_captured(
    section: dict[str, Any], thing: Any, *, is_callback: bool = False
) -> dict[str, Any]:
    section = {key: value for key, value in section.items() if key != "captured"}
    found = captured(thing, is_callback=is_callback)
    values = {path: value for path, value in found.items() if path not in section}
    return section | {"captured": values} if values else section


def check_objects(
    recorders: Mapping[str, Recorder], saved: dict[str, Any], objects: Objects, advice: str = ""
) -> None:
    """Refuses an object that is not the one on record."""
    recorded = record_objects(recorders, saved, objects)
    for name in objects:
        if difference := _difference(key_of(name, recorders), saved, recorded):
            raise UserError(
                f"{name}=... is not the one that this run's config.yaml describes: "
                f"{difference}{advice}"
            )


def with_changed_objects(
    recorders: Mapping[str, Recorder], saved: dict[str, Any], objects: Objects
) -> dict[str, Any]:
    """The config with the objects whose code has changed on record in place of the first ones.

    Each keeps a digest of its earlier record, so the run is no seed of one that had it all along.
    """
    for name, thing in objects.items():
        key, recorded = key_of(name, recorders), record_objects(recorders, saved, {name: thing})
        if _difference(key, saved, recorded):
            codes = list(_captured_in(functools.reduce(operator.getitem, key.split("."), recorded)))
            for values in codes:
                values["before_resume"] = digest(_below(key, saved))
            saved = recorded if codes else saved  # A built-in agent's other settings are no code.
    return saved


def lost_settings(entries: dict[str, Any], recorded: dict[str, Any], key: str) -> dict[str, Any]:
    """The keys of a section that its object has replaced by other values, or by none."""
    before, after = (_below(key, config) for config in (entries, recorded))
    return {k: value for k, value in before.items() if k not in after or after[k] != value}


def _difference(key: str, saved: dict[str, Any], recorded: dict[str, Any]) -> str | None:
    """Only what both records hold is compared, because another release may record more or less."""
    then, now = _below(key, saved), _below(key, recorded)
    names = [name for name in (*then, *now) if name.rpartition(".")[2] == "given"]
    is_older = any(re.search(r"\.code3\d+$", name) for name in then)
    for name in (*names, *(name for name in then if name in now)):
        # An older release kept one of the values that share a path, and not always today's.
        shares = (value for path, value in now.items() if is_older and path.startswith(f"{name}~"))
        if not any(_is_on_record(value, then.get(name)) for value in (now.get(name), *shares)):
            return f"{name} was {_shown(name, then.get(name))}, and is {now.get(name)}"
    return None


def _shown(name: str, stored: Any) -> Any:
    """An older run holds an object's text in full, and that may be a secret."""
    if not isinstance(stored, str) or stored.startswith("#"):
        return stored
    return "something else" if ".captured." in name or _QUOTED.search(stored) else stored


def _is_on_record(value: Any, stored: Any) -> bool:
    if repr(value) == repr(stored):
        return True
    if not (isinstance(value, str) and isinstance(stored, str)):
        return False
    return _UNCOMPARABLE.search(stored) is not None or value in _as_written_today(stored)


def _as_written_today(older: str) -> Iterator[str]:
    """Each thing that an older release's text may stand for: itself, a name, or a set."""
    yield digest(older)
    with suppress(SyntaxError, ValueError, TypeError):
        yield shortened(_without_texts(older))
        names = sorted(map(_without_texts, ast.literal_eval(older)))
        yield shortened(f"[{', '.join(names)}]")


def _without_texts(name: str) -> str:
    def hidden(found: re.Match[str]) -> str:
        keyword, text = found.groups()
        return (
            found[0]
            if text is None
            else f"{keyword}=" * bool(keyword) + digest(ast.literal_eval(text))
        )

    def unless_credential(found: re.Match[str]) -> str:
        return "" if CREDENTIAL.search(found[1]) else found[0]

    name = re.sub(r"(\w+)=[^,()]*(?:, )?", unless_credential, _QUOTED.sub(hidden, name))
    return name.replace(", )", ")")


def _captured_in(section: Any) -> Iterator[dict[str, Any]]:
    if isinstance(section, dict) and isinstance(section.get("captured"), dict):
        yield section["captured"]
    elif isinstance(section, dict | list):
        for inner in section.values() if isinstance(section, dict) else section:
            yield from _captured_in(inner)


def _below(key: str, config: dict[str, Any]) -> dict[str, Any]:
    """The values at a key and inside it, by dotted name. Listed sections count by position."""
    tree = flatten(config)
    for name, value in tree.items():
        if isinstance(value, list) and (name == key or any(isinstance(v, dict) for v in value)):
            tree[name] = dict(enumerate(value))
    found = {k: v for k, v in flatten(tree).items() if f"{k}.".startswith(f"{key}.")}
    return {name: value for name, value in found.items() if value != {}}
