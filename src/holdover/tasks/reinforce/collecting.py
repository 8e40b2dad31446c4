"""Playing episodes with the exploring agent, and storing them in the replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import jax.numpy as jnp
import numpy as np

from holdover.core.randomness import seed_for
from holdover.core.task import State, Variables
from holdover.errors import RunError
from holdover.rl.cycle import Cycle
from holdover.rl.envs import infos
from holdover.rl.envs.environments import Episode, play
from holdover.rl.envs.reading import InfoReader
from holdover.rl.envs.simulators import Simulators
from holdover.rl.exploring import Exploration, Explorer
from holdover.rl.replay.ring import Transitions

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
    random_decay: int
    patience: int | None
    reader: InfoReader

    def explorer(self, model: Variables) -> Explorer:
        act = self.cycle.compiled.snapshot(model)
        return Explorer(act, self.exploration, self.cycle.driver.spaces)

    def collect(self, explorer: Explorer, played: Played, quota: int) -> list[Episode]:
        """Rounds of one whole episode a simulator, until the run has taken `quota` steps."""
        episodes: list[Episode] = []
        while played.steps < quota:
            explore = partial(self._explore, explorer, played)
            new = self.simulators.play(explore, len(self.simulators))
            steps = sum(len(episode.rewards) for episode in new)
            played = Played(played.episodes + len(new), played.steps + steps)
            episodes += new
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

    def preload(self, state: State, episodes: Sequence[Episode]) -> State:
        """Stores episodes that the run did not play, and that its counters therefore leave out."""
        played, state = Played.of(state), self.store(state, episodes)
        counters = {"episodes": jnp.int32(played.episodes), "env_steps": jnp.int32(played.steps)}
        return state.replace(trainer=state.trainer.replace(**counters))

    def _explore(self, explorer: Explorer, played: Played, env: gym.Env, lane: int) -> Episode:
        reset_seed = seed_for(self.seed, "train episode", played.episodes + lane)
        random_steps = (self.random_steps - played.steps) / len(self.simulators)
        decayed = (played.steps - self.random_steps) / self.random_decay if self.random_decay else 1
        boost = 1 - min(max(decayed, 0), 1)
        policy = explorer.policy(np.random.default_rng([reset_seed, 1]), random_steps, boost)
        episode = play(
            env,
            explorer.spaces,
            policy,
            seed=reset_seed,
            limit=self.time_limit,
            keep_infos=bool(self.cycle.info_bytes),
            patience=self.patience,
            reader=self.reader,
        )
        if not np.isfinite(episode.success or 0.0):
            raise RunError(
                f"in the episode with seed {reset_seed} the environment reported an is_success of "
                f"{episode.success}; report true or false, or leave the key out"
            )
        return episode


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
