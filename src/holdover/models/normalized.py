"""Wraps any image classifier with the input normaliser that it was trained with."""

import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from holdover.core.modules import call
from holdover.errors import UserError
from holdover.layers import Normalizer
from holdover.models.classifier import Features, Images

MIN_STD = 1e-4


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
