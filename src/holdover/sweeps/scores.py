"""The one number by which a sweep judges a job: the last value of its main metric."""

import math
from collections.abc import Iterable

from holdover.errors import RunError
from holdover.runs.folder import RunFolder
from holdover.runs.metrics import Metric, directions, main_metric
from holdover.sweeps.plan import Job, SweepFolder


def metric_of(run: RunFolder) -> Metric | None:
    """The run's main metric, or None if it has not logged one."""
    if not run.is_run():
        return None
    info = run.info()
    name = main_metric(info["main_metrics"], run.rows())
    return None if name is None else Metric(name, directions(info).get(name, True))


def common_metric(runs: Iterable[RunFolder]) -> Metric | None:
    """The main metric of runs that are to be ranked, which must be the same for all."""
    metrics = sorted({metric for run in runs if (metric := metric_of(run))})
    if len(metrics) > 1:
        raise RunError(
            f"some jobs are judged by {metrics[0].name} and others by {metrics[1].name}; "
            "start a sweep with one best_by=NAME for all"
        )
    return metrics[0] if metrics else None


def curve(run: RunFolder, metric: Metric | None) -> dict[int, float]:
    """The metric's value in each epoch that has one."""
    if metric is None:
        return {}
    return {int(row["epoch"]): row[metric.name] for row in run.rows() if metric.name in row}


def score(run: RunFolder, metric: Metric | None) -> float:
    """The metric's last value, or NaN if there is none."""
    return next(reversed(curve(run, metric).values()), math.nan)


def scores_of(sweep: SweepFolder, jobs: Iterable[Job], metric: Metric | None) -> list[float]:
    """A job that has failed scores NaN, since what it logged before that would flatter it."""
    return [math.nan if job.failure else score(sweep.run(job), metric) for job in jobs]
