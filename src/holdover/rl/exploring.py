"""The policy that collects: the actor in NumPy, with noise and random actions on top.

A simulator asks for one action at a time. Between two of its steps a compiled call takes several
times as long as this, and with overlap it would queue behind the learner.
"""

from typing import Any

import jax
import numpy as np

from holdover.core.task import Variables
from holdover.rl.agents import Agent
from holdover.rl.environments import Policy
from holdover.rl.networks import CLIP, LOG_STD_RANGE, MIN_STD, NORM_EPSILON, ActorCritic


class Explorer:
    """Holds a copy of the actor, so the learner may go on with the original."""

    def __init__(self, agent: Agent, model: ActorCritic, variables: Variables) -> None:
        self._agent, self._model = agent, model
        self._layers = jax.tree.map(np.array, variables["params"]["actor"])
        if model.normalize:
            statistics = variables["batch_stats"]["normalizer"]
            self._mean = np.array(statistics["mean"])
            self._std = np.maximum(np.sqrt(np.asarray(statistics["var"])), MIN_STD)
        self._low, self._high = np.array([model.spaces.action_low, model.spaces.action_high])

    def policy(self, rng: np.random.Generator, random_steps: float) -> Policy:
        """For one episode, whose first `random_steps` are all at random."""
        agent, size = self._agent, len(self._low)
        middle, reach = (self._low + self._high) / 2, (self._high - self._low) / 2
        held: Any = None

        def act(observation: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
            nonlocal held
            if held is None or rng.random() * agent.random_hold < 1:
                held = rng.random() < agent.random_actions, rng.uniform(-1, 1, size)
            at_random, action = held
            if not (at_random or step < random_steps):
                action = self._draw(observation, rng) + rng.normal(0, agent.action_noise, size)
            action = action.clip(-1, 1).astype(np.float32)
            command = np.clip(middle + action * reach, self._low, self._high)
            return action, command.reshape(self._model.spaces.action_shape)

        return act

    def _draw(self, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        outputs = self._actor(self._inputs(observation))
        if not self._model.stochastic:
            return np.tanh(outputs)
        mean, log_std = outputs.reshape(2, -1)
        return np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * rng.normal(size=len(mean)))

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        return ((x - self._mean) / self._std).clip(-CLIP, CLIP) if self._model.normalize else x

    def _actor(self, x: np.ndarray) -> np.ndarray:
        for index in range(len(self._model.hidden)):
            x = _dense(x, **self._layers[f"hidden{index}"])
            if self._model.layer_norm:
                x = _layer_norm(x, **self._layers[f"norm{index}"])
            x = np.maximum(x, 0)
        return _dense(x, **self._layers["output"])


def _dense(x: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return np.einsum("i,io->o", x, kernel) + bias  # `@` would wake the threads of BLAS


def _layer_norm(x: np.ndarray, scale: np.ndarray, bias: np.ndarray) -> np.ndarray:
    x = x - x.sum() / len(x)
    return x / np.sqrt((x * x).sum() / len(x) + NORM_EPSILON) * scale + bias
