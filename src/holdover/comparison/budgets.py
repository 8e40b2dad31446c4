"""Puts runs on an equal footing: the same budget, and epochs of the same length."""

import math
from dataclasses import replace
from itertools import pairwise

from holdover.comparison.run_log import RunLog, step_axis
from holdover.comparison.settings import spell
from holdover.errors import UserError
from holdover.runs.folder import Row

EPOCH_SHARE = "epoch_share"  # how much of a common epoch a row covers
_CLOSE_ENOUGH = 0.99  # Steps come in batches, so a run may end just short of its budget.
_STALE = 0.9  # A row before this share of the budget says little about the budget.


def cut_at(runs: list[RunLog], axis: str, budget: float) -> list[RunLog]:
    """Each run as far as it had got when `axis`, a count of steps or the time, was `budget`."""
    goal = f"{axis}={spell(budget)}"
    cut = []
    for run in runs:
        marks = [(row, x) for row, x in enumerate(run.along(axis)) if x is not None]
        if any(a > b for (_, a), (_, b) in pairwise(marks)):
            raise UserError(f"--at {goal}: {axis} falls in {run.path}; name steps, epochs or time")
        end = next((row for row, x in marks if x > budget), len(run.rows))
        is_short = not marks or marks[-1][1] < _CLOSE_ENOUGH * budget
        latest = max((x for row, x in marks if row < end), default=-math.inf)
        remarks: tuple[str, ...] = ()
        if is_short:
            remarks = (f"runs that ended before {goal} are left out",)
        elif latest < _STALE * budget:
            remarks = (f"some runs logged nothing within the last tenth before {goal}",)
        cut.append(
            replace(
                run,
                rows=run.rows[:end],
                finished=run.finished or not is_short,
                short_of_budget=is_short,
                remarks=run.remarks + remarks,
            )
        )
    if not any(run.rows and not run.short_of_budget for run in cut):
        logged = [x for run in runs for x in run.along(axis) if x is not None]
        raise UserError(f"--at {goal}: the logs span {min(logged):,.10g} to {max(logged):,.10g}")
    return cut


def with_equal_epochs(runs: list[RunLog]) -> list[RunLog]:
    """Makes `epoch_time` the time of one number of steps, where a log counts no epochs.

    Otherwise a log that reports ten times as often would look ten times as fast.
    """
    timed = [run for run in runs if "epoch_time" in run.names]
    axis = step_axis(timed)
    stepped = [run for run in timed if axis != "epoch" and any(run.values(axis))]
    if all(run.counts_epochs for run in stepped):
        return runs
    steps = _epoch_length(max(stepped, key=lambda run: run.counts_epochs), axis)
    caveat = (
        f"is the time of {steps:,.10g} {axis}, since the log counts no epochs; "
        "it is derived from the total time, so it includes evaluation"
    )
    paced = {
        run: replace(
            run, rows=_paced(run.rows, axis, steps), caveats={**run.caveats, "epoch_time": caveat}
        )
        for run in stepped
        if not run.counts_epochs
    }
    return [paced.get(run, run) for run in runs]


def steps_per_epoch(run: RunLog, axis: str) -> float | None:
    rows = [row for row in run.rows if axis in row and "epoch" in row]
    return rows[-1][axis] / rows[-1]["epoch"] if rows and rows[-1]["epoch"] else None


def _epoch_length(run: RunLog, axis: str) -> float:
    """The run's own, if it has epochs or regular rows, and else the next power of ten."""
    marks = [0, *(row[axis] for row in run.rows if axis in row and "epoch_time" in row)]
    steps = steps_per_epoch(run, axis) or 1
    if not 0 < steps < math.inf:
        return 1
    if run.counts_epochs:
        return steps
    gaps = {b - a for a, b in pairwise(marks)}
    return max(gaps) if len(gaps) == 1 and max(gaps) > 0 else 10 ** math.ceil(math.log10(steps))


def _paced(rows: list[Row], axis: str, steps: float) -> list[Row]:
    paced = [{name: v for name, v in row.items() if name != "epoch_time"} for row in rows]
    timed = [new for new, old in zip(paced, rows, strict=True) if {"epoch_time", axis} <= set(old)]
    start: Row = {axis: 0, "total_time": 0}
    gaps = [b[axis] - a[axis] for a, b in pairwise(timed)]
    # A log that begins in the middle of training has not timed the steps before its first row.
    if gaps and 0 < 3 * max(gaps) < timed[0][axis]:
        start = timed[0]
    for row in timed:
        if (share := (row[axis] - start[axis]) / steps) > 0:
            seconds = row.get("total_time", math.nan) - start.get("total_time", math.nan)
            row |= {"epoch_time": seconds / share, EPOCH_SHARE: share}
            start = row
    return paced
