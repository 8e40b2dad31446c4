"""Input normalisation by the statistics of all data seen so far."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from holdover.core.ranges import NON_NEGATIVE, POSITIVE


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
