"""Layers that normalise by running statistics, which they keep as buffers.

Batch normalisation is by Ioffe and Szegedy (2015, arXiv:1502.03167), and batch renormalisation by
Ioffe (2017, arXiv:1702.03275).
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from holdover.core.ranges import AT_LEAST_ONE, FRACTION, NON_NEGATIVE, POSITIVE, Range

LONGEST_WARMUP = 2**24  # The counter is a float32 buffer, in which 2**24 + 1 rounds down.
_WARMUP = Range(f"from 0 to {LONGEST_WARMUP}", lambda x: 0 <= x <= LONGEST_WARMUP)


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
        # The values are centred first, because with a large offset a float32 sum is imprecise and
        # E[x²] - E[x]² cancels to noise. The gradient passes through what is left of their mean.
        centre = lax.stop_gradient(rows.mean(axis=0)) if train else mean.value
        rows -= lax.broadcast_to_rank(centre, rows.ndim)
        left, batch_var = _moments(rows) if train else (0.0, var.value)
        if train and not self.is_initializing():
            unbiased = batch_var * (len(rows) / max(len(rows) - 1, 1))
            mean.value = self.momentum * mean.value + (1 - self.momentum) * (centre + left)
            var.value = self.momentum * var.value + (1 - self.momentum) * unbiased
        gain = lax.rsqrt(batch_var + self.epsilon)
        if self.std_epsilon:
            gain = 1 / (_root(batch_var + self.epsilon) + self.std_epsilon)
        terms = scale * gain, bias - left * scale * gain if train else bias
        factor, shift = (lax.broadcast_to_rank(term, rows.ndim) for term in terms)
        return (rows * factor + shift).reshape(x.shape).astype(x.dtype)


def _root(x: Array) -> Array:
    """A square root whose gradient is finite at 0, as a recurrent layer's zero state needs."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def _moments(rows: Float[Array, "rows channels"]) -> tuple[Array, Array]:
    """The mean and the variance of rows that are nearly centred."""
    mean = rows.mean(axis=0)
    return mean, jnp.maximum(jnp.square(rows).mean(axis=0) - jnp.square(mean), 0)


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


class Normalizer(nn.Module):
    """Standardises the last axis with the buffers `mean`, `var` (over n) and `count`.

    Calling it never changes them. Show it data with
    `apply(variables, x, method="update", mutable="batch_stats")`.

    Args:
        min_std: The smallest standard deviation to divide by.
        clip: If given, the output is clipped to this many standard deviations.
    """

    min_std: float = 0.01
    clip: float | None = None

    def __post_init__(self) -> None:
        NON_NEGATIVE.check("Normalizer: ", min_std=self.min_std)
        if self.clip not in (None, jnp.inf):
            POSITIVE.check("Normalizer: ", clip=self.clip)
        super().__post_init__()

    def __call__(self, x: Float[Array, "*batch features"]) -> Float[Array, "*batch features"]:
        """Subtracts the mean, and divides by the standard deviation.

        Args:
            x: The input, with its features last.
        """
        mean, var, _ = self._statistics(x.shape[-1])
        std = jnp.maximum(jnp.sqrt(var.value), self.min_std)
        y = (x - jnp.broadcast_to(mean.value, x.shape)) / jnp.broadcast_to(std, x.shape)
        return y if self.clip is None else jnp.clip(y, -self.clip, self.clip)

    def update(
        self, x: Float[Array, "*batch features"], weights: Float[Array, " *batch"] | None = None
    ) -> None:
        """Merges a batch into the statistics, by Chan's formula.

        Args:
            x: The batch, with its features last.
            weights: A weight for each row, which is 1 by default. Rows of weight 0 do not count.
        """
        mean, var, count = self._statistics(x.shape[-1])
        x = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
        w = jnp.ones((len(x), 1)) if weights is None else weights.reshape(-1, 1).astype(x.dtype)
        added = w.sum()
        batch_mean = (w * x).sum(0) / jnp.maximum(added, 1e-12)
        batch_var = (w * (x - batch_mean[None]) ** 2).sum(0) / jnp.maximum(added, 1e-12)
        step = added / jnp.maximum(count.value + added, 1e-12)
        shift = batch_mean - mean.value
        mean.value = mean.value + step * shift
        var.value = (1 - step) * (var.value + step * shift**2) + step * batch_var
        count.value = count.value + added

    @nn.compact
    def _statistics(self, features: int) -> tuple[nn.Variable, nn.Variable, nn.Variable]:
        return (
            self.variable("batch_stats", "mean", jnp.zeros, features, jnp.float32),
            self.variable("batch_stats", "var", jnp.ones, features, jnp.float32),
            self.variable("batch_stats", "count", jnp.zeros, (), jnp.float32),
        )
