"""Batch normalisation (Ioffe and Szegedy 2015, arXiv:1502.03167)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from holdover.core.ranges import FRACTION, NON_NEGATIVE


class BatchNorm(nn.Module):
    """Normalises the last axis: by the batch's statistics in training, else by their running means.

    The running `mean` and `var` are in `batch_stats`, in float32 whatever the input's type. The
    output has the input's type.

    Args:
        momentum: The weight of the old value in an update, as in Flax. PyTorch's momentum is one
            minus this. The running variance divides by n - 1, as in PyTorch, and the batch's own
            by n.
        epsilon: Added to the variance, under the root.
        std_epsilon: Added to the root. pjreddie's Darknet has 1e-6 here, and no `epsilon`.
        scale_init: Initialises the scale. Zeros make a residual branch start as the identity.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5
    std_epsilon: float = 0.0
    scale_init: nn.initializers.Initializer = nn.initializers.ones

    def __post_init__(self) -> None:
        FRACTION.check("BatchNorm: ", momentum=self.momentum)
        NON_NEGATIVE.check("BatchNorm: ", epsilon=self.epsilon, std_epsilon=self.std_epsilon)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Float[Array, "*batch channels"], train: bool) -> Array:
        """Normalises `x`, and then scales and shifts it.

        Args:
            x: The input, with its channels last.
            train: Whether to use the batch's statistics and update the running ones, for which
                `batch_stats` must be mutable.
        """
        shape = x.shape[-1:]
        scale = self.param("scale", self.scale_init, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        # Only statistics need rows. Without the reshape, ONNX runtimes fuse this layer into a Conv.
        rows = (x.reshape(-1, *shape) if train else x).astype(jnp.float32)
        batch_mean = _mean(rows) if train else mean.value
        rows -= lax.broadcast_to_rank(batch_mean, rows.ndim)
        # The values are centred first, because E[x²] - E[x]² can cancel to noise or go negative.
        batch_var = jnp.square(rows).mean(axis=0) if train else var.value
        if train and not self.is_initializing():
            unbiased = batch_var * (len(rows) / max(len(rows) - 1, 1))
            mean.value = self.momentum * mean.value + (1 - self.momentum) * batch_mean
            var.value = self.momentum * var.value + (1 - self.momentum) * unbiased
        gain = lax.rsqrt(batch_var + self.epsilon)
        if self.std_epsilon:
            gain = 1 / (_root(batch_var + self.epsilon) + self.std_epsilon)
        factor, shift = (lax.broadcast_to_rank(v, rows.ndim) for v in (scale * gain, bias))
        return (rows * factor + shift).reshape(x.shape).astype(x.dtype)


def _root(x: Array) -> Array:
    """A square root whose gradient is finite at 0, as a recurrent layer's zero state needs."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def _mean(rows: Float[Array, "rows channels"]) -> Float[Array, "channels"]:
    """Takes two passes, because a float32 sum of values with a large offset is imprecise."""
    rough = lax.stop_gradient(rows.mean(axis=0))
    return rough + (rows - rough[None]).mean(axis=0)
