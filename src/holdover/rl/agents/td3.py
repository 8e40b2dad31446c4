"""TD3: Fujimoto et al. 2018, "Addressing function approximation error in actor-critic methods"."""

from dataclasses import dataclass

import jax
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
class TD3(Learner):
    """DDPG with two critics, a delayed actor and a smoothed target policy.

    Args:
        target_noise: The deviation of the noise on the target actor's action.
        target_noise_clip: The largest size of that noise.
    """

    critic_loss: Loss = squared_td_error
    actor_loss: Loss = deterministic_policy_loss
    critics: int = 2
    policy_delay: int = 2
    target_noise: float = 0.2
    target_noise_clip: float = 0.5

    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Array:
        """min Q'(s', mu'(s') + clipped noise)."""
        if self.target_noise:
            noise = self.target_noise * jax.random.normal(key, action.shape)
            noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
            action = jnp.clip(action + noise, -1, 1)
        return target.q(observation, action).min(0)
