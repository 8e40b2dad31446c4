"""Playing episodes with an agent: exploring ones for the replay, and greedy ones for its score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from holdover.core.randomness import seed_for
from holdover.core.task import Predictions, Results, State, Variables
from holdover.errors import RunError
from holdover.rl.cycle import Cycle
from holdover.rl.envs import infos
from holdover.rl.envs.environments import Episode, play
from holdover.rl.envs.simulators import Simulators
from holdover.rl.envs.spaces import Spaces
from holdover.rl.exploring import Exploration, Explorer
from holdover.rl.replay.ring import Transitions

Outcome = tuple[float, float | None]  # An episode's return and success.

CHUNK = 256  # Episodes are stored in padded chunks of this many steps, so nothing recompiles.


class Played(NamedTuple):
    episodes: int
    steps: int

    @classmethod
    def of(cls, state: State) -> "Played":
        return cls(int(state.trainer.episodes), int(state.trainer.env_steps))


@dataclass(frozen=True)
class Collector:
    cycle: Cycle
    simulators: Simulators
    seed: int
    time_limit: int | None
    exploration: Exploration
    random_steps: int
    patience: int | None = None

    def explorer(self, model: Variables) -> Explorer:
        act = self.cycle.compiled.snapshot(model)
        return Explorer(act, self.exploration, self.cycle.driver.spaces)

    def collect(self, explorer: Explorer, played: Played, quota: int) -> list[Episode]:
        """Rounds of one whole episode a simulator, until the run has taken `quota` steps."""
        episodes: list[Episode] = []
        while played.steps < quota:
            new = self.simulators.play(
                partial(self._explore, explorer, played), len(self.simulators)
            )
            steps = sum(len(episode.rewards) for episode in new)
            episodes, played = (
                episodes + new,
                Played(played.episodes + len(new), played.steps + steps),
            )
        return episodes

    def store(self, state: State, episodes: Sequence[Episode]) -> State:
        for episode in episodes:
            if (steps := len(episode.rewards)) > self.cycle.capacity:
                raise RunError(f"replay.capacity: an episode of {steps} steps does not fit")
            rows = transitions(episode, self.cycle.info_bytes)
            ends = _taken(rows, np.array([0, -1]))
            for chunk, count in chunks(rows):
                state = self.cycle.compiled.store(state, chunk, count, ends)
        return state

    def _explore(self, explorer: Explorer, played: Played, env: gym.Env, lane: int) -> Episode:
        reset_seed = seed_for(self.seed, "train episode", played.episodes + lane)
        random_steps = (self.random_steps - played.steps) / len(self.simulators)
        policy = explorer.policy(np.random.default_rng([reset_seed, 1]), random_steps)
        return play(
            env,
            explorer.spaces,
            policy,
            seed=reset_seed,
            limit=self.time_limit,
            keep_infos=bool(self.cycle.info_bytes),
            patience=self.patience,
        )


def play_greedily(
    act: Callable[[np.ndarray], Any],
    spaces: Spaces,
    simulators: Simulators,
    seeds: Sequence[int],
    time_limit: int | None,
) -> list[Outcome]:
    """One greedy episode from each seed."""

    def greedy(observation: np.ndarray, _step: int) -> tuple[Any, Any]:
        return (act(observation),) * 2

    def outcome(env: gym.Env, index: int) -> Outcome:
        episode = play(env, spaces, greedy, seed=seeds[index], limit=time_limit)
        return episode.rewards.sum(), episode.success

    return simulators.play(outcome, len(seeds))


def scores_of(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """The main metric comes first."""
    returns, successes = zip(*outcomes, strict=True)
    results = {"return": float(np.mean(returns))}
    if any(success is not None for success in successes):
        return {"success_rate": float(np.mean([s or 0.0 for s in successes]))} | results
    return results


def results_of(outcomes: Sequence[Outcome]) -> Results:
    """The scores, and each episode's return and success (or NaN) for the user's metrics."""
    returns, successes = np.array(outcomes, float).T
    if "success_rate" in (scores := scores_of(outcomes)):
        successes = np.nan_to_num(successes)
    return {**scores, "val": Predictions(returns, successes)}


def seeds_for_tests(seed: int, episodes: int, purpose: str = "test episode") -> list[int]:
    return [seed_for(seed, purpose, index) for index in range(episodes)]


def transitions(episode: Episode, info_bytes: int) -> Transitions:
    earlier = np.arange(len(episode.rewards), dtype=np.int32)
    later = earlier[::-1]
    terminated = (later == 0) & episode.terminated
    rows: dict[str, Any] = {
        "observation": episode.observations[:-1],
        "action": episode.actions,
        "reward": episode.rewards.astype(np.float32),
        "next_observation": episode.observations[1:],
        "terminated": terminated,
        "failed": terminated,
        "earlier": earlier,
        "later": later,
        "info": infos.as_rows(episode.infos, info_bytes) if info_bytes else None,
    }
    return Transitions(**rows)


def chunks(rows: Transitions) -> Iterator[tuple[Transitions, int]]:
    """Chunks of one size, and how many rows of each are real. The padding repeats the last row."""
    length = len(rows.reward)
    for start in range(0, length, CHUNK):
        indices = np.minimum(np.arange(start, start + CHUNK), length - 1)
        yield _taken(rows, indices), min(CHUNK, length - start)


def _taken(rows: Transitions, indices: np.ndarray) -> Transitions:
    return Transitions(*(None if column is None else column[indices] for column in rows))  # type: ignore[arg-type]
