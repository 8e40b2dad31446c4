"""The parts of a batch, where several processes share a run."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from holdover.core.team import Team
from holdover.errors import UserError
from holdover.machine.distributed import first_step
from holdover.tasks.gradient_step import GradientStep, compiled_step


def part_of(batch: Callable[..., Any], size: int, index: int, count: int) -> Callable[[int], Any]:
    """From the number of a step to the rows of its batch that process `index` of `count` takes."""

    def rows_of(length: int) -> slice:
        return slice(length * index // count, length * (index + 1) // count)

    def cut(array: Any) -> Any:
        if not np.ndim(array) or len(array) % count:
            raise UserError(f"batch: each array needs {size} rows, not {np.shape(array)}")
        return array[rows_of(len(array))]

    if not _needs_part(batch):
        return batch if count == 1 else lambda step: jax.tree.map(cut, batch(step))
    own, rows = partial(batch, part=rows_of(size)), size // count
    for shape in map(np.shape, jax.tree.leaves(own(0))):
        if shape[:1] != (rows,):
            raise UserError(f"batch: it must give the {rows} rows of its `part`, not {shape}")
    return own


def _needs_part(batch: Callable[..., Any]) -> bool:
    """A `part` that has a value already is the user's own, and may mean anything."""
    try:
        after_step = list(inspect.signature(batch).parameters.values())[1:]
    except ValueError:  # A built-in function may have no signature.
        return False
    return any(each.name == "part" and each.default is each.empty for each in after_step)


class ShapeCheck:
    """Stops processes whose parts differ in shape, which would wait for each other for ever.

    Nothing is exchanged while a part keeps its shape. So a process whose part has changed cannot
    ask the others, who may be waiting inside the step already, and reads the next one's part
    itself. If any two parts differ, at least one process finds out in that way.

    Args:
        team: The run's processes.
        part_for: From a process's number to its `part_of` the batches.
    """

    def __init__(self, team: Team, part_for: Callable[[int], Callable[[int], Any]]) -> None:
        self._team, self._part_for = team, part_for
        self._last: Any = None

    def step_for(self, step: GradientStep, number: int, own_rows: Any) -> Callable[..., Any]:
        """The compiled step to call with these rows."""
        team, before = self._team, self._last
        self._last = shapes = jax.tree.structure(own_rows), jax.tree.leaves(_types(own_rows))
        if shapes == before:
            return compiled_step(step)
        if before is not None:
            other = (team.index + 1) % team.count
            theirs = self._part_for(other)(number)
            _compare({team.index: _described(own_rows), other: _described(theirs)}, number)
        _compare(dict(enumerate(team.gather(_described(own_rows)))), number)
        return partial(first_step, team, compiled_step(step))


def _types(rows: Any) -> Any:
    return jax.tree.map(lambda array: jax.typeof(array).str_short(), rows)


def _described(rows: Any) -> str:
    return " ".join(str(_types(rows)).replace("'", "").split())


def _compare(shapes: dict[int, str], number: int) -> None:
    (first, expected), *others = sorted(shapes.items())
    for index, found in others:
        if found != expected:
            raise UserError(
                f"batch: its parts differ in shape at step {number}: process {first} has "
                f"{expected}, and process {index} has {found}; pad all parts to one shape"
            )
