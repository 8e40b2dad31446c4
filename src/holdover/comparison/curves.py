"""Each run's curve, and the runs of a group pooled at every point."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from holdover.comparison.options import Scale
from holdover.comparison.repeats import averaged, fold_count
from holdover.comparison.run_log import HUGE, RunLog
from holdover.comparison.statistics import Array, Sample, estimate, estimate_over_tasks

Band = Literal["ci", "std", "sem", "range", "runs", "none"]

POINTS = 60  # Longer curves are averaged down to this many points.
_FAR = 10  # A run this many times the usual values away has diverged.


def curve(run: RunLog, name: str, axis: str) -> Array:
    """Rows of (x, y), in order of x."""
    pairs = [
        (x, row[name])
        for x, row in zip(run.along(axis), run.rows, strict=True)
        if name in row and x is not None
    ]
    points = np.array(pairs, dtype=float).reshape(-1, 2)
    points = points[(np.abs(points) < HUGE).all(axis=1)]
    points = points[points[:, 0].argsort(kind="stable")]
    if len(points) <= POINTS:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, POINTS)])


def pooled(
    runs: list[RunLog], name: str, axis: str, *, iqm: bool = False, band: Band = "ci"
) -> Array:
    """Rows of (x, centre, low, high). The band is NaN where there are too few runs for one."""
    grid, table = _aligned(runs, name, axis)
    folds = fold_count(table)
    rows = []
    for at, x in enumerate(grid):
        sample = _sample(table, table, at)
        values = np.array(list(sample.values()))
        centre, low, high = estimate(sample, iqm=iqm, folds=folds)
        if band != "ci" and centre is not None and len(values) > 1:
            spread = values.std(ddof=1) / (np.sqrt(len(values)) if band == "sem" else 1)
            low, high = centre - spread, centre + spread
            if band == "range":
                low, high = min(values), max(values)
        rows.append((x, centre, low, high))
    return np.array(rows, dtype=float).reshape(-1, 4)


def pooled_over_tasks(
    by_task: Mapping[str, list[RunLog]], name: str, axis: str, scale: Scale, *, iqm: bool
) -> Array:
    """Rows of (x, centre, low, high) of the scaled scores, wherever every task has a run."""
    grid, table = _aligned([run for runs in by_task.values() for run in runs], name, axis)
    folds = min(filter(None, map(fold_count, by_task.values())), default=None)
    rows = []
    for at, x in enumerate(grid):
        tasks = [
            {seed: scale(task, score) for seed, score in _sample(table, runs, at).items()}
            for task, runs in by_task.items()
        ]
        if all(tasks):
            rows.append((x, *estimate_over_tasks(tasks, iqm=iqm, folds=folds)))
    return np.array(rows, dtype=float).reshape(-1, 4)


def profile(tasks: Sequence[Sample], thresholds: Array) -> Array:
    """The performance profile: the share of runs above each threshold, averaged over tasks."""
    above = [np.greater.outer([*task.values()], thresholds).mean(axis=0) for task in tasks]
    return np.asarray(np.mean(above, axis=0))


def usual_range(groups: list[list[Array]], higher_is_better: bool) -> tuple[float, float]:
    """The lowest and highest value of some groups' curves, without what has diverged.

    A value has diverged if it lies far beyond the worst of a typical run, or far beyond the best
    of the best group's typical run. So a group that is far better than all others stays in view.
    """
    sign = 1 if higher_is_better else -1
    scores = [[sign * values for values in curves] for curves in groups]
    best = max(np.quantile([s.max() for s in runs], 0.5, method="lower") for runs in scores)
    worst = np.quantile([s.min() for runs in scores for s in runs], 0.5, method="higher")
    reach = _FAR * max(abs(best), abs(worst)) or np.inf
    runs = [s for runs in scores for s in runs]
    sound = [s for s in runs if worst - reach <= s.min() and s.max() <= best + reach]
    values = sign * np.concatenate(sound or runs)
    return float(values.min()), float(values.max())


def _sample(table: Mapping[RunLog, Array], runs: Iterable[RunLog], at: int) -> Sample:
    """The seeds' values at one point of the grid."""
    return averaged({r: table[r][at] for r in runs if r in table and not np.isnan(table[r][at])})


def _aligned(runs: list[RunLog], name: str, axis: str) -> tuple[Array, dict[RunLog, Array]]:
    """A grid, and each run's values on it. Runs log at different x, so each is interpolated."""
    curves = {run: curve(run, name, axis) for run in runs}
    curves = {run: points for run, points in curves.items() if len(points)}
    if not curves:
        return np.empty(0), {}
    # Finished runs set the range, so that one which stopped early does not cut the others short.
    leading = {run: points for run, points in curves.items() if run.finished}
    leading = leading or dict([max(curves.items(), key=lambda item: len(item[1]))])
    start = max(points[0, 0] for points in leading.values())
    end = min(points[-1, 0] for points in leading.values())
    if start >= end:  # The value may have been logged only once.
        x = np.mean([points[-1, 0] for points in leading.values()])
        return np.array([x]), {run: points[-1:, 1] for run, points in leading.items()}
    grid = np.unique(max(leading.values(), key=len)[:, 0].clip(start, end))
    return grid, {
        run: np.interp(grid, points[:, 0], points[:, 1], left=np.nan, right=np.nan)
        for run, points in curves.items()
    }
