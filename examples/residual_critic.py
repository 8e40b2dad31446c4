"""A residual critic: `holdover train --config-dir examples experiment=residual_critic`."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class ResidualCritic(nn.Module):
    outputs: int  # The agent sets it.
    width: int = 128
    blocks: int = 2

    @nn.compact
    def __call__(self, observation: Array, action: Array) -> Array:
        x = nn.Dense(self.width)(jnp.concatenate([observation, action], axis=-1))
        for _ in range(self.blocks):
            x += nn.Dense(self.width)(nn.relu(nn.Dense(self.width)(nn.LayerNorm()(x))))
        return nn.Dense(self.outputs)(nn.LayerNorm()(x))
