"""What the image classifiers have in common, and the normaliser that wraps any of them."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from holdover.core.modules import call
from holdover.errors import UserError
from holdover.layers import Normalizer, dense

Images = Float[Array, "batch height width channels"]
Features = Float[Array, "batch features"]

# Flax's `xavier_normal` is a truncated Gaussian; this one is not.
gaussian_xavier = nn.initializers.variance_scaling(1.0, "fan_avg", "normal")
small_normal = nn.initializers.truncated_normal(0.02)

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

    head_init = staticmethod(gaussian_xavier)

    def setup(self) -> None:
        self.head = nn.Dense(self.num_classes, kernel_init=self.head_init)

    def __call__(self, images: Images, train: bool = False) -> Float[Array, "batch classes"]:
        return self.head(self.features(images, train))

    def features(self, images: Images, train: bool = False) -> Features:
        """The input of the head."""
        raise NotImplementedError

    @property
    def parts(self) -> tuple[str, ...]:
        """The backbone's groups of layers from the image up, which can be frozen or slowed."""
        return ()

    @nn.nowrap
    def part_of(self, layer: str) -> str:
        """The part that holds a top-level layer. One outside the backbone is its own part."""
        return layer

    @nn.nowrap
    def allowed_side(self, side: int) -> int:
        """The nearest height or width, in pixels, that the network takes."""
        return side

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


class Mlp(nn.Module):
    """The MLP of a ConvNeXt's or a ViT's block: four times as wide, with the exact GELU."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        hidden = dense(4 * width, self.dtype, kernel_init=small_normal, name="fc1")(x)
        # This is `jax.nn.gelu(approximate=False)`, which takes the far slower erfc.
        hidden = hidden * (1 + jax.lax.erf(hidden / math.sqrt(2))) / 2
        return dense(width, self.dtype, kernel_init=small_normal, name="fc2")(hidden)


def layer_norm(name: str, epsilon: float = 1e-6) -> nn.LayerNorm:
    """It centres the values first, because E[x²] - E[x]² is imprecise beside large ones."""
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def residual(x: Array, branch: Array) -> Array:
    """The barrier keeps XLA from adding up every earlier branch again wherever the sum is read."""
    return jax.lax.optimization_barrier(x + branch)


def scaled(module: nn.Module, name: str, x: Array, first: float) -> Array:
    """`x` times a parameter of `module` for each channel (Touvron et al. 2021)."""
    gamma = module.param(name, nn.initializers.constant(first), x.shape[-1:], jnp.float32)
    return x * jax.lax.broadcast_to_rank(gamma, x.ndim)


class Normalized(nn.Module):
    """Takes pixels from 0 to 1. Its variables are the network's own, and `normalizer`.

    Args:
        network: Gets the images with their channels standardised.
    """

    network: nn.Module

    def setup(self) -> None:
        nn.share_scope(self, self.network)
        self.normalizer = Normalizer(min_std=MIN_STD)

    def __call__(self, images: Images, train: bool = False) -> Array:
        return call(self.network, self.normalizer(images), train=train)

    def features(self, images: Images) -> Features:
        """What the network's own `features` method gives, or else the input of its last Dense.

        Args:
            images: [batch, height, width, channels], from 0 to 1.
        """
        if inspect.ismethod(own := getattr(self.network, "features", None)):
            return call(own, self.normalizer(images), train=False)
        return self.with_features(images)[1]

    def with_features(self, images: Images, train: bool = False) -> tuple[Array, Features]:
        """The output and the features, from one pass.

        Args:
            images: [batch, height, width, channels], from 0 to 1.
            train: Whether the pass is in training mode.
        """
        returned, inputs = [], []

        def note(layer: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            result = layer(*args, **kwargs)
            if context.module is self.network and context.method_name == "features":
                returned.append(result)
            elif isinstance(context.module, nn.Dense) and context.method_name == "__call__":
                inputs.append(args[0])
            return result

        with nn.intercept_methods(note):
            outputs = self(images, train)
        if returned or not inspect.ismethod(getattr(self.network, "features", None)):
            if not (returned or inputs):
                raise UserError("model: it has no Dense layer; give it a method `features(images)`")
            return outputs, (returned or inputs)[-1]
        return outputs, self.features(images)  # Its own call does not go through that method.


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
