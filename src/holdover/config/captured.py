"""What a user's part is made of: the code that it reaches, and the values which that code reads.

Two losses that one function has made share a name and a source, and differ only in such values.
They go on record, so that `compare` keeps the two apart and `resume` refuses a swap. People share
that record, so text is on it only as a digest, unless the part's own code spells it out.
"""

import argparse
import dataclasses
import hashlib
import inspect
import os
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cached_property, partial
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np
import pydantic

from holdover.config.cloudpickle_internals import global_names

# Each Python compiles in its own way, and a resume compares only the names that both sides have.
CODE = f"code{sys.version_info.major}{sys.version_info.minor}"
# A credential is no setting: it may be renewed, and a weak one could be guessed from its digest.
CREDENTIAL = re.compile(r"(token|secret|passw(or)?d|(api|access|secret)_?key)$", re.IGNORECASE)

_DEEPEST, _MOST_ENTRIES, _LONGEST_TEXT = 50, 32, 80
_FRAMEWORKS = {"holdover", "jax", "jaxlib", "flax", "optax", "orbax", "gymnasium", "numpy"}
_RECORDS = SimpleNamespace | argparse.Namespace | pydantic.BaseModel
_Entries = Iterator[tuple[str, Any]]

# What runs have changed, by the id of what holds it: the holder, and each name's (before, after).
_changed_by_runs: dict[int, tuple[Any, dict[Any, tuple[Any, Any]]]] = {}
_ABSENT = object()


def captured(thing: Any) -> dict[str, Any]:
    """Plain values by dotted path, such as `{"critic_loss.delta": 2.0}`, and the code's digest."""
    reading = Reading(thing)
    return reading.values | ({CODE: code_digest(reading.codes)} if reading.codes else {})


class Reading:
    """One walk over all that a part reaches.

    Attributes:
        values: Plain values by dotted path.
        codes: The code of each of the user's functions.
        modules: The names of the user's modules.
        words: The names and texts that stand in that code.
        holders: Each thing that holds a value, with its members.
    """

    def __init__(self, thing: Any) -> None:
        self.words: set[str] = set()
        self.holders: dict[int, tuple[Any, dict[Any, Any]]] = {}
        known = -1
        # The words decide which attributes of a module count, and those may lead to more code.
        while known < len(self.words):
            known = len(self.words)
            self.codes: list[CodeType] = []
            self.modules: set[str] = set()
            self._visited: dict[int, Any] = {}
            entries = self._walk(thing, "", 0)
            self.values = {path.lstrip(".") or "value": value for path, value in entries}

    def places(self) -> Iterator[tuple[tuple[int, Any], Any]]:
        """Each place that the code may read, with its value or else that value's id."""
        for key, (holder, members) in self.holders.items():
            for name, value in () if isinstance(holder, tuple) else members.items():
                if name == "" or name in self.words or not isinstance(name, str):
                    yield (key, name), repr(value) if _is_plain(value) else id(value)

    def _walk(self, thing: Any, path: str, depth: int) -> _Entries:
        thing = thing.item() if isinstance(thing, np.generic) else thing
        if isinstance(thing, str | bytes | PurePath) and not isinstance(thing, Enum):
            text = os.fsdecode(thing)
            if not CREDENTIAL.search(path):
                yield path, shortened(text) if text in self.words else digest(text)
        elif _is_plain(thing):
            yield path, thing
        elif isinstance(thing, Enum | range | np.dtype):
            yield path, name_of(thing)
        elif _is_array(thing):
            yield path, self._members(thing)[""]
        elif _is_mapping(thing) or isinstance(thing, tuple | list | deque | set | frozenset):
            yield from self._collection(thing, path, depth) if depth < _DEEPEST else ()
        else:
            if path and callable(thing) and not _is_private_to_a_library(thing):
                yield path, name_of(thing)
            if self._is_new(thing) and depth < _DEEPEST:
                for name, part in self._parts(thing):
                    yield from self._walk(part, f"{path}.{name}", depth + 1)

    def _collection(self, thing: Any, path: str, depth: int) -> _Entries:
        """Each entry that has a name which may be stored, and one digest of the others."""
        if thing is os.environ:  # Most of it differs between any two shells.
            return
        members = self._members(thing)
        if not _is_mapping(thing) and all(map(_is_plain, members.values())):
            yield path, name_of(list(members.values()))
        elif self._is_new(thing):
            names = getattr(thing, "_fields", ())
            others = []
            for key, part in members.items():
                is_named = key in self.words or not _is_mapping(thing)
                name = names[key] if names and isinstance(key, int) else key
                entries = self._walk(part, f"{path}.{name}", depth + 1)
                if is_named and len(members) <= _MOST_ENTRIES:
                    yield from entries
                    entries = iter(())
                others.append((name_of(key), [value for _, value in entries]))
            yield path, digest(sorted(others, key=repr))

    def _parts(self, thing: Any) -> _Entries:
        if isinstance(thing, partial):
            yield from self._parts(thing.func)
            yield from (*((str(n), x) for n, x in enumerate(thing.args)), *thing.keywords.items())
        elif inspect.ismethod(thing):
            yield from (*self._parts(thing.__func__), *self._parts(thing.__self__))
        elif isinstance(thing, FunctionType):
            yield from self._function_parts(thing)
        elif isinstance(thing, ModuleType):
            if is_users(thing.__name__):
                self.modules.add(thing.__name__)
                yield from self._attributes(thing, public=False)
            else:
                named = self._attributes(thing, public=False)
                yield from ((name, x) for name, x in named if isinstance(x, int | float))
        elif inspect.isclass(thing):
            yield from self._class_parts(thing)
        elif _holds_settings(thing):
            yield from self._class_parts(type(thing))
            if "__wrapped__" in getattr(thing, "__dict__", ()):  # such as a function under jax.jit
                yield from self._parts(thing.__wrapped__)
            yield from self._attributes(thing, public=True)
        else:
            yield from self._attributes(thing, public=False)

    def _function_parts(self, function: FunctionType) -> _Entries:
        """A library's function gives only its closure, since an update may change its code."""
        code = function.__code__
        if is_users_function(function):
            self.codes.append(code)
            self.modules.add(function.__globals__.get("__name__", "__main__"))
            self.words.update(*map(_words, nested_codes(code)))
            # In a notebook, the variable of a loop over settings is a global.
            space = self._members(function.__globals__)
            read = (name for name in global_names(code) if not name.startswith("__"))
            yield from ((name, space[name]) for name in read if name in space)
            parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
            yield from ((p.name, p.default) for p in parameters if p.default is not p.empty)
            yield from self._attributes(function, public=True)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                yield from ((name, value) for value in self._members(cell).values())

    def _class_parts(self, kind: type) -> _Entries:
        for base in reversed(kind.__mro__):
            if is_users(base.__module__):
                self.modules.add(base.__module__)
                for name, member in self._members(base).items():
                    method = _function_behind(member)
                    if method is None and (name[0] != "_" or name in self._private_words()):
                        yield name, member
                    elif method and is_users_function(method) and self._is_new(method):
                        yield from self._function_parts(method)

    def _attributes(self, thing: Any, *, public: bool) -> _Entries:
        """Those that the user's code names, and with `public` all that have no underscore."""
        members = self._members(thing)
        if dataclasses.is_dataclass(thing):
            members = {field.name: members.get(field.name) for field in dataclasses.fields(thing)}
            members.pop("parent", None)  # Flax sets it.
        for name, value in members.items():
            if name[:2] != "__" and (name in self.words or (public and name[0] != "_")):
                yield name, value

    def _private_words(self) -> set[str]:
        return {word for word in self.words if not word.startswith("__")}

    def _is_new(self, thing: Any) -> bool:
        is_new = id(thing) not in self._visited
        self._visited[id(thing)] = thing  # While it is held, no other thing can get its id.
        return is_new

    def _members(self, holder: Any) -> dict[Any, Any]:
        """What it holds, as it would be if no run of this process had changed it."""
        if id(holder) not in self.holders:
            members = _members_now(holder)
            _, changes = _changed_by_runs.get(id(holder), (None, {}))
            for name, (before, after) in changes.items():
                if _is_same(members.get(name, _ABSENT), after):
                    members[name] = before
            members = {name: value for name, value in members.items() if value is not _ABSENT}
            self.holders[id(holder)] = holder, members
        return self.holders[id(holder)][1]


@contextmanager
def as_working_state(readings: Iterable[Reading]) -> Iterator[None]:
    """Notes what the block changes in these parts, such as a counter or a list of rows.

    That is no setting. Until the user changes it again, a Reading gives the value from before the
    block, so a part that has served one seed is still the same part for the next, or for a resume.
    """
    holders = {key: held for reading in readings for key, held in reading.holders.items()}
    try:
        yield
    finally:
        for key, (holder, before) in holders.items():
            if isinstance(holder, tuple | frozenset | jax.Array):
                continue
            after = _members_now(holder)
            pairs = {n: (before.get(n, _ABSENT), after.get(n, _ABSENT)) for n in before | after}
            changes = {name: pair for name, pair in pairs.items() if not _is_same(*pair)}
            _changed_by_runs.pop(key, None)
            if changes:
                _changed_by_runs[key] = holder, changes


def name_of(thing: Any) -> str:
    """The same words in every process, which `repr` with its addresses is not."""
    return shortened(_full_name(thing))


def digest(value: Any) -> str:
    return "#" + hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:8]


def code_digest(codes: Iterable[CodeType]) -> str:
    """It leaves out files and line numbers, so comments may change and code may move."""

    def essence(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return constant.co_code, constant.co_names, list(map(essence, constant.co_consts))
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant

    return digest(list(map(essence, codes)))


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)


def is_users(module: str, file: str | None = None) -> bool:
    """Whether a module is neither Python's own nor installed. A notebook is the user's."""
    package = module.partition(".")[0]
    if package in _FRAMEWORKS or module == "__main__":
        return module == "__main__"
    file = file or getattr(sys.modules.get(package), "__file__", None)
    file = file or getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        spec = getattr(sys.modules.get(module), "__spec__", None)
        return package not in sys.stdlib_module_names and not any(
            "-packages" in folder
            for folder in getattr(spec, "submodule_search_locations", ()) or ()
        )
    return not (file.startswith(sysconfig.get_path("stdlib")) or "-packages" in file)


def is_users_function(function: FunctionType) -> bool:
    # The methods that a dataclass writes for itself change with Python and Flax.
    is_generated = "__create_fn__" in function.__code__.co_qualname
    return is_users(function.__globals__.get("__name__", "__main__")) and not is_generated


def _full_name(thing: Any) -> str:
    if isinstance(thing, partial):
        shown = (item for item in thing.keywords.items() if not CREDENTIAL.search(item[0]))
        named = (f"{name}={_full_name(value)}" for name, value in shown)
        return f"{_full_name(thing.func)}({', '.join([*map(_full_name, thing.args), *named])})"
    if isinstance(thing, tuple | list):
        return f"[{', '.join(map(_full_name, thing))}]"
    if isinstance(thing, Enum | range | np.dtype):
        return repr(thing)
    if _is_plain(thing):
        return digest(thing) if isinstance(thing, str) else repr(thing)
    return getattr(thing, "__qualname__", type(thing).__qualname__)


def _members_now(holder: Any) -> dict[Any, Any]:
    if _is_array(holder):
        return {"": _array_text(holder)}
    if isinstance(holder, CellType):
        with suppress(ValueError):  # A cell is empty until its variable is assigned.
            return {"": holder.cell_contents}
        return {}
    if _is_mapping(holder):
        return dict(holder.items())
    if isinstance(holder, set | frozenset):
        return dict(enumerate(sorted(holder, key=name_of)))
    if isinstance(holder, tuple | list | deque):
        return dict(enumerate(holder))
    slots = [name for base in type(holder).__mro__ for name in vars(base).get("__slots__", ())]
    in_slots = {name: getattr(holder, name, None) for name in slots if name[:2] != "__"}
    return in_slots | dict(getattr(holder, "__dict__", {}))


def _holds_settings(thing: Any) -> bool:
    """Whether all its attributes count. A logger's or a connection's differ between processes."""
    is_record = isinstance(thing, _RECORDS) or dataclasses.is_dataclass(thing)
    return is_record or callable(thing) or is_users(type(thing).__module__)


def _function_behind(member: Any) -> FunctionType | None:
    """The function of a method or a property, without the wrappers that Flax puts around them."""
    member = vars(member).get("wrapped", member) if hasattr(member, "__dict__") else member
    if isinstance(member, property | cached_property):
        member = member.fget if isinstance(member, property) else member.func
    if not (hasattr(member, "__get__") and hasattr(member, "__name__")) or inspect.isclass(member):
        return None
    member = inspect.unwrap(member)
    return member if isinstance(member, FunctionType) else None


def _is_private_to_a_library(thing: Any) -> bool:
    """Such a name may change with any update, which must not stop a resume."""
    return name_of(thing).startswith("_") and not is_users(getattr(thing, "__module__", "") or "")


def _words(code: CodeType) -> set[str]:
    groups = (each if isinstance(each, tuple | frozenset) else [each] for each in code.co_consts)
    return {*code.co_names, *(text for group in groups for text in group if isinstance(text, str))}


def _is_mapping(thing: Any) -> bool:
    """It may only act as one, as ml_collections' ConfigDict does."""
    is_keyed = all(hasattr(type(thing), name) for name in ("items", "keys", "__getitem__"))
    return is_keyed and not callable(thing) and not _is_array(thing)


def _is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | jax.Array) or hasattr(type(thing), "to_numpy")


def _array_text(array: Any) -> str:
    if isinstance(array, jax.Array):
        if array.is_deleted():
            return "deleted"
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
    array = np.asarray(array)
    if array.size <= 8 or array.dtype.hasobject:
        return name_of(array.tolist())
    content = hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data)
    return f"{array.dtype}{list(array.shape)} {content.hexdigest()[:8]}"


def shortened(text: str) -> str:
    return str(text) if len(text) <= _LONGEST_TEXT else f"{text[:40]}...{digest(text)}"


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (_is_plain(one) and type(one) is type(other) and one == other)


def _is_plain(thing: Any) -> bool:
    return type(thing) in (bool, int, float, str, type(None)) or isinstance(thing, float)
