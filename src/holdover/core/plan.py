"""What the loop is to do: how long it trains, what it calls after an epoch, and when it stops."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from holdover.core.checkpoints import Position
from holdover.core.task import Predictions, Results, State, Variables
from holdover.errors import RunError, StopTraining, UserError, blame
from holdover.runs.folder import Row
from holdover.runs.metrics import Metric, main_metric

Callback = Callable[..., State | None]  # of (state, row), and of what it asks for by name
MetricFunction = Callable[[np.ndarray, np.ndarray], float]  # of (outputs, labels)

EARLY_STOP = "early_stop"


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


@dataclass(frozen=True)
class Goal:
    """The run ends once a metric has reached `value`, and holds it when it is scored afresh.

    A confirmation flatters, since it is tried until it passes. So the run's score comes from the
    task's final evaluation, as it does after any other stop.

    Args:
        value: What the metric must reach.
        metrics: The first of these that the run has logged is the one that counts.
        confirm: From (model, epoch, metric, value) to figures that must all reach the value.
    """

    value: float
    metrics: tuple[str, ...]
    confirm: Callable[[Variables, int, str, float], Row]


@dataclass(frozen=True, kw_only=True)
class Plan:
    seed: int
    epochs: int
    best_by: tuple[Metric, ...]  # The later ones break ties.
    eval_every: int
    is_chosen: bool = False  # whether the user named the first of `best_by`
    checkpoint_every: int
    keep: int | Literal["all"]
    early_stop: int | None = None
    goal: Goal | None = None
    profile: bool = False
    metrics: Mapping[str, MetricFunction] = field(default_factory=dict)
    callbacks: Mapping[str, Callback] = field(default_factory=dict)  # by the name to blame

    def is_due(self, epoch: int, every: int) -> bool:
        return epoch % every == 0 or epoch == self.epochs

    def score(self, row: Row) -> list[float] | None:
        """What checkpoints are ranked by. Higher is better, and a NaN loses its tie."""
        score = [metric.signed(row[metric.name]) for metric in self.best_by if metric.name in row]
        if not (score and math.isfinite(score[0])):
            return None
        return [value if math.isfinite(value) else -sys.float_info.max for value in score]

    def meets_goal(self, value: float | None) -> bool:
        return self.goal is not None and value is not None and value >= self.goal.value

    def has_stalled(self, rows: Sequence[Row]) -> bool:
        """Whether `early_stop` epochs have passed since the main metric last improved.

        It follows from the log alone, so it is the same after a resume. The extra evaluation of a
        last epoch does not count, because a longer run would not have made it.
        """
        judges = self.best_by[:1] if self.is_chosen else self.best_by
        name = main_metric([metric.name for metric in judges], rows)
        scored = [row for row in rows if name in row and row["epoch"] % self.eval_every == 0]
        if not (self.early_stop and name and scored):
            return False
        metric = next(metric for metric in self.best_by if metric.name == name)
        finite = [row for row in scored if math.isfinite(row[name])]
        best = max(finite, key=lambda row: metric.signed(row[name]), default=scored[0])
        return scored[-1]["epoch"] - best["epoch"] >= self.early_stop

    def why_ended(self, position: Position, rows: Sequence[Row]) -> str | None:
        """What has ended the run at this position, unless a resume has lifted it since."""
        if self.meets_goal(position.confirmed):
            return "stop_at"
        if position.stopped == EARLY_STOP:
            return EARLY_STOP if self.has_stalled(rows) else None
        return position.stopped if position.stopped_of == self.epochs else None
