"""A user's own network, which serves as an actor and as a critic."""

import flax.linen as nn
import jax.numpy as jnp


class Normed(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, *inputs, train):
        passes = self.variable("batch_stats", "passes", jnp.zeros, ())
        if train:
            passes.value += 1
        x = nn.BatchNorm(not train, momentum=0.8, name="bn")(jnp.concatenate(inputs, axis=1))
        return nn.Dense(self.outputs)(nn.Dropout(0.1, deterministic=not train)(nn.Dense(8)(x)))
