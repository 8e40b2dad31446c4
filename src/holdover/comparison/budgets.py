"""Puts runs on an equal footing: the same budget, and epochs of the same length."""

import math
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median

from holdover.comparison.measures import EPOCH_SHARE, Measure
from holdover.comparison.run_log import STEP_AXES, RunLog, step_axis
from holdover.comparison.settings import spell
from holdover.errors import UserError
from holdover.runs.folder import Row

Runs = list[RunLog]

ALIKE = 0.9  # Logs are coarse, so lengths within this ratio count as one where no closer exist.
_EQUAL = 0.99  # Steps come in batches, so a run may end just short of its budget.


def cut_at(runs: Runs, axis: str, budget: float) -> Runs:
    """Each run as far as it had got when `axis`, a count of steps or the time, was `budget`."""
    goal = f"{axis}={spell(budget)}"
    cut = []
    for run in runs:
        marks = [x for x in run.along(axis) if x is not None]
        if any(a > b for a, b in pairwise(marks)):
            raise UserError(f"--at {goal}: {axis} falls in {run.path}; name steps, epochs or time")
        is_short = not marks or marks[-1] < _EQUAL * budget
        finished = run.finished or not is_short
        cut.append(replace(_until(run, axis, budget), finished=finished, short_of_budget=is_short))
    if not any(run.rows and not run.short_of_budget for run in cut):
        logged = [x for run in runs for x in run.along(axis) if x is not None]
        raise UserError(f"--at {goal}: the logs span {min(logged):,.10g} to {max(logged):,.10g}")
    return cut


def level(measure: Measure, cells: list[Runs]) -> tuple[list[Runs], str | None]:
    """Each group's runs at the budget of their table, and that budget if it had to be found.

    Holdover's runs have a plan, and those that have not fulfilled it are left out. Other logs are
    cut at the shortest one. A run with under half of its group's usual length is left out instead,
    since one early crash must not reduce the table to the first few steps.
    """
    runs = [run for cell in cells for run in cell if measure.source in run.names]
    if measure.budget_axis or not measure.grows_with_budget or not runs:
        return cells, None
    if not any(run.foreign for run in runs) and any(run.finished for run in runs):
        return [[_short(run, not run.finished) for run in cell] for cell in cells], None
    axis = _axis(measure, runs)
    ends = {run: _position(measure, run, axis) for run in runs}
    # A run that diverged must not set the budget of those that did not.
    sound = {run: end for run, end in ends.items() if not _has_diverged(measure, run)} or ends
    lengths = [[sound[run] for run in cell if sound.get(run)] for cell in cells]
    budget = min((x for each in lengths for x in each if 2 * x >= median(each)), default=0)
    cells = [[_short(r, 0 < ends.get(r, 0) < _EQUAL * budget) for r in cell] for cell in cells]
    if budget >= _EQUAL * max(ends.values()) or measure.source in STEP_AXES:
        return cells, None
    cut = [[_near(measure, run, axis, budget) for run in cell] for cell in cells]
    if sum(measure.source in run.names for cell in cut for run in cell) < len(runs):
        return cells, None  # The value was only scored at the end.
    return cut, f"{axis}={spell(budget)}"


def are_equal(measure: Measure, ours: Runs, theirs: Runs, *, is_named: bool) -> bool:
    """Whether two groups' values are from one budget, with no run left out for falling short.

    Args:
        measure: What is compared.
        ours: The runs of one group.
        theirs: Those of the other.
        is_named: Whether the labels show `epochs`, which makes the budget a choice like any other.
    """
    ours, theirs = _begun(ours), _begun(theirs)
    runs = [*ours, *theirs]
    if not (measure.grows_with_budget and ours and theirs):
        return True
    if any(run.short_of_budget for run in runs):
        return False
    if all(_followed_plan(measure, run) for run in runs) and (is_named or _have_one_plan(runs)):
        return True
    return _are_within(_EQUAL, measure, ours, theirs)


def common(measure: Measure, ours: Runs, theirs: Runs) -> tuple[Runs, Runs]:
    """Two groups' runs at the highest budget that all of them reached. Empty if there is none."""
    sides = _begun(ours), _begun(theirs)
    if not all(sides):
        return [], []
    axis, budget = _common_budget(measure, [*sides[0], *sides[1]])
    ours, theirs = ([_short(_near(measure, r, axis, budget), False) for r in s] for s in sides)
    is_logged = all(measure.source in run.names for run in (*ours, *theirs))
    return (ours, theirs) if is_logged and _are_within(ALIKE, measure, ours, theirs) else ([], [])


def advice(measure: Measure, ours: Runs, theirs: Runs) -> str:
    """Why two groups that fail `are_equal` get no verdict, and what to do, as a clause."""
    if not all(common(measure, ours, theirs)):
        return "the runs were scored after other budgets; score them all after the same one"
    axis, budget = _common_budget(measure, _begun([*ours, *theirs]))
    return f"the runs differ in length; finish them, or compare --at {axis}={spell(budget)}"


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


def _begun(runs: Runs) -> Runs:
    """A run that failed at once has no length, and a sweep that decides judges its own failures."""
    return [run for run in runs if run.rows and not (run.failed and run.sequential)]


def _short(run: RunLog, is_short: bool) -> RunLog:
    return run if is_short == run.short_of_budget else replace(run, short_of_budget=is_short)


def _until(run: RunLog, axis: str, budget: float) -> RunLog:
    beyond = (row for row, x in enumerate(run.along(axis)) if x is not None and x > budget)
    return replace(run, rows=run.rows[: next(beyond, None)])


def _near(measure: Measure, run: RunLog, axis: str, budget: float) -> RunLog:
    """The run up to a budget, or just beyond it if that is where its nearest value lies."""
    rows = zip(run.rows, run.along(axis), strict=True)
    marks = [x for row, x in rows if x is not None and measure.source in row]
    nearest = min(marks, key=lambda x: abs(x - budget), default=budget)
    return _until(run, axis, nearest if budget < nearest <= budget / _EQUAL else budget)


def _has_diverged(measure: Measure, run: RunLog) -> bool:
    return run.failed or not math.isfinite(run.values(measure.source)[-1])


def _followed_plan(measure: Measure, run: RunLog) -> bool:
    """A stop by `early_stop` or `stop_at` is part of the plan, so such a run has had its budget."""
    is_final = run.evaluated.get(measure.source, "last") in ("last", "best")
    return run.finished and is_final and not run.foreign and not measure.budget_axis


def _have_one_plan(runs: Runs) -> bool:
    """An agent's epoch is as long as its experiment says, and any other is a pass over the data."""

    def plan(run: RunLog) -> tuple[object, ...]:
        return run.settings.get("epochs"), "env_steps" in run.names and run.setting("experiment")

    return not any(run.foreign for run in runs) and len(set(map(plan, runs))) == 1


def _axis(measure: Measure, runs: Runs) -> str:
    """Epochs come before updates, of which a larger batch has fewer for the same data."""
    if measure.budget_axis or _have_one_plan(runs):
        return measure.budget_axis or "epoch"
    axes = ("env_steps", *["epoch"] * all(run.counts_epochs for run in runs), "step", "epoch")
    return next((x for x in axes if all(x in run.names for run in runs)), step_axis(runs))


def _position(measure: Measure, run: RunLog, axis: str) -> float:
    """How far a run was when it last logged the value, or else when it ended. 0 if unknown."""
    is_logged, position, latest = measure.source in run.names, 0.0, 0.0
    for row, x in zip(run.rows, run.along(axis), strict=True):
        latest = x if x is not None and math.isfinite(x) else latest
        position = latest if measure.source in row or not is_logged else position
    return position


def _common_budget(measure: Measure, runs: Runs) -> tuple[str, float]:
    axis = _axis(measure, runs)
    return axis, min(_position(measure, run, axis) for run in runs)


def _are_within(ratio: float, measure: Measure, ours: Runs, theirs: Runs) -> bool:
    axis = _axis(measure, [*ours, *theirs])
    positions = [[_position(measure, run, axis) for run in runs] for runs in (ours, theirs)]
    shorter, longer = sorted(map(fmean, positions))
    return not shorter or shorter >= ratio * longer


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
