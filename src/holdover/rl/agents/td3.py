"""TD3: Fujimoto et al. 2018, "Addressing function approximation error in actor-critic methods"."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from holdover.rl import DDPG, Networks


@dataclass(frozen=True, kw_only=True)
class TD3(DDPG):
    """DDPG with two critics, a delayed actor and a smoothed target policy.

    Args:
        target_noise: The deviation of the noise on the target actor's action.
        target_noise_clip: The largest size of that noise.
    """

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
