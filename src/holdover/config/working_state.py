"""What objects hold, apart from what runs have changed in them, such as a counter or a list.

Such a change is no setting. Until the user changes the value again, `members` gives the one from
before the run, so a part that has served one seed is the same part for the next, or for a resume.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CellType
from typing import Any, NamedTuple

import jax
import numpy as np

from holdover.config.naming import array_text, is_plain, name_of

Holders = Mapping[int, tuple[Any, dict[Any, Any]]]  # by id: a holder and its members
_ABSENT = object()


class _Change(NamedTuple):
    before: Any
    after: Any
    by_callback: bool


_changed_by_runs: dict[int, tuple[Any, dict[Any, _Change]]] = {}


def members(holder: Any, *, of_callback: bool) -> dict[Any, Any]:
    """What a callback has changed is working state for callbacks, but a setting for a loss."""
    found = _members_now(holder)
    _, changes = _changed_by_runs.get(id(holder), (None, {}))
    for name, (before, after, by_callback) in changes.items():
        if (of_callback or not by_callback) and _is_same(found.get(name, _ABSENT), after):
            found[name] = before
    return {name: value for name, value in found.items() if value is not _ABSENT}


@contextmanager
def as_working_state(
    holders: Holders, callbacks_reach: Callable[[Any, Any], bool] = lambda holder, name: False
) -> Iterator[None]:
    """Notes what the block changes in these holders."""
    try:
        yield
    finally:
        for key, (holder, before) in holders.items():
            if isinstance(holder, tuple | frozenset | jax.Array):
                continue
            after, changes = _members_now(holder), {}
            for name in before | after:
                then, now = before.get(name, _ABSENT), after.get(name, _ABSENT)
                if not _is_same(then, now):
                    changes[name] = _Change(then, now, callbacks_reach(holder, name))
            _changed_by_runs.pop(key, None)
            if changes:
                _changed_by_runs[key] = holder, changes


def is_mapping(thing: Any) -> bool:
    """It may only act as one, as ml_collections' ConfigDict does."""
    is_keyed = all(hasattr(type(thing), name) for name in ("items", "keys", "__getitem__"))
    return is_keyed and not callable(thing) and not is_array(thing)


def is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | jax.Array) or hasattr(type(thing), "to_numpy")


def _members_now(holder: Any) -> dict[Any, Any]:
    if is_array(holder):
        return {"": array_text(holder)}
    if isinstance(holder, CellType):
        with suppress(ValueError):  # A cell is empty until its variable is assigned.
            return {"": holder.cell_contents}
        return {}
    if is_mapping(holder):
        return dict(holder.items())
    if isinstance(holder, set | frozenset):
        return dict(enumerate(sorted(holder, key=name_of)))
    if isinstance(holder, tuple | list | deque):
        return dict(zip(getattr(holder, "_fields", range(len(holder))), holder, strict=True))
    slots = [name for base in type(holder).__mro__ for name in vars(base).get("__slots__", ())]
    in_slots = {name: getattr(holder, name, None) for name in slots if name[:2] != "__"}
    return in_slots | dict(getattr(holder, "__dict__", {}))


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (is_plain(one) and type(one) is type(other) and one == other)
