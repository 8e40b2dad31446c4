"""`stop_at`: confirming a score on new episodes, and then testing it on yet others."""

from collections.abc import Callable
from dataclasses import dataclass

from holdover.core.plan import Goal
from holdover.core.task import Variables
from holdover.runs.folder import Row
from holdover.tasks.reinforce.scores import (
    MAIN_METRICS,
    Outcome,
    intervals_of,
    scores_of,
    seeds_for_tests,
)

ROUNDS = (20, 100)  # A confirmation is given up once the mean of so many episodes falls short.
ROUNDS_FOR_A_BOUND = (*ROUNDS, 200)
TEST_EPISODES = 100
# The columns that hold a confirmation or a test have names that start with one of these.
OF_A_GOAL = tuple(f"{stage}_{name}" for stage in ("fresh", "test") for name in MAIN_METRICS)


@dataclass(frozen=True)
class Stopping:
    play: Callable[[Variables, list[int]], list[Outcome]]  # One greedy episode from each seed.
    seed: int
    confidence: float | None

    def goal(self, value: float) -> Goal:
        return Goal(value, MAIN_METRICS, self.confirm, self.test)

    def confirm(self, model: Variables, epoch: int, metric: str, value: float) -> Row:
        """The mean on new episodes and, with a `confidence`, its one-sided lower bound."""
        outcomes: list[Outcome] = []
        for count in ROUNDS_FOR_A_BOUND if self.confidence else ROUNDS:
            seeds = seeds_for_tests(self.seed, count, f"fresh {epoch}")
            outcomes += self.play(model, seeds[len(outcomes) :])
            # Some environments report `is_success` only in an episode that succeeds.
            if (mean := scores_of(outcomes).get(metric, 0.0)) < value:
                return {metric: mean}
        # A perfect rate needs no bound, which could never reach a `stop_at` of 1.
        if not self.confidence or (metric, mean) == ("success_rate", 1):
            return {metric: mean}
        low, _ = intervals_of(outcomes, level=2 * self.confidence - 1)[metric]
        return {metric: mean, f"{metric}_low": low}

    def test(self, model: Variables, epoch: int, metric: str) -> Row:
        """The mean and its 95% interval, on episodes that decide nothing."""
        outcomes = self.play(model, seeds_for_tests(self.seed, TEST_EPISODES, f"after {epoch}"))
        if metric == "success_rate":
            outcomes = [each | {"success": each["success"] or 0.0} for each in outcomes]
        low, high = intervals_of(outcomes)[metric]
        return {metric: scores_of(outcomes)[metric], f"{metric}_low": low, f"{metric}_high": high}
