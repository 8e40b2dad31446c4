"""DDPG: Lillicrap et al. 2016, "Continuous control with deep reinforcement learning"."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from holdover.rl import Batch, Learner, Loss, Networks


def deterministic_policy_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """-Q1(s, mu(s)), the deterministic policy gradient of Silver et al. 2014."""
    action, _ = nets.act(batch.observation, key)
    value = nets.q(batch.observation, action, count=1)[0]
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {}


@dataclass(frozen=True, kw_only=True)
class DDPG(Learner):
    """A deterministic actor that climbs its critic. Its arguments are those of `Learner`."""

    actor_loss: Loss = deterministic_policy_loss

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        """Q'(s', mu'(s')). Of several critics, the lowest counts."""
        return target.q(observation, action).min(0)
