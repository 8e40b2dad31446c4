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

    The medians are fixed when a round starts, so a worker needs no word from any other.
    """

    run: RunFolder
    metric: Metric
    medians: Mapping[int, float]
    epochs: int

    def __call__(self, _state: object, row: Row, history: Sequence[Row]) -> None:
        epoch, name, signed = int(row["epoch"]), self.metric.name, self.metric.signed
        if _WARM_UP * self.epochs <= epoch < self.epochs and name in row and epoch in self.medians:
            scores = [signed(each[name]) for each in (*history, row) if name in each]
            if not any(score >= signed(self.medians[epoch]) for score in scores):
                self.run.update_info(stopped=PRUNED)
                raise StopTraining(PRUNED)
