"""What is compared: one number from each run, pooled over each group."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean

from holdover.comparison.groups import Group
from holdover.comparison.run import Run, step_axis
from holdover.comparison.statistics import estimate
from holdover.errors import UserError
from holdover.runs.metrics import is_time, lower_is_better, main_metric, merit

_log = logging.getLogger(__name__)

REDUCTIONS = {"last": "at the end", "best": "at its best", "mean": "averaged over epochs"}


@dataclass(frozen=True)
class Measure:
    name: str
    reduce: str
    source: str  # the logged value that a run must have
    unit: str  # the logged value that the result is an amount of
    of_run: Callable[[Run], float | None]


@dataclass(frozen=True)
class Result:
    """One row of the table. Its fields are the columns of the JSON, the CSV and the DataFrame."""

    group: str
    value: str
    runs: int
    mean: float | None
    low: float | None
    high: float | None
    ratio: float | None
    statistic: str
    reduce: str
    left_out: int  # runs that never reached the threshold, or have no finite value
    unfinished: int
    shared: int


def logged_measures(runs: list[Run], names: Sequence[str], reduce: str | None) -> list[Measure]:
    """The named values, or else each run's main metric and the time of an epoch."""
    if reduce is not None and reduce not in REDUCTIONS:
        raise UserError(f"--reduce {reduce} is unknown; choose from {', '.join(REDUCTIONS)}")
    known = _known(runs)
    if not names:
        main = (main_metric(run.main_metrics, run.rows) or "" for run in runs)
        # A fold's point is its test set.
        folds = (run for run in runs if run.settings.get("data.fold", "null") != "null")
        tests = (name for run in folds for name in run.main_metrics if name.startswith("test_"))
        names = [name for name in (*tests, *main, "epoch_time") if name in known]
    if not names:
        raise UserError(f"name a value to compare with --value; choose from {', '.join(known)}")
    for name in names:
        _require(f"--value {name}", name, known)
    return [_reduced(name, reduce or _default_reduction(name)) for name in dict.fromkeys(names)]


def reach_measures(runs: list[Run], goal: str) -> list[Measure]:
    """The steps and the time until a value first passes a threshold, given as NAME=VALUE."""
    name, _, number = (part.strip() for part in goal.rpartition("="))
    try:
        threshold = float(number)
    except ValueError:
        threshold = math.nan
    if not name or not math.isfinite(threshold):
        raise UserError(f"--reach {goal}: write NAME=VALUE, such as success_rate=0.9")
    _require(f"--reach {goal}", name, _known(runs))
    relation, bar = "<=" if lower_is_better(name) else ">=", merit(name, threshold)

    def until(axis: str) -> Measure:
        def of_run(run: Run) -> float | None:
            passed = (merit(name, row.get(name, math.nan)) >= bar for row in run.rows)
            return next(compress(run.along(axis), passed), None)

        return Measure(
            f"{axis.removeprefix('total_')} to {name}{relation}{number}",
            "reach",
            name,
            axis,
            of_run,
        )

    logging_it = [run for run in runs if name in run.names]
    axes = (step_axis(logging_it), "total_time")
    return [until(axis) for axis in axes if axis in _known(logging_it)]


def pool(measure: Measure, groups: list[Group], baseline: Group, *, iqm: bool) -> list[Result]:
    """One result for each group that logs the value."""
    results = {
        group: _result(measure, group, iqm)
        for group in groups
        if any({measure.source, measure.unit} <= run.names for run in group.runs)
        or not any(run.rows for run in group.runs)
    }
    base = results[baseline].mean if baseline in results else None
    return [replace(result, ratio=_ratio(result.mean, base)) for result in results.values()]


def _known(runs: list[Run]) -> list[str]:
    return sorted(set().union(*(run.names for run in runs)), key=str.casefold)


def _require(option: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise UserError(f"{option}: no run logs {name}; choose from {', '.join(known)}")


def _default_reduction(name: str) -> str:
    return "mean" if is_time(name) and name != "total_time" else "last"


def _reduced(name: str, reduce: str) -> Measure:
    def of_run(run: Run) -> float | None:
        values = run.values(name)
        if not values:
            return None
        # An earlier value must not stand in for a run that diverged at the end.
        finite = list(filter(math.isfinite, values[-1:] if reduce == "last" else values))
        if not finite:
            _log.warning("%s ends with %s=%s and was left out", run.path, name, values[-1])
            return None
        if reduce == "best":
            return min(finite) if lower_is_better(name) else max(finite)
        return fmean(finite)

    return Measure(name, reduce, name, name, of_run)


def _result(measure: Measure, group: Group, iqm: bool) -> Result:
    found = {run: value for run in group.runs if (value := measure.of_run(run)) is not None}
    return Result(
        group.label,
        measure.name,
        len(found),
        *estimate(list(found.values()), iqm=iqm),
        ratio=None,
        statistic="iqm" if iqm else "mean",
        reduce=measure.reduce,
        left_out=len(group.runs) - len(found),
        unfinished=sum(not run.finished for run in group.runs),
        shared=sum(run.shared for run in found) if is_time(measure.unit) else 0,
    )


def _ratio(mean: float | None, base: float | None) -> float | None:
    """A ratio to zero, or across zero, means nothing."""
    return None if mean is None or not base or mean / base < 0 else abs(mean / base)
