"""What the loop is to do: how long it trains, how it judges a model, and when it stops early."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from holdover.core.callbacks import Callback, MetricFunction
from holdover.core.checkpoints import Position
from holdover.core.task import Variables
from holdover.runs.folder import Row
from holdover.runs.metrics import Metric, main_metric

EARLY_STOP = "early_stop"


@dataclass(frozen=True)
class Goal:
    """The run ends once a metric has reached `value`, and holds it when it is scored afresh.

    A confirmation flatters, since it is tried until it passes. So the run's score comes from the
    task's final evaluation, as it does after any other stop.

    Args:
        value: What the metric must reach.
        metrics: The first of these that the run has logged is the one that counts.
        confirm: From (model, epoch, metric, value) to figures that must all reach the value.
    """

    value: float
    metrics: tuple[str, ...]
    confirm: Callable[[Variables, int, str, float], Row]


@dataclass(frozen=True, kw_only=True)
class Plan:
    seed: int
    epochs: int
    best_by: tuple[Metric, ...]  # The later ones break ties.
    eval_every: int
    is_chosen: bool = False  # whether the user named the first of `best_by`
    checkpoint_every: int
    keep: int | Literal["all"]
    early_stop: int | None = None
    goal: Goal | None = None
    profile: bool = False
    metrics: Mapping[str, MetricFunction] = field(default_factory=dict)
    callbacks: Mapping[str, Callback] = field(default_factory=dict)  # by the name to blame

    def is_due(self, epoch: int, every: int) -> bool:
        return epoch % every == 0 or epoch == self.epochs

    def score(self, row: Row) -> list[float] | None:
        """What checkpoints are ranked by. Higher is better, and a NaN loses its tie."""
        score = [metric.signed(row[metric.name]) for metric in self.best_by if metric.name in row]
        if not (score and math.isfinite(score[0])):
            return None
        return [value if math.isfinite(value) else -sys.float_info.max for value in score]

    def meets_goal(self, value: float | None) -> bool:
        return self.goal is not None and value is not None and value >= self.goal.value

    def has_stalled(self, rows: Sequence[Row]) -> bool:
        """Whether `early_stop` epochs have passed since the main metric last improved.

        It follows from the log alone, so it is the same after a resume. The extra evaluation of a
        last epoch does not count, because a longer run would not have made it.
        """
        judges = self.best_by[:1] if self.is_chosen else self.best_by
        name = main_metric([metric.name for metric in judges], rows)
        scored = [row for row in rows if name in row and row["epoch"] % self.eval_every == 0]
        if not (self.early_stop and name and scored):
            return False
        metric = next(metric for metric in self.best_by if metric.name == name)
        finite = [row for row in scored if math.isfinite(row[name])]
        best = max(finite, key=lambda row: metric.signed(row[name]), default=scored[0])
        return scored[-1]["epoch"] - best["epoch"] >= self.early_stop

    def why_ended(self, position: Position, rows: Sequence[Row]) -> str | None:
        """What has ended the run at this position, unless a resume has lifted it since."""
        if self.meets_goal(position.confirmed):
            return "stop_at"
        if position.stopped == EARLY_STOP:
            return EARLY_STOP if self.has_stalled(rows) else None
        return position.stopped if position.stopped_of == self.epochs else None
