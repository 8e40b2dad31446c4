"""What Darknet calls a convolutional or a connected layer, and its activations."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from holdover.errors import UserError, suggest
from holdover.layers.conv import Conv

Norm = Callable[[], nn.Module]  # makes a batch norm, such as `BatchNorm` itself


def _bent(x: Array, low: float, high: float, slope: float, outer_slope: float) -> Array:
    """A line through 0 that turns flatter outside [low, high]."""
    inside = jnp.clip(x, low, high)
    return slope * inside + outer_slope * (x - inside)


def _stair(x: Array) -> Array:
    pairs, rest = jnp.floor(x / 2), x - 2 * jnp.floor(x / 2)
    return pairs + jax.nn.relu(rest - 1)


# Darknet's own, and mish and swish from AlexeyAB's fork.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "logistic": jax.nn.sigmoid,
    "loggy": lambda x: jnp.tanh(x / 2),
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky": lambda x: jax.nn.leaky_relu(x, 0.1),
    "relie": lambda x: jax.nn.leaky_relu(x, 0.01),
    "ramp": lambda x: jax.nn.relu(x) + 0.1 * x,
    "elu": jax.nn.elu,
    "selu": lambda x: 1.0507 * jax.nn.elu(x, 1.6732),
    "hardtan": jax.nn.hard_tanh,
    "lhtan": lambda x: _bent(x, 0, 1, 1, 0.001),
    "plse": lambda x: _bent(x, -4, 4, 0.125, 0.01) + 0.5,
    "stair": _stair,
    "mish": jax.nn.mish,
    "swish": jax.nn.silu,
}


def activate(x: Array, name: str) -> Array:
    """Applies one of Darknet's activations to each element.

    Args:
        x: An array of any shape.
        name: The activation's name in a Darknet cfg, such as `leaky` or `mish`.
    """
    if name not in ACTIVATIONS:
        raise UserError(f"there is no activation {name}; {suggest(name, ACTIVATIONS)}")
    return ACTIVATIONS[name](x)


class Unit(nn.Module):
    """A linear map, then a bias or a batch norm, then an activation, all in one Flax scope."""

    features: int
    activation: str = "linear"
    norm: Norm | None = None
    size: int | None = None  # The size of a convolution's window. None makes a dense layer.
    stride: int = 1
    padding: int = 0
    groups: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        linear: nn.Module
        if self.size is None:
            linear = nn.Dense(self.features, use_bias=not self.norm, dtype=x.dtype)
        else:
            linear = Conv(
                self.features,
                (self.size, self.size),
                self.stride,
                self.padding,
                feature_group_count=self.groups,
                use_bias=not self.norm,
                dtype=x.dtype,
            )
        nn.share_scope(self, linear)
        x = linear(x)
        if self.norm:
            nn.share_scope(self, norm := self.norm())
            x = norm(x, train)
        return activate(x, self.activation)
