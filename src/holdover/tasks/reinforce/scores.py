"""From played episodes to the figures of the log and of `holdover eval`.

An episode follows from its seed, and each purpose has seeds of its own. So the episodes that
train an agent, those that choose it and those that are held out never meet.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from holdover.core.compiling import shared
from holdover.core.plan import Goal
from holdover.core.randomness import seed_for
from holdover.core.task import Predictions, Results, Variables
from holdover.errors import Diverged
from holdover.rl.driver import Driver, View
from holdover.rl.envs.environments import Episode, check_faults, play
from holdover.rl.envs.infos import InfoReader
from holdover.rl.envs.simulators import Simulators
from holdover.rl.player import FAULTS, Episodes, Greedy, Lane, Player
from holdover.runs.folder import Row
from holdover.tasks.bootstrap import interval_of_mean

Outcome = dict[str, Any]  # One episode's `return`, `length` and `success`, and its `env.log` sums.

MAIN_METRICS = ("success_rate", "return")  # A run is judged by the first of these that it logs.
OF_EVERY_EPISODE = ("seed", "return", "length", "success")
OF_TRAINING = ("train_return", "train_length", "train_success_rate")
# The purposes of two sets of episodes. The first is played in every evaluation, and may choose a
# checkpoint, a stop or a search's winner. The second never chooses anything.
EVERY_EPOCH, HELD_OUT = "test episode", "held-out episode"

ROUNDS = (20, 100)  # A confirmation is given up once the mean of so many episodes falls short.
ROUNDS_FOR_A_BOUND = (*ROUNDS, 200)
# The columns that hold a confirmation or a test have names that start with one of these.
OF_A_GOAL = tuple(f"{stage}_{name}" for stage in ("fresh", "test") for name in MAIN_METRICS)


def play_greedily(
    act: Callable[[Variables, View], tuple[Any, Any]],
    variables: Variables,
    driver: Driver,
    simulators: Simulators,
    seeds: Sequence[int],
    time_limit: int | None,
    reader: InfoReader,
) -> list[Outcome]:
    """One greedy episode from each seed. `act` is the `driver`'s greedy action, compiled."""
    if env := simulators.jax_env:
        lanes = shared(Greedy, Episodes(Player(driver, reader), env))(variables, seeds)
        return _outcomes_of(lanes, seeds)

    def outcome(env: gym.Env, index: int) -> Outcome:
        seed, memory = seeds[index], None

        def greedy(observation: Any, _step: int, mask: np.ndarray | None) -> tuple[Any, Any]:
            nonlocal memory
            action, memory = act(variables, driver.completed(View(observation, mask, memory)))
            return action, action

        episode = play(env, driver.spaces, greedy, seed=seed, limit=time_limit, reader=reader)
        values = seed, float(episode.rewards.sum()), len(episode.rewards), episode.success
        sums = {key: episode.sums.get(key, 0.0) for key in reader.summed}
        return dict(zip(OF_EVERY_EPISODE, values, strict=True)) | sums

    return simulators.play(outcome, len(seeds))


def _outcomes_of(lanes: Lane, seeds: Sequence[int]) -> list[Outcome]:
    check_faults(lanes.is_faulty.any())
    if not np.isfinite(lanes.rewards).all():
        raise Diverged("an action")
    successes = [None if np.isnan(each) else each for each in lanes.success.tolist()]
    values = seeds, lanes.rewards.tolist(), lanes.steps.tolist(), successes
    columns = dict(zip(OF_EVERY_EPISODE, values, strict=True))
    columns |= {key: sums.tolist() for key, sums in lanes.logged.items()}
    return [{name: each[row] for name, each in columns.items()} for row in range(len(seeds))]


def episode_seeds(seed: int, purpose: str, episodes: int) -> list[int]:
    return [seed_for(seed, purpose, index) for index in range(episodes)]


def scores_of(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """The mean of each score over the episodes, with the main metric first."""
    return {name: float(values.mean()) for name, values in columns_of(outcomes).items()}


def results_of(outcomes: Sequence[Outcome]) -> Results:
    """The scores, and each episode's return and success (or NaN) for the user's metrics."""
    columns = columns_of(outcomes)
    successes = columns.get("success_rate", np.full(len(outcomes), np.nan))
    return {**scores_of(outcomes), "val": Predictions(columns["return"], successes)}


def held_out_results(outcomes: Sequence[Outcome]) -> Results:
    """The scores under the names that the log has for a test set, with the main ones' intervals."""
    results = results_of(outcomes)
    predictions = results.pop("val")
    for name, (low, high) in intervals_of(outcomes).items():
        if name in MAIN_METRICS:
            results |= {f"{name}_low": low, f"{name}_high": high}
    return {f"test_{name}": value for name, value in results.items()} | {"test": predictions}


def has_held_out_scores(rows: Sequence[Row]) -> bool:
    """Whether this is the log of a run in which the episodes of every epoch had a say."""
    return any(f"test_{name}" in row for row in rows for name in MAIN_METRICS)


def intervals_of(outcomes: Sequence[Outcome]) -> dict[str, list[float]]:
    """Each score's 95% interval.

    A rate gets Clopper and Pearson's, since Wilson's covers too little near 0 and 1, where agents
    end up. Another mean gets the bootstrap's, or Student's where the episodes are too few for that.
    Equal values get none, because they say nothing of how far a rare episode may lie.
    """
    from scipy import stats  # It is slow to import, and most runs have no need of it.

    count, intervals = len(outcomes), {}
    for name, values in columns_of(outcomes).items():
        ends: Iterable[float]
        varies = np.isfinite(values).all() and np.ptp(values) > 0
        if is_rate(values) and (varies or name == "success_rate"):
            ends = stats.binomtest(int(values.sum()), count).proportion_ci(0.95, "exact")
        elif varies:
            ends = interval_of_mean(values) or stats.ttest_1samp(values, 0).confidence_interval()
        else:
            continue
        intervals[name] = [float(end) for end in ends]
    return intervals


def is_rate(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def training_totals(episodes: Sequence[Episode], *, has_success: bool) -> Mapping[str, Any]:
    """The (sum, count) of each of OF_TRAINING, over the episodes that one cycle explored."""
    returns = sum(float(episode.rewards.sum()) for episode in episodes)
    lengths = sum(len(episode.rewards) for episode in episodes)
    successes = sum(episode.success or 0.0 for episode in episodes)
    sums = (returns, lengths, successes)[: 3 if has_success else 2]
    return {name: (total, len(episodes)) for name, total in zip(OF_TRAINING, sums, strict=False)}


def checked_totals(totals: dict[str, Any], *, has_success: bool) -> dict[str, Any]:
    """A compiled cycle's totals as the log has them."""
    totals = jax.device_get(dict(totals))
    check_faults(totals.pop(FAULTS, (0, 0))[0])
    explored = {name: totals.pop(name) for name in OF_TRAINING if name in totals}
    if not has_success:
        explored.pop("train_success_rate", None)
    return explored | totals


def columns_of(outcomes: Sequence[Outcome]) -> dict[str, np.ndarray]:
    """The values of which each score is the mean. An episode that reports no success has failed."""
    columns = {}
    if any(outcome["success"] is not None for outcome in outcomes):
        columns["success_rate"] = np.array([outcome["success"] or 0.0 for outcome in outcomes])
    names = ["return", *(name for name in outcomes[0] if name not in OF_EVERY_EPISODE)]
    return columns | {name: np.array([outcome[name] for outcome in outcomes]) for name in names}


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
