"""The median rule, which stops a search's trial once it is behind half of the complete ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from holdover.errors import StopTraining
from holdover.runs.folder import Row, RunFolder
from holdover.runs.metrics import Metric

PRUNED = "pruned"
_LEAST_TRIALS = 4  # the median of fewer says too little
_WARM_UP = 1 / 3  # the part of its epochs that every trial gets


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
