"""The policy that collects: the algorithm's `act`, with noise and random actions on top."""

from collections.abc import Callable
from dataclasses import dataclass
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
    """A function that binds `act` to a copy of the variables, so that the learner may go on."""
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

    def policy(self, rng: np.random.Generator, random_steps: float) -> Policy:
        """The policy for one episode, whose first `random_steps` take random actions."""
        settings, size = self.exploration, self.spaces.action_size
        low, high = np.array([self.spaces.action_low, self.spaces.action_high])
        middle, reach = (low + high) / 2, (high - low) / 2
        held: Any = None

        def act(observation: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
            nonlocal held
            if held is None or rng.random() * settings.random_hold < 1:
                held = rng.random() < settings.random_actions, rng.uniform(-1, 1, size)
            at_random, action = held
            if not (at_random or step < random_steps):
                action = self.act(observation, rng) + rng.normal(0, settings.action_noise, size)
            action = action.clip(-1, 1).astype(np.float32)
            command = np.clip(middle + action * reach, low, high)
            return action, command.reshape(self.spaces.action_shape)

        return act
