"""The walk over all that a user's part reaches: its functions, and the values that they read.

Two losses that one function has made share a name and a source, and differ only in such values.
They go on record, so that `compare` keeps the two apart and `resume` refuses a swap. People share
that record, so text is on it only as a digest, unless the part's own code spells it out.
"""

import argparse
import dataclasses
import inspect
import numbers
import operator
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np
import pydantic

from holdover.config import working_state
from holdover.config.naming import CREDENTIAL, digest, is_plain, name_of, shortened
from holdover.config.python_internals import global_names
from holdover.config.source import definition_of, is_users, is_users_function
from holdover.config.working_state import is_array, is_mapping

CODE = "source_code"

_DEEPEST, _MOST_ENTRIES = 50, 32
_RECORDS = SimpleNamespace | argparse.Namespace | pydantic.BaseModel
_TOLD_BY_REPR = numbers.Number | slice | operator.itemgetter | operator.attrgetter
# Their objects hold numbers. A logger's or a connection's attributes differ between processes.
_NUMERICAL = ("scipy.", "sklearn.", "flax.nnx.")
_Entries = Iterator[tuple[str, Any]]
# A member's name and value, and what the code calls it, or None where that is not known.
_Parts = Iterator[tuple[Any, Any, str | None]]


def captured(thing: Any, *, is_callback: bool = False) -> dict[str, Any]:
    """Plain values by dotted path, such as `{"critic_loss.delta": 2.0}`, and the code's digest."""
    reached = Reachable(thing, is_callback=is_callback)
    return reached.values | ({CODE: reached.code} if reached.functions else {})


class Reachable:
    """All that a part reaches, found in one walk.

    Args:
        thing: The part.
        is_callback: Whether to leave out the values of globals, such as a tracker's starting time.

    Attributes:
        values: Plain values by dotted path.
        functions: The user's functions.
        modules: The names of the user's modules, and of those that the functions import.
        words: The names and texts that stand in the functions.
        holders: Each thing that holds a value, with its members.
        holds_jitted: Whether a function is under `jax.jit`, which keeps a trace of its own.
    """

    def __init__(self, thing: Any, *, is_callback: bool = False) -> None:
        self.words: set[str] = set()
        self.holders: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self.holds_jitted, self._is_callback = False, is_callback
        # The weights that a network starts from follow from the seed. A teacher's are a setting.
        self._counts_weights = not _is_nnx(thing, "Module")
        self._uses: defaultdict[str, set[str | None]] = defaultdict(set)
        known, size = -1, 0
        # What the code says decides which members count, and those may lead to more code.
        while known < size:
            self.functions: list[FunctionType] = []
            self.modules: set[str] = set()
            self._libraries: list[str] = []
            self._texts: set[str] = set()
            self._visited: dict[tuple[int, str | None], Any] = {}
            self.values = _by_path(self._walk(thing, "", 0))
            known, size = size, len(self.words) + sum(map(len, self._uses.values()))

    @property
    def code(self) -> str:
        """A digest of the functions, and of the libraries that names such as `np` stand for."""
        return digest([[definition_of(each).digest for each in self.functions], self._libraries])

    @property
    def variables(self) -> set[str]:
        """The environment variables that the code may read."""
        is_reading = self.words & {"environ", "getenv"}
        return (self.words | self._texts) & os.environ.keys() if is_reading else set()

    def reaches(self, holder: Any, name: Any) -> bool:
        is_namespace = isinstance(holder, ModuleType) or any(
            holder is function.__globals__ for function in self.functions
        )
        return id(holder) in self.holders and (name in self.words or not is_namespace)

    def _walk(self, thing: Any, path: str, depth: int, called: str | None = None) -> _Entries:
        thing = thing.item() if isinstance(thing, np.generic) else thing
        if isinstance(thing, str | bytes | PurePath) and not isinstance(thing, Enum):
            text = os.fsdecode(thing)
            self._texts.add(text)
            if not CREDENTIAL.search(path):
                yield path, shortened(text) if text in self.words else digest(text)
        elif is_plain(thing):
            yield path, thing
        elif isinstance(thing, Enum | range | np.dtype):
            yield path, name_of(thing)
        elif is_array(thing):
            yield path, self._members(thing)[""]
        elif isinstance(thing, _TOLD_BY_REPR | re.Pattern):
            yield path, digest((thing, getattr(thing, "pattern", None)))  # `repr` cuts a long one.
        elif depth >= _DEEPEST or thing is os.environ:  # Most variables differ between two shells.
            return
        elif (named := self._named_members(thing, called)) is not None:
            yield from self._inside(named if self._is_new(thing, called) else (), path, depth)
        elif is_mapping(thing) or isinstance(thing, tuple | list | deque | set | frozenset):
            yield from self._collection(thing, path, depth)
        else:
            if path and callable(thing) and not _is_private_to_a_library(thing):
                yield path, name_of(thing)
            if self._is_new(thing):
                yield from self._inside(self._parts(thing), path, depth)

    def _inside(self, parts: Iterable[Any], path: str, depth: int) -> _Entries:
        for name, part, called in parts:
            yield from self._walk(part, f"{path}.{name}", depth + 1, called)

    def _named_members(self, thing: Any, called: str | None) -> list[Any] | None:
        """What the code looks up, as in `cfg["weight"]`, or None if it may use any member."""
        keys = self._uses.get(called or "", {None})
        if None in keys or isinstance(thing, ModuleType | FunctionType | partial):
            return None
        kinds = reversed((thing if inspect.isclass(thing) else type(thing)).__mro__)
        shared = {name: x for kind in kinds for name, x in self._members(kind).items()}
        own = {} if inspect.isclass(thing) else self._members(thing)
        found = own | shared if is_mapping(thing) else shared | own
        if type(thing) is dict:  # `get` may ask for a key that it lacks.
            found = dict.fromkeys(keys) | found
        for key in keys:
            is_method = key in shared and found[key] is shared[key]
            if key not in found or (is_method and hasattr(found[key], "__get__")):
                return None
        return [(key, found[key], f".{key}") for key in sorted(map(str, keys))]

    def _collection(self, thing: Any, path: str, depth: int) -> _Entries:
        """Each entry that has a name which may be stored, and one digest of the others."""
        if self._is_new(type(thing)):
            yield from self._inside(self._class_parts(type(thing)), path, depth)
        members = self._members(thing)
        if not is_mapping(thing) and all(map(is_plain, members.values())):
            yield path, name_of(list(members.values()))
        elif self._is_new(thing):
            others = []
            for key, part in members.items():
                is_named = key in self.words or not is_mapping(thing)
                entries = self._walk(part, f"{path}.{key}", depth + 1)
                if is_named and len(members) <= _MOST_ENTRIES:
                    yield from entries
                    entries = iter(())
                others.append((name_of(key), [value for _, value in entries]))
            yield f"{path}.entries", digest(sorted(others, key=repr))

    def _parts(self, thing: Any) -> _Parts:
        if isinstance(thing, partial):
            yield from self._parts(thing.func)
            yield from ((number, x, None) for number, x in enumerate(thing.args))
            is_traceable = is_users_function(thing.func)
            yield from ((n, x, n if is_traceable else None) for n, x in thing.keywords.items())
        elif inspect.ismethod(thing):
            yield from (*self._parts(thing.__func__), *self._parts(thing.__self__))
        elif isinstance(thing, FunctionType):
            yield from self._function_parts(thing)
        elif isinstance(thing, ModuleType):
            yield from self._module_parts(thing)
        elif inspect.isclass(thing):
            yield from self._class_parts(thing)
        elif _is_nnx(thing, "Variable"):
            if self._counts_weights and not _is_nnx(thing, "RngState"):
                yield from (("value", leaf, None) for leaf in jax.tree.leaves(thing))
        elif type(thing).__name__ == "ufunc":
            yield "name", thing.__name__, None
        elif _holds_settings(thing):
            yield from self._class_parts(type(thing), hidden=self._members(thing))
            if "__wrapped__" in getattr(thing, "__dict__", ()):
                self.holds_jitted |= hasattr(thing, "lower") and is_users_function(
                    thing.__wrapped__
                )
                yield from self._parts(thing.__wrapped__)
            yield from self._attributes(thing, public=True)
        else:
            yield from self._attributes(thing, public=False)

    def _function_parts(self, function: FunctionType) -> _Parts:
        """A library's function gives only its closure, since an update may change its code."""
        code, is_own = function.__code__, is_users_function(function)
        if is_own:
            definition = definition_of(function)
            self.functions.append(function)
            self.modules |= {function.__globals__.get("__name__", "__main__"), *definition.imports}
            self.words |= definition.words
            for name, key in definition.uses:
                self._uses[name].add(key)
            # In a notebook, the variable of a loop over settings is a global.
            space = self._members(function.__globals__)
            read = (name for name in global_names(code) if name in space and name[:2] != "__")
            yield from ((name, space[name], name) for name in read if self._counts(space[name]))
            parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
            yield from ((p.name, p.default, p.name) for p in parameters if p.default is not p.empty)
            yield from self._attributes(function, public=True)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                yield from (
                    (name, x, name if is_own else None) for x in self._members(cell).values()
                )

    def _module_parts(self, module: ModuleType) -> _Parts:
        named = (part for part in self._attributes(module, public=False) if self._counts(part[1]))
        if is_users(module.__name__):
            self.modules.add(module.__name__)
            yield from named
        else:
            self._libraries.append(module.__name__)
            yield from (part for part in named if isinstance(part[1], int | float))

    def _class_parts(self, kind: type, hidden: Collection[str] = ()) -> _Parts:
        """`hidden` names the attributes that an instance has its own values for."""
        for base in reversed(kind.__mro__):
            if is_users(base.__module__):
                self.modules.add(base.__module__)
                for name, member in self._members(base).items():
                    method = _function_behind(member)
                    if (
                        method is None
                        and name not in hidden
                        and self._is_setting(name, public=True)
                    ):
                        yield name, member, f".{name}"
                    elif method and is_users_function(method) and self._is_new(method):
                        yield from self._function_parts(method)

    def _attributes(self, thing: Any, *, public: bool) -> _Parts:
        """Those that the user's code names, and with `public` all that have no underscore."""
        is_own = isinstance(thing, ModuleType) or is_users(type(thing).__module__)
        # Beside its fields a dataclass may hold what it has cached, and Flax sets its `parent`.
        has_fields = dataclasses.is_dataclass(thing) and not _is_nnx(thing, "Module")
        fields = {field.name for field in dataclasses.fields(thing)} if has_fields else ()
        for name, value in self._members(thing).items():
            is_listed = public and (name in fields or not has_fields)
            if self._is_setting(name, public=is_listed) and not (has_fields and name == "parent"):
                yield name, value, f".{name}" if is_own else None

    def _is_setting(self, name: str, *, public: bool) -> bool:
        return name[:2] != "__" and (name in self.words or (public and name[0] != "_"))

    def _counts(self, a_global: Any) -> bool:
        return not self._is_callback or callable(a_global) or isinstance(a_global, ModuleType)

    def _is_new(self, thing: Any, called: str | None = None) -> bool:
        is_new = (id(thing), called) not in self._visited
        self._visited[id(thing), called] = thing  # While it is held, no other thing gets its id.
        return is_new

    def _members(self, holder: Any) -> dict[Any, Any]:
        if id(holder) not in self.holders:
            members = working_state.members(holder, of_callback=self._is_callback)
            self.holders[id(holder)] = holder, members
        return self.holders[id(holder)][1]


def _by_path(entries: _Entries) -> dict[str, Any]:
    """Two methods may each have a `scale`. The last keeps the path, and the other is `scale~1`."""
    found: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for path, value in entries:
        found[path.lstrip(".") or "value"][repr(value)] = value
    return {
        f"{path}~{number}" if number else path: value
        for path, values in found.items()
        for number, value in enumerate(reversed(values.values()))
    }


def _holds_settings(thing: Any) -> bool:
    """Whether all its public attributes count."""
    module = type(thing).__module__
    is_record = isinstance(thing, _RECORDS) or dataclasses.is_dataclass(thing)
    return is_record or callable(thing) or is_users(module) or module.startswith(_NUMERICAL)


def _function_behind(member: Any) -> FunctionType | None:
    """The function of a method or a property, without the wrappers that libraries put around it."""
    member = vars(member).get("wrapped", member) if hasattr(member, "__dict__") else member
    if isinstance(member, property | cached_property):
        member = member.fget if isinstance(member, property) else member.func
    if not (hasattr(member, "__get__") and hasattr(member, "__name__")) or inspect.isclass(member):
        return None
    member = inspect.unwrap(member, stop=is_users_function)
    return member if isinstance(member, FunctionType) else None


def _is_private_to_a_library(thing: Any) -> bool:
    """Such a name may change with any update, which must not stop a resume."""
    return name_of(thing).startswith("_") and not is_users(getattr(thing, "__module__", "") or "")


def _is_nnx(thing: Any, kind: str) -> bool:
    """Importing NNX takes a moment, and whoever has one of its objects has done so."""
    return isinstance(thing, getattr(sys.modules.get("flax.nnx"), kind, ()))
