"""What the image classifiers have in common, and the normaliser that wraps any of them."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from holdover.core.modules import call
from holdover.errors import UserError
from holdover.layers import Normalizer

Images = Float[Array, "batch height width channels"]
Features = Float[Array, "batch features"]

# Flax's `xavier_normal` is a truncated Gaussian; this one is not.
gaussian_xavier = nn.initializers.variance_scaling(1.0, "fan_avg", "normal")

MIN_STD = 1e-4


class Classifier(nn.Module):
    """A backbone, `features`, under one dense layer, `head`.

    Args:
        num_classes: The number of logits.
        dtype: The type that the backbone computes in. Parameters, statistics, features and logits
            are float32.
    """

    num_classes: int
    dtype: DTypeLike = jnp.float32

    def setup(self) -> None:
        self.head = nn.Dense(self.num_classes, kernel_init=gaussian_xavier)

    def __call__(self, images: Images, train: bool = False) -> Float[Array, "batch classes"]:
        return self.head(self.features(images, train))

    def features(self, images: Images, train: bool = False) -> Features:
        """The input of the head."""
        raise NotImplementedError

    def _checked(self, images: Images, smallest: int) -> Images:
        """The images in the compute type, if they have at least `smallest` pixels a side."""
        name = type(self).__name__
        if images.ndim != 4:
            raise UserError(
                f"{name} takes images of shape (batch, height, width, channels), not {images.shape}"
            )
        height, width = images.shape[1:3]
        if min(height, width) < smallest:
            raise UserError(
                f"data.size: {name} needs images of at least {smallest}x{smallest} pixels, "
                f"and these are {height}x{width}; set data.size={smallest} or more"
            )
        return jnp.asarray(images, self.dtype)


class Normalized(nn.Module):
    """Takes pixels from 0 to 1. Its variables are the network's own, and `normalizer`."""

    network: nn.Module

    def setup(self) -> None:
        nn.share_scope(self, self.network)
        self.normalizer = Normalizer(min_std=MIN_STD)

    def __call__(self, images: Images, train: bool = False) -> Array:
        return call(self.network, self.normalizer(images), train=train)

    def features(self, images: Images) -> Features:
        """What the network's own `features` method gives, or else the input of its last Dense."""
        if inspect.ismethod(own := getattr(self.network, "features", None)):
            return call(own, self.normalizer(images), train=False)
        inputs = []

        def note(layer: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            if isinstance(context.module, nn.Dense) and context.method_name == "__call__":
                inputs.append(args[0])
            return layer(*args, **kwargs)

        with nn.intercept_methods(note):
            self(images)
        if not inputs:
            raise UserError("model: it has no Dense layer; give it a method `features(images)`")
        return inputs[-1]


class Rescaled(Normalized):
    """For regression. The network works in standard deviations, and this gives the targets' units.

    The `mean` and `std` that convert between them are buffers under `targets`.
    """

    def setup(self) -> None:
        super().setup()
        self.targets = _TargetScale()

    def __call__(self, images: Images, train: bool = False) -> Array:
        return self.targets(super().__call__(images, train))


class _TargetScale(nn.Module):
    @nn.compact
    def __call__(self, standardised: Array) -> Array:
        mean = self.variable("batch_stats", "mean", jnp.zeros, standardised.shape[-1], jnp.float32)
        std = self.variable("batch_stats", "std", jnp.ones, standardised.shape[-1], jnp.float32)
        return mean.value[None] + std.value[None] * standardised
