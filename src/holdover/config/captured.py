"""What an object from Python holds: its settings, the values in its closures, and its code.

Two losses that one function has made share a name and a source, and differ only in such values.
They go into the run's config, so that `compare` keeps the two apart and `resume` refuses a swap.
"""

import argparse
import dataclasses
import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import jax
import numpy as np

_DEEPEST, _MOST_ENTRIES, _LONGEST_TEXT = 8, 32, 80
_MUTATORS = {"append", "appendleft", "extend", "insert", "pop", "add", "update", "setdefault"}
_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
# Bytecode differs between Pythons, and a resume compares only the names that both sides have.
_CODE = f"code{sys.version_info.major}{sys.version_info.minor}"
_Entries = Iterator[tuple[str, Any]]


def name_of(thing: Any) -> str:
    """The same words in every process, which `repr` with its addresses is not."""
    if isinstance(thing, partial):
        named = (f"{name}={name_of(value)}" for name, value in thing.keywords.items())
        return f"{name_of(thing.func)}({', '.join([*map(name_of, thing.args), *named])})"
    if isinstance(thing, tuple | list):
        return f"[{', '.join(map(name_of, thing))}]"
    if _is_plain(thing) or isinstance(thing, Enum | range):
        return repr(thing)
    return getattr(thing, "__qualname__", type(thing).__qualname__)


def captured(thing: Any) -> dict[str, Any]:
    """Plain values by dotted path, such as `{"critic_loss.delta": 2.0}`.

    What the object's own code changes as it runs, such as a counter or a list that it appends to,
    is no setting and is left out.
    """
    return {path.lstrip(".") or "value": value for path, value in _walk(thing, "", ())}


def _walk(thing: Any, path: str, parents: tuple[int, ...]) -> _Entries:
    thing = thing.item() if isinstance(thing, np.generic) else thing
    if isinstance(thing, set | frozenset):
        thing = sorted(map(name_of, thing))
    if _is_plain(thing):
        yield path, _shortened(thing) if isinstance(thing, str) else thing
    elif isinstance(thing, Enum | range) or (
        isinstance(thing, tuple | list) and all(map(_is_plain, thing))
    ):
        yield path, _shortened(name_of(thing))
    elif isinstance(thing, np.ndarray | jax.Array):
        yield path, _array_text(thing)
    elif isinstance(thing, tuple | list | dict) and len(thing) > _MOST_ENTRIES:
        yield path, _digest([(name, captured(part)) for name, part in _parts(thing)])
    elif id(thing) not in parents and len(parents) < _DEEPEST:
        if path and (callable(thing) or isinstance(thing, Path)):
            yield path, str(thing) if isinstance(thing, Path) else name_of(thing)
        for name, part in _parts(thing):
            yield from _walk(part, f"{path}.{name}", (*parents, id(thing)))


def _parts(thing: Any) -> _Entries:
    if isinstance(thing, Mapping):
        yield from ((str(key), value) for key, value in thing.items())
    elif isinstance(thing, tuple | list):
        yield from zip(getattr(thing, "_fields", map(str, range(len(thing)))), thing, strict=True)
    elif isinstance(thing, partial):
        yield from _parts(thing.func)
        yield from (*_parts(thing.args), *thing.keywords.items())
    elif inspect.ismethod(thing):
        yield from (*_parts(thing.__self__), *_parts(thing.__func__))
    elif isinstance(thing, FunctionType):
        yield from _function_parts(thing)
    elif inspect.isclass(thing):
        yield from _class_parts(thing)
    elif callable(wrapped := getattr(thing, "__dict__", {}).get("__wrapped__")):
        yield from _parts(wrapped)  # such as a function under jax.jit
    elif _holds_settings(thing):
        yield from _instance_parts(thing)


def _function_parts(function: FunctionType) -> _Entries:
    """A library's function gives only its closure, since an update may change its code."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is empty until its variable is assigned.
            values[name] = cell.cell_contents
    instructions = list(_instructions(function.__code__))
    if _is_users(function):
        yield _CODE, _code_digest(instructions)
        # In a notebook, the variable of a loop over settings is a global.
        read = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
        values |= {
            name: function.__globals__[name] for name in read if name in function.__globals__
        }
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        values |= {p.name: p.default for p in parameters if p.default is not p.empty}
    yield from _settings(values, instructions)


def _class_parts(kind: type) -> _Entries:
    if methods := _methods(kind):
        yield _CODE, _code_digest([i for method in methods for i in _instructions(method.__code__)])
        for method in methods:
            held = _function_parts(method)
            yield from ((name, value) for name, value in held if name not in (_CODE, "__class__"))


def _instance_parts(thing: Any) -> _Entries:
    methods = _methods(type(thing))
    if dataclasses.is_dataclass(thing):
        names = [field.name for field in dataclasses.fields(thing)]
        values = {name: getattr(thing, name, None) for name in names if name != "parent"}
    else:
        # A private attribute counts only if the user's own code sets it, and not a library's.
        own = _assigned([i for method in methods for i in _instructions(method.__code__)])
        values = {
            n: v for n, v in getattr(thing, "__dict__", {}).items() if n[0] != "_" or n in own
        }
    later = [method for method in methods if not method.__name__.endswith("init__")]
    yield from _class_parts(type(thing))
    yield from _settings(values, [i for method in later for i in _instructions(method.__code__)])


def _settings(values: Mapping[str, Any], instructions: list[dis.Instruction]) -> _Entries:
    """Leaves out what this code assigns, and the containers that it fills in place."""
    assigned = _assigned(instructions) | _roots(instructions, _sets_attribute)
    filled = _roots(instructions, _fills)
    for name, value in values.items():
        is_filled = name in filled and isinstance(value, list | dict | set | np.ndarray)
        if name not in assigned and not is_filled:
            yield name, value


def _assigned(instructions: list[dis.Instruction]) -> set[str]:
    stores = ("STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR")
    return {each.argval for each in instructions if each.opname in stores}


def _sets_attribute(each: dis.Instruction) -> bool:
    return each.opname == "STORE_ATTR"


def _fills(each: dis.Instruction) -> bool:
    is_call = each.opname in ("LOAD_ATTR", "LOAD_METHOD") and each.argval in _MUTATORS
    return is_call or each.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")


def _roots(instructions: list[dis.Instruction], changes: Callable[[Any], bool]) -> set[str]:
    """The names that lead to a change, as `seen` does in `seen[key] = x` or `self.seen.add(x)`."""

    def start(each: dis.Instruction) -> tuple[int | None, int | None]:
        return (each.positions.lineno, each.positions.col_offset) if each.positions else (0, 0)

    starts = {start(each) for each in instructions if changes(each)}
    lines, names = {line for line, _ in starts}, set()
    for each in instructions:
        if each.opname.endswith("_LOAD_FAST") and start(each)[0] in lines and changes is _fills:
            names.add(each.argval[1])  # Python 3.13 fuses two loads, at the first one's position.
        is_load = each.opname.startswith("LOAD_") and each.opname != "LOAD_CONST"
        if is_load and start(each) in starts:
            names.add(each.argval[0] if isinstance(each.argval, tuple) else each.argval)
    return names


def _holds_settings(thing: Any) -> bool:
    """Whether it is a record of values, an algorithm or a callable, whose attributes are settings.

    Any other object, such as a logger or a simulator, is likely to change as it is used.
    """
    is_namespace = isinstance(thing, SimpleNamespace | argparse.Namespace)
    is_record = is_namespace or dataclasses.is_dataclass(thing)
    names = {method.__name__ for method in _methods(type(thing))}
    is_algorithm = names >= {"init", "act", "update"}
    return is_record or names == {"__init__"} or is_algorithm or callable(thing)


def _methods(kind: type) -> list[FunctionType]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    functions = (inspect.unwrap(member) for member in members if isinstance(member, FunctionType))
    # A dataclass writes methods of its own, whose code has no file.
    return [f for f in functions if _is_users(f) and f.__code__.co_filename != "<string>"]


def _is_users(function: Any) -> bool:
    file = function.__code__.co_filename if isinstance(function, FunctionType) else "<frozen"
    return not (file.startswith((*_LIBRARIES, "<frozen")) or "-packages" in file)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        is_nested = isinstance(instruction.argval, CodeType)
        yield from _instructions(instruction.argval) if is_nested else [instruction]


def _code_digest(instructions: list[dis.Instruction]) -> str:
    """Leaves out the bytecode that differs between a module and a notebook, so code may move."""
    kept = (i for i in instructions if i.opname not in ("PUSH_NULL", "NOP", "COPY_FREE_VARS"))
    words = (i.opname if i.arg is None or i.opcode in dis.hasjrel else i.argval for i in kept)
    return _digest([sorted(map(repr, w)) if isinstance(w, frozenset) else w for w in words])


def _array_text(array: Any) -> str:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    if array.size <= 8 or array.dtype.hasobject:
        return _shortened(repr(array.tolist()))
    return f"{array.dtype}{list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()[:8]}"


def _shortened(text: str) -> str:
    return str(text) if len(text) <= _LONGEST_TEXT else f"{text[:20]}... {_digest(text)}"


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:8]


def _is_plain(thing: Any) -> bool:
    return type(thing) in (bool, int, float, str, type(None)) or isinstance(thing, float)
