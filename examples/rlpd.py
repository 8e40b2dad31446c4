"""RLPD (Ball et al. 2023): SAC that learns online, with half of each batch from recorded data.

holdover train --config-dir examples experiment=rlpd env.id=Pendulum-v1 replay.preload=RUN
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from holdover import rl


def half_recorded(steps: rl.HeldSteps, count: int, key: Array) -> Array:
    """The recorded steps come first in the replay, and the agent's own after them."""
    is_recorded = jnp.arange(count) < count // 2
    low = jnp.where(is_recorded, 0, steps.recorded)
    high = jnp.where(is_recorded & (steps.recorded > 0), steps.recorded, steps.size)
    return jax.random.randint(key, (count,), low, high)


def mean_policy_loss(nets: rl.Networks, batch: rl.Batch, key: Array) -> tuple[Array, dict]:
    action, log_prob = nets.pi
    value = nets.q(batch.observation, action).mean(0)
    return nets.alpha * log_prob - value, {"entropy": -log_prob}


@dataclass(frozen=True, kw_only=True)
class RLPD(rl.SACAuto):
    """Many critics, of which a few are drawn for each target, and the lowest counts."""

    actor_loss: rl.Loss = mean_policy_loss
    critics_in_target: int = 2

    def next_value(
        self, target: rl.Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        drawn = jax.random.choice(key, self.critics, (self.critics_in_target,), replace=False)
        return target.q(observation, action)[drawn].min(0) - target.alpha * log_prob
