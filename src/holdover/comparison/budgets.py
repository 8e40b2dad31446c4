"""Puts runs on an equal footing: the same budget, logged steps and length of an epoch."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median

from holdover.comparison.measures import EPOCH_SHARE, Measure
from holdover.comparison.run_log import STEP_AXES, RunLog, setting_text, step_axis
from holdover.errors import UserError
from holdover.runs.folder import Row

Runs = list[RunLog]

ALIKE = 0.9  # Logs are coarse, so lengths within this ratio count as one where no closer exist.
EQUAL = 0.99  # Steps come in batches, so a run may end just short of its budget.
_SAME_STEP = 0.1  # Two logs share a step if they miss each other by this share of an interval.
_DENSE = 100  # A curve with this many values shows every step to within 1% of its length.
_EPOCH_KEYS = ("cycles_per_epoch", "steps_per_cycle", "updates_per_cycle")


def cut_at(runs: Runs, axis: str, budget: float) -> Runs:
    """Each run as far as it had got when `axis`, a count of steps or the time, was `budget`."""
    goal = f"{axis}={setting_text(budget)}"
    cut = []
    for run in runs:
        marks = [x for x in run.along(axis) if x is not None]
        if any(a > b for a, b in pairwise(marks)):
            raise UserError(f"--at {goal}: {axis} falls in {run.path}; name steps, epochs or time")
        is_short = not marks or marks[-1] < EQUAL * budget
        finished = run.finished or not is_short
        cut.append(replace(_until(run, axis, budget), finished=finished, short_of_budget=is_short))
    if not any(run.rows and not run.short_of_budget for run in cut):
        logged = [x for run in runs for x in run.along(axis) if x is not None]
        raise UserError(f"--at {goal}: the logs span {min(logged):,.10g} to {max(logged):,.10g}")
    return cut


def equalize(measure: Measure, cells: list[Runs]) -> tuple[list[Runs], str | None]:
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
    cells = [[_short(r, 0 < ends.get(r, 0) < EQUAL * budget) for r in cell] for cell in cells]
    if budget >= EQUAL * max(ends.values()) or measure.source in STEP_AXES:
        return cells, None
    cut = [[_near(measure, run, axis, budget) for run in cell] for cell in cells]
    if sum(measure.source in run.names for cell in cut for run in cell) < len(runs):
        return cells, None  # The value was only scored at the end.
    return cut, f"{axis}={setting_text(budget)}"


def budget_ratio(measure: Measure, ours: Runs, theirs: Runs, *, is_named: bool) -> float:
    """The smaller budget behind two groups' values, as a share of the larger.

    Args:
        measure: What is compared.
        ours: The runs of one group that have a value.
        theirs: Those of the other.
        is_named: Whether the labels show `epochs`, which makes their number a choice.
    """
    runs = [*ours, *theirs]
    if not (measure.grows_with_budget and ours and theirs):
        return 1
    if not all(_followed_plan(measure, run) for run in runs):
        return _ratio(_positions(measure, ours, theirs))
    if is_named and _have_equal_epochs(runs):
        return 1
    if len(set(map(_planned_steps, runs))) == 1 and _planned_steps(runs[0]):
        return 1  # Their steps differ only by the rest of a last episode.
    axis = _axis(measure, runs)
    return _ratio([fmean(_full_budget(run, axis) for run in side) for side in (ours, theirs)])


def has_short_runs(measure: Measure, runs: Runs) -> bool:
    """Whether a run was left out for ending too soon."""
    return measure.grows_with_budget and any(run.short_of_budget for run in _begun(runs))


def at_common_budget(measure: Measure, ours: Runs, theirs: Runs) -> tuple[Runs, Runs]:
    """Two groups' runs at the highest budget that all of them reached. Empty if there is none."""
    sides = _begun(ours), _begun(theirs)
    if not all(sides):
        return [], []
    axis, budget = _common_budget(measure, [*sides[0], *sides[1]])
    ours, theirs = ([_short(_near(measure, r, axis, budget), False) for r in s] for s in sides)
    is_logged = all(measure.source in run.names for run in (*ours, *theirs))
    are_alike = _ratio(_positions(measure, ours, theirs)) >= ALIKE
    return (ours, theirs) if is_logged and are_alike else ([], [])


def advice(measure: Measure, ours: Runs, theirs: Runs) -> str:
    """Why two groups with unequal budgets get no verdict, and what to do, as a clause."""
    ours, theirs = _begun(ours), _begun(theirs)
    axis, budget = _common_budget(measure, [*ours, *theirs])
    goal = f"compare --at {axis}={setting_text(budget)}"
    has_common = all(at_common_budget(measure, ours, theirs))
    if has_common and has_short_runs(measure, [*ours, *theirs]):
        return f"the runs differ in length; finish them, or {goal}"
    marks = " and ".join(
        f"{round(x, 0 if x >= 100 else 1):,.12g}" for x in _positions(measure, ours, theirs)
    )
    remedy = goal if has_common else "score them all after the same one"
    return f"the runs were scored after other budgets ({axis} {marks}); {remedy}"


def at_shared_steps(measure: Measure, cells: list[Runs]) -> list[Runs]:
    """The groups' runs with their values at the steps that all logged, if there are enough.

    A log that reports more often has a higher best, another mean, and reaches a goal sooner.
    """
    axis, curves = _logged_steps(measure, cells)
    if not curves or _have_one_rate(curves):
        return cells
    sparsest = max(curves, key=_interval)
    grid, slack = max(sparsest, key=len), _SAME_STEP * _interval(sparsest)
    logs = [steps for group in curves for steps in group]
    shared = [
        step
        for step in grid
        if all(abs(_nearest(steps, step) - step) <= slack for steps in logs if steps[-1] >= step)
    ]
    if 2 * len(shared) < len(grid):
        return cells

    def thinned(run: RunLog) -> RunLog:
        steps = _steps_with_value(measure, run, axis)
        nearest = {_nearest(steps, step): step for step in shared if steps}
        kept = {own: step for own, step in nearest.items() if abs(own - step) <= slack}
        rows = []
        for row, own in zip(run.rows, run.along(axis), strict=True):
            if own in kept:
                rows.append(row | {axis: kept[own]})
            elif own is not None and own > grid[-1] + slack:  # Other groups have ended by then.
                rows.append(row)
            else:
                rows.append({name: v for name, v in row.items() if name != measure.source})
        return replace(run, rows=rows)

    return [list(map(thinned, cell)) for cell in cells]


def rates_differ(measure: Measure, ours: Runs, theirs: Runs) -> bool:
    """Whether one group logged a curve more often than the other, by enough to move its result."""
    _, curves = _logged_steps(measure, [ours, theirs])
    if not curves or _have_one_rate(curves):
        return False
    if all(max(map(len, group)) >= _DENSE for group in curves):
        return measure.reduce == "best" and _ratio(list(map(_interval, curves))) < ALIKE
    return True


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
    nearest = _nearest(_steps_with_value(measure, run, axis) or [budget], budget)
    return _until(run, axis, nearest if budget < nearest <= budget / EQUAL else budget)


def _has_diverged(measure: Measure, run: RunLog) -> bool:
    return run.failed or not math.isfinite(run.values(measure.source)[-1])


def _followed_plan(measure: Measure, run: RunLog) -> bool:
    """A stop by `early_stop` or `stop_at` is part of the plan, so such a run has had its budget."""
    is_final = run.evaluated.get(measure.source, "last") in ("last", "best")
    return run.finished and is_final and not run.foreign and not measure.budget_axis


def _planned_epoch(run: RunLog) -> float | None:
    """The environment steps that an agent's config gives an epoch, or offline its updates."""
    cycles, steps, updates = (
        int(value) if value.isdecimal() else 0
        for value in (run.settings.get(f"rl.{key}", "") for key in _EPOCH_KEYS)
    )
    return cycles * (steps or updates) or None


def _planned_steps(run: RunLog) -> float | None:
    steps = _planned_epoch(run)
    return steps and steps * _planned_epochs(run)


def _planned_epochs(run: RunLog) -> float:
    epochs = run.settings.get("epochs", "")
    return int(epochs) if epochs.isdecimal() else run.rows[-1]["epoch"]


def _full_budget(run: RunLog, axis: str) -> float:
    """How far a run got, or would have got without a stop by its score."""
    return _planned_epochs(run) * (steps_per_epoch(run, axis) or 0)


def _have_equal_epochs(runs: Runs) -> bool:
    """An agent's epoch is a number of steps, and any other is a pass over the data."""
    if any(run.foreign for run in runs):
        return False
    planned = set(map(_planned_epoch, runs))
    if None not in planned:
        return len(planned) == 1
    return _ratio([steps_per_epoch(run, "env_steps") or 0 for run in runs]) >= EQUAL


def _axis(measure: Measure, runs: Runs) -> str:
    """Epochs come before updates, of which a larger batch has fewer for the same data."""
    if measure.budget_axis or _have_equal_epochs(runs):
        return measure.budget_axis or "epoch"
    are_passes = all(run.counts_epochs and not _planned_epoch(run) for run in runs)
    axes = ("env_steps", *["epoch"] * are_passes, "step", "epoch")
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


def _positions(measure: Measure, ours: Runs, theirs: Runs) -> list[float]:
    axis = _axis(measure, [*ours, *theirs])
    return [fmean(_position(measure, r, axis) for r in runs) for runs in (ours, theirs) if runs]


def _ratio(lengths: list[float]) -> float:
    """The shortest as a share of the longest. A length of 0 is unknown, and tells nothing."""
    return min(lengths) / max(lengths) if lengths and min(lengths) > 0 else 1


def _steps_with_value(measure: Measure, run: RunLog, axis: str) -> list[float]:
    """The steps at which a run logged the value, in order."""
    rows = zip(run.rows, run.along(axis), strict=True)
    return sorted(
        {x for row, x in rows if measure.source in row and x is not None and x < math.inf}
    )


def _nearest(steps: list[float], step: float) -> float:
    after = bisect_left(steps, step)
    return min(steps[max(after - 1, 0) : after + 1], key=lambda own: abs(own - step))


def _logged_steps(measure: Measure, cells: list[Runs]) -> tuple[str, list[list[list[float]]]]:
    """The axis, and each group's runs' steps on it for as long as all groups went on.

    There are no steps unless the result depends on how often a curve was logged.
    """
    if measure.reduce == "last" or measure.is_speed or measure.source in STEP_AXES:
        return "", []
    cells = [[run for run in cell if measure.source in run.names] for cell in cells]
    runs = [run for cell in cells for run in cell]
    if all(len(run.values(measure.source)) < 2 for run in runs):
        return "", []
    axis = _axis(replace(measure, budget_axis=None), runs)
    groups = [
        list(filter(None, (_steps_with_value(measure, run, axis) for run in cell)))
        for cell in cells
    ]
    groups = list(filter(None, groups))
    if len(groups) < 2:
        return "", []
    end = min(max(steps[-1] for steps in group) for group in groups) / EQUAL
    return axis, [[steps[: bisect_right(steps, end) or 1] for steps in group] for group in groups]


def _interval(group: list[list[float]]) -> float:
    """The usual distance between two logged steps."""
    steps = max(group, key=len)
    return median([b - a for a, b in pairwise(steps)] or steps)


def _have_one_rate(groups: list[list[list[float]]]) -> bool:
    """Whether the groups begin to log at the same step, and go on at the same interval."""
    intervals = list(map(_interval, groups))
    starts = [median(steps[0] for steps in group) for group in groups]
    return _ratio(intervals) >= EQUAL and max(starts) - min(starts) <= _SAME_STEP * max(intervals)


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
        share = (row[axis] - start[axis]) / steps
        if share > 0:
            seconds = row.get("total_time", math.nan) - start.get("total_time", math.nan)
            row |= {"epoch_time": seconds / share, EPOCH_SHARE: share}
            start = row
    return paced
