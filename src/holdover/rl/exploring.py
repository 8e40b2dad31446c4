"""The policy that collects: the algorithm's `act`, with noise and random actions on top."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from holdover.core.task import Variables
from holdover.rl import host
from holdover.rl.driver import Driver
from holdover.rl.envs.environments import Policy
from holdover.rl.envs.spaces import Spaces

Snapshot = Callable[[Variables], host.Act]


@dataclass(frozen=True)
class Exploration:
    """What is added to any algorithm's action. `Learner` documents the three settings."""

    action_noise: float = 0.0
    random_actions: float = 0.0
    random_hold: float = 1.0


def snapshots_of(driver: Driver, variables: Variables) -> Snapshot:
    """A function that binds `act` to a copy of the variables, since the learner donates its own."""
    if program := host.translate(driver.act, variables, driver.spaces.observation_size):
        return program.bind
    act = jax.jit(lambda copy, x, seed: driver.act(copy, x, jax.random.key(seed)))

    def bind(variables: Variables) -> host.Act:
        copy = jax.tree.map(jnp.copy, variables)
        return lambda x, rng: np.asarray(act(copy, x, rng.integers(2**32, dtype=np.uint32)), float)

    return bind


@dataclass(frozen=True)
class Explorer:
    act: host.Act
    exploration: Exploration
    spaces: Spaces

    def policy(self, rng: np.random.Generator, random_steps: float, boost: float = 0.0) -> Policy:
        """The policy for one episode, whose first `random_steps` take random actions.

        `boost` moves the chance of a later random action that part of the way towards 1.
        """
        settings = self.exploration
        chance = settings.random_actions + boost * (1 - settings.random_actions)
        held: Any = None

        def act(observation: np.ndarray, step: int) -> tuple[Any, Any]:
            nonlocal held
            if held is None or rng.random() * settings.random_hold < 1:
                held = rng.random() < chance, self._uniform(rng)
            at_random, action = held
            if not (at_random or step < random_steps):
                action = self._noisy(self.act(observation, rng), rng)
            return self._with_command(action)

        return act

    def _uniform(self, rng: np.random.Generator) -> Any:
        size = self.spaces.action_size
        return rng.integers(size) if self.spaces.discrete else rng.uniform(-1, 1, size)

    def _noisy(self, action: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.spaces.discrete:
            return action
        return action + rng.normal(0, self.exploration.action_noise, len(action))

    def _with_command(self, action: Any) -> tuple[Any, Any]:
        """The action as the replay stores it, and as the environment takes it."""
        low, high, middle, reach = self._bounds
        if self.spaces.discrete:
            return np.int32(action), low[0] + action
        action = action.clip(-1, 1).astype(np.float32)
        return action, np.clip(middle + action * reach, low, high).reshape(self.spaces.action_shape)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, ...]:
        low, high = np.array([self.spaces.action_low, self.spaces.action_high])
        return low, high, (low + high) / 2, (high - low) / 2
