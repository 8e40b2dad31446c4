"""Batch normalisation (Ioffe and Szegedy 2015, arXiv:1502.03167)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float


class BatchNorm(nn.Module):
    """Normalises the last axis: by the batch's statistics in training, else by their running means.

    The running `mean` and `var` are in `batch_stats`, in float32 whatever the input's type. The
    output has the input's type.

    Attributes:
        momentum: The share of the old value that an update keeps, as in Flax. PyTorch's momentum
            is one minus this. The running variance divides by n - 1 as in PyTorch; the batch itself
            is normalised with n.
        epsilon: Added to the variance, under the root.
        std_epsilon: Added to the root. pjreddie's Darknet has 1e-6 here, and no `epsilon`.
        scale_init: Zeros make a residual branch start as the identity.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5
    std_epsilon: float = 0.0
    scale_init: nn.initializers.Initializer = nn.initializers.ones

    @nn.compact
    def __call__(self, x: Float[Array, "*batch channels"], train: bool) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", self.scale_init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        rows = x.reshape(-1, *shape).astype(jnp.float32)
        centre = _mean(rows) if train else mean.value
        rows -= centre[None]
        # Squares of the centred values: E[x²] - E[x]² cancels to noise, or to less than zero.
        spread = jnp.square(rows).mean(axis=0) if train else var.value
        if train and not self.is_initializing():
            unbiased = spread * (len(rows) / max(len(rows) - 1, 1))
            mean.value = self.momentum * mean.value + (1 - self.momentum) * centre
            var.value = self.momentum * var.value + (1 - self.momentum) * unbiased
        gain = lax.rsqrt(spread + self.epsilon)
        if self.std_epsilon:
            gain = 1 / (_root(spread + self.epsilon) + self.std_epsilon)
        rows = rows * (scale * gain)[None] + bias[None]
        return rows.reshape(x.shape).astype(x.dtype)


def _root(x: Array) -> Array:
    """With a gradient of 0 at 0, which the variance of a recurrent layer's first state is."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def _mean(rows: Float[Array, "rows channels"]) -> Float[Array, "channels"]:
    """In two passes: a float32 sum of values with a large offset is only roughly right."""
    rough = lax.stop_gradient(rows.mean(axis=0))
    return rough + (rows - rough[None]).mean(axis=0)
