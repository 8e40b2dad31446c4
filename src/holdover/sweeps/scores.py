"""The one number by which a sweep judges a job, which jobs can be compared, and pruning by it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from statistics import median

from holdover.errors import RunError, StopTraining
from holdover.runs.folder import Row, RunFolder
from holdover.runs.metrics import Metric, directions, main_metric
from holdover.sweeps.plan import Job, SweepFolder
from holdover.trees import flatten

# Jobs that differ in these keys are scored on different tasks.
TASK_KEYS = (
    *("env", "data"),  # These hold the names of choices from Python.
    *("env.id", "env._target_", "data.name", "data._target_"),
    *("data.path", "data.labels", "data.masks", "data.label_column"),
)

PRUNED = "pruned"
_LEAST_TRIALS = 4  # the median of fewer says too little
_WARM_UP = 1 / 3  # the part of its epochs that every trial gets


def metric_of(run: RunFolder) -> Metric | None:
    """The run's main metric, or None if it has not logged one."""
    if not run.is_run():
        return None
    info = run.info()
    name = main_metric(info["main_metrics"], run.rows())
    return None if name is None else Metric(name, directions(info).get(name, True))


def common_metric(runs: Iterable[RunFolder]) -> Metric | None:
    """The main metric of runs that are to be ranked, which must be the same for all."""
    metrics = sorted(set(filter(None, map(metric_of, runs))))
    if len(metrics) > 1:
        raise RunError(
            f"some jobs are judged by {metrics[0].name} and others by {metrics[1].name}; "
            "start a sweep with one best_by=NAME for all"
        )
    if metrics and metrics[0].name.startswith("test_"):
        raise RunError(
            f"the jobs have logged only {metrics[0].name}, and a test set chooses nothing; "
            "start a sweep with a validation set, such as data.val_fraction=0.1"
        )
    return metrics[0] if metrics else None


def on_test_set(metric: Metric) -> Metric:
    return metric._replace(name=f"test_{metric.name.removeprefix('val_')}")


def curve(sweep: SweepFolder, job: Job, metric: Metric | None) -> dict[int, float]:
    """The metric's value in each epoch that has one.

    A job that has failed has none, since what it logged before that would flatter it. Nor do epochs
    count by which its run alone was extended.
    """
    if metric is None or job.failure:
        return {}
    rows = [row for row in sweep.run(job).rows() if row["epoch"] <= job.config["epochs"]]
    return {int(row["epoch"]): row[metric.name] for row in rows if metric.name in row}


def score(sweep: SweepFolder, job: Job, metric: Metric | None) -> float:
    """The metric's last value, or NaN if there is none."""
    return next(reversed(curve(sweep, job, metric).values()), math.nan)


def held_out_score(sweep: SweepFolder, job: Job, metric: Metric) -> float:
    """The test score where the run has one. An agent has, if its other episodes chose anything."""
    tested = on_test_set(metric)
    return score(sweep, job, tested if curve(sweep, job, tested) else metric)


def reported_score(sweep: SweepFolder, job: Job, metric: Metric | None) -> float:
    """A test set stays unused, but the episodes that stopped an agent would flatter it."""
    if metric is None or metric.name.startswith("val_"):
        return score(sweep, job, metric)
    return held_out_score(sweep, job, metric)


def tasks_of(jobs: Sequence[Job], patterns: Sequence[str] = TASK_KEYS) -> list[dict[str, str]]:
    """Each job's values of the first keys that tell the jobs' tasks apart, if there are several."""
    configs = [flatten(job.config) | job.choices for job in jobs]
    known = dict.fromkeys(key for config in configs for key in config)
    tasks: list[dict[str, str]] = [{} for _ in jobs]
    for key in (key for pattern in patterns for key in known if fnmatch(key, pattern)):
        finer = [task | {key: str(c.get(key))} for task, c in zip(tasks, configs, strict=True)]
        if len(set(map(str, finer))) > len(set(map(str, tasks))):
            tasks = finer
    return tasks


def medians(curves: Sequence[Mapping[int, float]]) -> dict[int, float]:
    """The median score in each epoch for which enough trials have one."""
    by_epoch: dict[int, list[float]] = {}
    for curve in curves:
        for epoch, value in curve.items():
            if math.isfinite(value):
                by_epoch.setdefault(epoch, []).append(value)
    return {e: median(values) for e, values in by_epoch.items() if len(values) >= _LEAST_TRIALS}


@dataclass(frozen=True)
class Pruner:
    """A callback that stops a run whose best score so far is worse than this epoch's median.

    The medians are fixed when a round starts, so a worker needs no word from any other. Every
    trial gets a Pruner, which also tells its task that the run's scores choose.
    """

    run: RunFolder
    metric: Metric | None  # It is not known in the first round, which has no medians either.
    medians: Mapping[int, float]
    epochs: int

    def __call__(self, _state: object, row: Row, history: Sequence[Row]) -> None:
        epoch, metric = int(row["epoch"]), self.metric
        is_due = _WARM_UP * self.epochs <= epoch < self.epochs and epoch in self.medians
        if metric and is_due and metric.name in row:
            scores = [each[metric.name] for each in (*history, row) if metric.name in each]
            if not any(metric.signed(x) >= metric.signed(self.medians[epoch]) for x in scores):
                self.run.update_info(stopped=PRUNED)
                raise StopTraining(PRUNED)
