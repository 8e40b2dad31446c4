"""Batch renormalisation (Ioffe 2017, arXiv:1702.03275)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from holdover.core.ranges import AT_LEAST_ONE, FRACTION, NON_NEGATIVE, POSITIVE, Range

LONGEST_WARMUP = 2**24  # The counter is a float32 buffer, in which 2**24 + 1 rounds down.
_WARMUP = Range(f"from 0 to {LONGEST_WARMUP}", lambda x: 0 <= x <= LONGEST_WARMUP)


class BatchRenorm(nn.Module):
    """Batch normalisation whose output in training is corrected towards the running statistics.

    So training and inference agree even where batches differ from one another, as an agent's do.
    The buffers are `mean`, `var` (over n) and `steps`, which counts the updates of the warm-up.

    Args:
        momentum: The weight of the old value in an update.
        epsilon: Added to the variance, under the root.
        warmup: For how many updates it is plain batch normalisation, while the buffers settle.
        max_ratio: The largest factor by which the correction scales, up or down.
        max_shift: The most by which it shifts, in running standard deviations.
    """

    momentum: float = 0.99
    epsilon: float = 1e-3
    warmup: int = 100_000
    max_ratio: float = 3.0
    max_shift: float = 5.0

    def __post_init__(self) -> None:
        FRACTION.check("BatchRenorm: ", momentum=self.momentum)
        POSITIVE.check("BatchRenorm: ", epsilon=self.epsilon)
        _WARMUP.check("BatchRenorm: ", warmup=self.warmup)
        AT_LEAST_ONE.check("BatchRenorm: ", max_ratio=self.max_ratio)
        NON_NEGATIVE.check("BatchRenorm: ", max_shift=self.max_shift)
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Float[Array, "*batch features"], train: bool) -> Array:
        """Normalises `x`, and then scales and shifts it.

        Args:
            x: The input, with its features last.
            train: Whether to use the batch's statistics and update the running ones, for which
                `batch_stats` must be mutable.
        """
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        steps = self.variable("batch_stats", "steps", jnp.zeros, (), jnp.float32)
        rows, gain = x.reshape(-1, *shape).astype(jnp.float32), lax.rsqrt(var.value + self.epsilon)
        if not train or self.is_initializing():
            y = (rows - mean.value[None]) * (gain * scale)[None] + bias[None]
            return y.reshape(x.shape).astype(x.dtype)

        batch_mean = rows.mean(0)
        centred = rows - batch_mean[None]
        batch_var = jnp.square(centred).mean(0)
        batch_gain = lax.rsqrt(batch_var + self.epsilon)
        ratio = jnp.clip(gain / batch_gain, 1 / self.max_ratio, self.max_ratio)
        shift = jnp.clip((batch_mean - mean.value) * gain, -self.max_shift, self.max_shift)
        is_warm = steps.value >= self.warmup
        ratio = lax.stop_gradient(jnp.where(is_warm, ratio, 1.0))
        shift = lax.stop_gradient(jnp.where(is_warm, shift, 0.0))
        mean.value = self.momentum * mean.value + (1 - self.momentum) * batch_mean
        var.value = self.momentum * var.value + (1 - self.momentum) * batch_var
        steps.value = jnp.minimum(steps.value + 1, self.warmup)
        y = centred * (batch_gain * ratio * scale)[None] + (shift * scale + bias)[None]
        return y.reshape(x.shape).astype(x.dtype)
