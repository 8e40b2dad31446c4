"""From played episodes to the figures of the log and of `holdover eval`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from holdover.core.randomness import seed_for
from holdover.core.task import Predictions, Results
from holdover.rl.envs.environments import Episode, play
from holdover.rl.envs.reading import InfoReader
from holdover.rl.envs.simulators import Simulators
from holdover.rl.envs.spaces import Spaces

Outcome = dict[str, Any]  # One episode's `return`, `length` and `success`, and its `env.log` sums.

MAIN_METRICS = ("success_rate", "return")  # A run is judged by the first of these that it logs.
OF_EVERY_EPISODE = ("seed", "return", "length", "success")
OF_TRAINING = ("train_return", "train_length", "train_success_rate")


def play_greedily(
    act: Callable[[np.ndarray], Any],
    spaces: Spaces,
    simulators: Simulators,
    seeds: Sequence[int],
    time_limit: int | None,
    reader: InfoReader,
) -> list[Outcome]:
    """One greedy episode from each seed."""

    def greedy(observation: np.ndarray, _step: int) -> tuple[Any, Any]:
        return (act(observation),) * 2

    def outcome(env: gym.Env, index: int) -> Outcome:
        episode = play(env, spaces, greedy, seed=seeds[index], limit=time_limit, reader=reader)
        values = seeds[index], float(episode.rewards.sum()), len(episode.rewards), episode.success
        sums = {key: episode.sums.get(key, 0.0) for key in reader.summed}
        return dict(zip(OF_EVERY_EPISODE, values, strict=True)) | sums

    return simulators.play(outcome, len(seeds))


def seeds_for_tests(seed: int, episodes: int, purpose: str = "test episode") -> list[int]:
    return [seed_for(seed, purpose, index) for index in range(episodes)]


def scores_of(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """The mean of each score over the episodes, with the main metric first."""
    return {name: float(values.mean()) for name, values in _averaged(outcomes).items()}


def results_of(outcomes: Sequence[Outcome]) -> Results:
    """The scores, and each episode's return and success (or NaN) for the user's metrics."""
    columns = _averaged(outcomes)
    successes = columns.get("success_rate", np.full(len(outcomes), np.nan))
    return {**scores_of(outcomes), "val": Predictions(columns["return"], successes)}


def intervals_of(outcomes: Sequence[Outcome], level: float = 0.95) -> dict[str, list[float]]:
    """Each score's interval: Wilson's for a success rate, and Student's for any other mean.

    A bootstrap would call a rate of 100% certain, however few episodes it rests on.
    """
    from scipy import stats  # It is slow to import, and most runs have no need of it.

    count, intervals = len(outcomes), {}
    for name, values in _averaged(outcomes).items():
        if name == "success_rate" and np.isin(values, (0, 1)).all():
            low, high = stats.binomtest(int(values.sum()), count).proportion_ci(level, "wilson")
            intervals[name] = [float(low), float(high)]
        elif count > 1:
            margin = stats.t.ppf((1 + level) / 2, count - 1) * stats.sem(values)
            intervals[name] = [float(values.mean() - margin), float(values.mean() + margin)]
    return intervals


def training_totals(episodes: Sequence[Episode], *, has_success: bool) -> Mapping[str, Any]:
    """The (sum, count) of each of OF_TRAINING, over the episodes that one cycle explored."""
    returns = sum(float(episode.rewards.sum()) for episode in episodes)
    lengths = sum(len(episode.rewards) for episode in episodes)
    successes = sum(episode.success or 0.0 for episode in episodes)
    sums = (returns, lengths, successes)[: 3 if has_success else 2]
    return {name: (total, len(episodes)) for name, total in zip(OF_TRAINING, sums, strict=False)}


def _averaged(outcomes: Sequence[Outcome]) -> dict[str, np.ndarray]:
    """The values of which each score is the mean. An episode that reports no success has failed."""
    columns = {}
    if any(outcome["success"] is not None for outcome in outcomes):
        columns["success_rate"] = np.array([outcome["success"] or 0.0 for outcome in outcomes])
    names = ["return", *(name for name in outcomes[0] if name not in OF_EVERY_EPISODE)]
    return columns | {name: np.array([outcome[name] for outcome in outcomes]) for name in names}
