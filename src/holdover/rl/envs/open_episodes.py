"""Simulators whose episodes stay open from one rollout to the next, and over a checkpoint.

A simulator cannot be saved. But an episode follows from its seed and its actions, so the state
holds those, and playing them again brings a simulator back to where it was.
"""

import logging
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import numpy as np

from holdover.core.randomness import seed_for
from holdover.errors import Diverged, RunError, blame
from holdover.rl.envs.environments import ENDLESS, allowed_actions, check_faults
from holdover.rl.envs.infos import InfoReader, Reading
from holdover.rl.envs.jax_envs import Timestep
from holdover.rl.envs.spaces import Observation, Spaces

_log = logging.getLogger(__name__)


class Record(NamedTuple):
    """Each simulator's open episode."""

    begun: Any  # How many episodes the run has begun, which gives the next one its seed.
    seeds: Any
    steps: Any
    actions: Any  # As the environment took them, with room for the longest episode.


class OpenEpisodes:
    def __init__(
        self, envs: Sequence[gym.Env], spaces: Spaces, seed: int, limit: int | None
    ) -> None:
        self._envs, self._spaces, self._seed, self._limit = envs, spaces, seed, limit
        self._record = self.blank()  # It says where the simulators are.
        self._seen: list[Any] = [None] * len(envs)

    def blank(self) -> Record:
        count, spaces = len(self._envs), self._spaces
        shape = (count, self._limit or ENDLESS, *spaces.action_shape)
        seeds, steps = np.zeros((2, count), np.int32)
        return Record(
            np.zeros((), np.int32), seeds, steps, np.zeros(shape, spaces.blank_action.dtype)
        )

    @property
    def record(self) -> Record:
        return jax.tree.map(np.copy, self._record)

    def restore(self, record: Record, observations: Observation) -> tuple[Timestep, np.ndarray]:
        """Brings the simulators to a state's `record`, at which the agent saw these `observations`.

        Returns what each shows, and which of them are at the start of an episode.
        """
        record, lanes = jax.tree.map(np.array, record), range(len(self._envs))
        is_there = all(map(np.array_equal, record, self._record))
        self._record = record
        if not record.begun:
            self._seen = [self._begin(lane) for lane in lanes]
        elif not is_there:
            saw = [jax.tree.map(itemgetter(lane), observations) for lane in lanes]
            self._seen = [self._replay(lane, saw[lane]) for lane in lanes]
        return _stacked(self._seen), record.steps == 0

    def step(self, commands: np.ndarray) -> tuple[Timestep, Timestep]:
        """What each simulator's step gave, and the same with a new start where an episode ended."""
        if not np.isfinite(commands).all():
            seen = jax.tree.leaves([each.observation for each in self._seen])
            check_faults(not all(np.isfinite(each).all() for each in seen))
            raise Diverged("an action")
        after = [self._step(lane, command) for lane, command in enumerate(commands)]
        self._seen = [
            self._begin(lane) if each.terminated or each.truncated else each
            for lane, each in enumerate(after)
        ]
        stacked = _stacked(after)
        has_ends = stacked.terminated.any() or stacked.truncated.any()
        return stacked, _stacked(self._seen) if has_ends else stacked

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin(self, lane: int) -> Timestep:
        record = self._record
        record.seeds[lane] = seed_for(self._seed, "train episode", int(record.begun))
        record.begun[...] += 1
        record.actions[lane, : record.steps[lane]] = 0
        return self._reset(lane)

    def _reset(self, lane: int) -> Timestep:
        self._record.steps[lane] = 0
        with self._blame(lane):
            observation, info = self._envs[lane].reset(seed=int(self._record.seeds[lane]))
            return self._timestep(observation, 0.0, False, False, info)

    def _step(self, lane: int, command: np.ndarray) -> Timestep:
        env, record = self._envs[lane], self._record
        if record.steps[lane] == record.actions.shape[1]:
            raise RunError(f"an episode is {ENDLESS} steps long; set env.max_episode_steps")
        record.actions[lane, record.steps[lane]] = command
        record.steps[lane] += 1
        command = np.array(command, env.action_space.dtype)
        with self._blame(lane):
            observation, reward, terminated, truncated, info = env.step(
                command[()] if self._spaces.discrete else command  # An index must be hashable.
            )
            truncated = truncated or record.steps[lane] == self._limit
            return self._timestep(observation, reward, terminated, truncated, info)

    def _replay(self, lane: int, saw: Observation) -> Timestep:
        steps, actions = self._record.steps[lane], self._record.actions[lane]
        seen = self._reset(lane)
        while self._record.steps[lane] < steps and not (seen.terminated or seen.truncated):
            seen = self._step(lane, actions[self._record.steps[lane]])
        is_same = jax.tree.all(jax.tree.map(np.array_equal, seen.observation, saw))
        if is_same and not (seen.terminated or seen.truncated):
            return seen
        _log.warning(
            "env: an open episode did not repeat from its seed and its actions, so another begins "
            "in its place, and this resume is not exact"
        )
        actions[:] = 0
        return self._begin(lane)

    def _timestep(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]
    ) -> Timestep:
        spaces, success = self._spaces, InfoReader().add(Reading(), info).success
        mask = allowed_actions(info, spaces)
        return Timestep(
            spaces.joined(spaces.flatten(observation), spaces.pixels(observation)),
            np.ones(spaces.action_size, bool) if spaces.masked and mask is None else mask,
            np.float32(np.asarray(reward, float).item()),
            bool(terminated),
            bool(truncated),
            np.float32(np.nan if success is None else success),
            {},
        )

    def _blame(self, lane: int) -> Any:
        seed = self._record.seeds[lane]
        return blame(f"the environment failed in the episode with seed {seed}", RunError)


def _stacked(timesteps: list[Timestep]) -> Timestep:
    return jax.tree.map(lambda *values: np.array(values), *timesteps)
