"""DDPG: Lillicrap et al. 2016, "Continuous control with deep reinforcement learning"."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from holdover.rl import Batch, Learner, Loss, Networks


def squared_td_error(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """(Q(s, a) - y)^2, summed over the critics, where y = r + gamma * `next_value`."""
    q, target = nets.td
    return jnp.square(q - target[None]).sum(0), {}


def deterministic_policy_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """-Q1(s, mu(s)), the deterministic policy gradient of Silver et al. 2014."""
    action, _ = nets.pi
    value = nets.q(batch.observation, action, count=1)[0]
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {}


@dataclass(frozen=True, kw_only=True)
class DDPG(Learner):
    """A deterministic actor that climbs its critic. Its arguments are those of `Learner`."""

    critic_loss: Loss = squared_td_error
    actor_loss: Loss = deterministic_policy_loss

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        """Q'(s', mu'(s')). Of several critics, the lowest counts."""
        return target.q(observation, action).min(0)
