"""Objects from Python as the choices of a sweep.

A sweeper sees only their names, as in the override `loss=hinge,focal`, and so treats them like any
other values. A job then gets the objects that its names stand for.
"""

import functools
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cloudpickle
from hydra.core.override_parser.types import Quote, QuotedString

from holdover.config.captured import CODE, Reachable, captured
from holdover.config.compose import parse
from holdover.config.naming import name_of
from holdover.config.objects import Objects
from holdover.config.source import adopt_definitions, definition_of
from holdover.config.user_code import allow_imports_from
from holdover.config.working_state import is_array
from holdover.errors import UserError, blame

_CONFIGURED = "configured"  # the name of the choice None, which leaves a section as it is
_LONGEST_NAME = 60


@dataclass(frozen=True)
class Choices:
    """For each argument its choices by name: objects, names of a group's options, or None."""

    named: Mapping[str, Mapping[str, Any]]
    from_python: bool = True

    @classmethod
    def of(cls, arguments: Objects) -> Self:
        """From the keyword arguments of `holdover.sweep`."""
        return cls({argument: _by_name(argument, given) for argument, given in arguments.items()})

    def overrides(self) -> list[str]:
        return [f"{key}={','.join(map(_spelled, names))}" for key, names in self.named.items()]

    def chosen(self, names: Mapping[str, str]) -> dict[str, Any]:
        """What a job's names stand for, by argument. An argument is the last part of a key."""
        wanted = {key.rpartition(".")[2]: name for key, name in names.items()}
        for argument, name in wanted.items():
            if argument not in self.named:
                raise UserError(
                    f"this sweep's {argument} was passed in from Python; "
                    f"pass it again, as {argument}=... to holdover.resume"
                )
            if name not in self.named[argument]:
                raise UserError(
                    f"{argument}=... lacks the sweep's choice {name}, and has "
                    f"{', '.join(self.named[argument])}; pass the choices that it began with"
                )
        if unknown := self.named.keys() - wanted.keys():
            raise UserError(f"{min(unknown)}=... is no part of this sweep; leave it out")
        return {argument: self.named[argument][name] for argument, name in wanted.items()}

    def objects(self, names: Mapping[str, str]) -> dict[str, Any]:
        """The chosen that are objects, as `holdover.train` would get them."""
        chosen = self.chosen(names).items()
        return {argument: thing for argument, thing in chosen if not isinstance(thing, str | None)}


COMMAND_LINE = Choices({}, from_python=False)


def _by_name(argument: str, given: Any) -> dict[str, Any]:
    if isinstance(given, str | int | float | range | Path):
        shown = repr(given).replace(" ", "") if isinstance(given, range) else given
        raise UserError(f"{argument}=... takes objects; write a setting as '{argument}={shown}'")
    things = [given] if _is_one_object(argument, given) else given
    if not things:
        raise UserError(f"{argument}=... has no choices; give it at least one, or leave it out")
    if not isinstance(things, Mapping):
        return dict(zip(_names(argument, things), things, strict=True))
    for name in things:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UserError(f"{argument}=...: the name of a choice must be text, not {name!r}")
    return dict(things)


def _is_one_object(argument: str, given: Any) -> bool:
    """A list or a dict holds choices, unless `holdover.train` takes it whole for this argument."""
    if argument in ("callbacks", "wrappers") and isinstance(given, list | tuple):
        return not (given and all(isinstance(each, list | None) for each in given))
    if isinstance(given, dict):
        return argument == "metrics" or (argument == "data" and "train" in given)
    return not (isinstance(given, list) or (type(given) is tuple and all(map(callable, given))))


def _names(argument: str, things: Sequence[Any]) -> list[str]:
    """Each thing's own name. Those that share one get the values that tell them apart."""
    names = list(map(_own_name, things))
    for shared in {name for name in names if names.count(name) > 1 or not name}:
        places = [place for place, name in enumerate(names) if name == shared]
        records = [captured(things[place]) for place in places]
        if any(records.count(record) > 1 for record in records):
            raise UserError(f"{argument}=... has {shared or 'a choice'} twice; give each once")
        keys = [key for key in records[0] if len({repr(each.get(key)) for each in records}) > 1]
        settings = [", ".join(f"{key}={each.get(key)}" for key in keys) for each in records]
        is_telling = shared and CODE not in keys and len(set(settings)) == len(settings)
        is_short = max(map(len, settings)) <= _LONGEST_NAME
        for place, setting in zip(places, settings, strict=True):
            names[place] = shared + (f"({setting})" if is_telling and is_short else f"#{place + 1}")
    return names


def _own_name(thing: Any) -> str:
    if isinstance(thing, str | None):
        return thing or _CONFIGURED
    if type(thing) in (tuple, dict) or is_array(thing):
        return ""
    return re.sub(r"[\w.<>]*<locals>\.", "", name_of(thing))


def _spelled(name: str) -> str:
    """The name as a value in Hydra's grammar."""
    is_plain = re.fullmatch(r"\w+", name, re.ASCII) and parse(f"key={name}").value() == name
    return name if is_plain else QuotedString(name, Quote.single).with_quotes()


def packed(objects: Objects) -> bytes:
    """The objects for another process, with all that it needs to know them as this one does."""
    for argument, thing in objects.items():
        advice = "use the basic launcher, or mend it"
        with blame(f"{argument}=... cannot be sent to another process, so {advice}"):
            cloudpickle.dumps(thing)
    # A function's record comes from its source, which a copy of a notebook's function has lost.
    functions = Reachable([*objects.values()]).functions
    definitions = [(function.__code__, definition_of(function)) for function in functions]
    folders = [str(Path(folder).absolute()) for folder in sys.path]
    return cloudpickle.dumps((folders, cloudpickle.dumps((dict(objects), definitions))))


@functools.lru_cache(maxsize=4)
def unpacked(parcel: bytes) -> Objects:
    """A worker keeps the objects, so that its further seeds share their compiled code."""
    folders, content = cloudpickle.loads(parcel)
    allow_imports_from(*folders)
    objects, definitions = cloudpickle.loads(content)
    adopt_definitions(definitions)
    return objects
