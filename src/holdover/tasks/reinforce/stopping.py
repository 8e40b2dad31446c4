"""`stop_at`: confirming a score on episodes that were never played before."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from holdover.core.plan import Goal
from holdover.core.task import Variables
from holdover.runs.folder import Row
from holdover.tasks.reinforce.scores import (
    MAIN_METRICS,
    Outcome,
    columns_of,
    episode_seeds,
    is_rate,
    scores_of,
)

ROUNDS = (20, 100)  # A confirmation is given up once the mean of so many episodes falls short.
ROUNDS_FOR_A_BOUND = (*ROUNDS, 200)
# The columns that hold a confirmation or a test have names that start with one of these.
OF_A_GOAL = tuple(f"{stage}_{name}" for stage in ("fresh", "test") for name in MAIN_METRICS)


@dataclass(frozen=True)
class Stopping:
    play: Callable[[Variables, list[int]], list[Outcome]]  # One greedy episode from each seed.
    seed: int
    confidence: float | None

    def goal(self, value: float) -> Goal:
        return Goal(value, MAIN_METRICS, self.confirm)

    def confirm(self, model: Variables, epoch: int, metric: str, value: float) -> Row:
        """The mean on new episodes and, with a `confidence`, its one-sided lower bound."""
        outcomes: list[Outcome] = []
        for count in ROUNDS_FOR_A_BOUND if self.confidence else ROUNDS:
            seeds = episode_seeds(self.seed, f"fresh {epoch}", count)
            outcomes += self.play(model, seeds[len(outcomes) :])
            # Some environments report `is_success` only in an episode that succeeds.
            if (mean := scores_of(outcomes).get(metric, 0.0)) < value:
                return {metric: mean}
        # A perfect rate needs no bound, which could never reach a `stop_at` of 1.
        if not self.confidence or (metric, mean) == ("success_rate", 1):
            return {metric: mean}
        low = _lower_bound(columns_of(outcomes)[metric], self.confidence)
        return {metric: mean, f"{metric}_low": low}


def _lower_bound(values: np.ndarray, confidence: float) -> float:
    """The mean's one-sided bound: Wilson's for a rate, and Student's for any other."""
    from scipy import stats

    count = len(values)
    if is_rate(values) and np.ptp(values):
        test = stats.binomtest(int(values.sum()), count, alternative="greater")
        return float(test.proportion_ci(confidence, "wilson").low)
    return float(values.mean() - stats.t.ppf(confidence, count - 1) * stats.sem(values))
