"""Calling a user's functions after each epoch, and checking what they hand back."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from holdover.core.task import Predictions, Results, State
from holdover.errors import RunError, StopTraining, UserError, blame
from holdover.runs.folder import Row

Callback = Callable[..., State | None]  # of (state, row), and of what it asks for by name
MetricFunction = Callable[[np.ndarray, np.ndarray], float]  # of (outputs, labels)


def check_callback(callback: Any, name: str) -> None:
    """Finds a wrong signature before training, and not after the first epoch."""
    try:
        offered = _wanted(callback, history=0, fresh=0, run_dir=0)
        inspect.signature(callback).bind("state", "row", **offered)
    except TypeError as error:
        raise UserError(f"{name}: must be a function of (state, row): {error}") from error


def run_callback(
    callback: Callback, name: str, state: State, row: Row, **offered: Any
) -> tuple[State, Row, str | None]:
    """The state that it leaves, the values that it adds, and why it has stopped the run."""
    before, structure = jax.tree.flatten(state)
    edited, returned, stopped = dict(row), None, None
    with blame(name, RunError):
        try:
            returned = callback(state, edited, **_wanted(callback, **offered))
        except StopTraining as stop:
            stopped = str(stop) or name
    state = _checked_state(state if returned is None else returned, structure, before, name)
    return state, _new_values(row, edited, name), stopped


def apply_metrics(metrics: Mapping[str, MetricFunction], results: Results) -> Results:
    """Replaces the Predictions of each split by the value of each metric on them."""
    splits = {name: value for name, value in results.items() if isinstance(value, Predictions)}
    scores = {name: value for name, value in results.items() if name not in splits}
    for split, predictions in splits.items():
        for name, metric in metrics.items():
            # Each metric gets copies, so that one which works in place cannot change another.
            with blame(f"metrics.{name}", RunError):
                value = metric(*jax.tree.map(np.array, predictions))
            scores[f"{split}_{name}" if split else name] = as_number(value, f"metrics.{name}")
    return scores


def _wanted(callback: Callback, **offered: Any) -> dict[str, Any]:
    names = inspect.signature(callback).parameters
    return {name: value for name, value in offered.items() if name in list(names)[2:]}


def _checked_state(state: Any, structure: Any, before: list[Any], name: str) -> State:
    """Holds a new state to the old shapes and types, on which the step and a resume rely."""
    if jax.tree.structure(state) != structure:
        raise RunError(f"{name}: must return None, or the state with the same names inside it")
    leaves = []
    for (path, new), old in zip(jax.tree.leaves_with_path(state), before, strict=True):
        if np.shape(new) != old.shape:
            where = f"state{jax.tree_util.keystr(path)}"
            raise RunError(f"{name}: {where} must keep its shape {old.shape}, not {np.shape(new)}")
        # A new array is copied, because a step cannot donate one array under two names.
        leaves.append(old if new is old else jnp.array(new, old.dtype))
    return structure.unflatten(leaves)


def _new_values(shown: Row, edited: Row, name: str) -> Row:
    if changed := [key for key, value in shown.items() if edited.get(key) is not value]:
        raise RunError(f"{name}: may add to the row, but not change its {changed[0]}")
    new = (key for key in edited if key not in shown)
    return {str(key): as_number(edited[key], f"{name}: {key}") for key in new}


def as_number(value: Any, name: str, expected: str = "one number") -> float:
    number = value.item() if getattr(value, "size", None) == 1 else value
    if not isinstance(number, int | float):
        is_array = hasattr(value, "dtype")
        found = f"an array of shape {value.shape} ({value.dtype})" if is_array else repr(value)[:80]
        raise RunError(f"{name} must be {expected}, not {found}")
    return number if type(number) is int else float(number)
