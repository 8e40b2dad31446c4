"""SAC: Haarnoja et al. 2018, "Soft actor-critic algorithms and applications", with alpha fixed."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from holdover.rl import Batch, Learner, Loss, Networks


def soft_policy_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """alpha * log pi(a|s) - min Q(s, a)."""
    action, log_prob = nets.act(batch.observation, key)
    value = nets.q(batch.observation, action).min(0) - nets.alpha * log_prob
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {"entropy": -log_prob}


@dataclass(frozen=True, kw_only=True)
class SAC(Learner):
    """A stochastic actor that is rewarded for its entropy too.

    Args:
        alpha: The weight of the entropy, or its first value where it is learned.
    """

    actor_loss: Loss = soft_policy_loss
    critics: int = 2
    stochastic: bool = True
    action_noise: float = 0.0
    alpha: float = 0.2

    def entropy_weight(self, params: Mapping) -> Array | float:
        return self.alpha

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        """min Q'(s', a') - alpha * log pi(a'|s'), for an action a' of the live actor."""
        return target.q(observation, action).min(0) - target.alpha * log_prob
