"""The built-in layers of an agent, and what lets a user's module stand in their place."""

import inspect
import math
import sys
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from holdover.core import modules
from holdover.core.ranges import FRACTION
from holdover.errors import UserError, blame
from holdover.layers import Conv, dense

ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "mish", "tanh")
# Each convolution's channels, size and stride: those of Mnih et al. 2015, and for smaller images.
_LAYERS, _SMALL_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), ((32, 3, 1), (64, 3, 2))
_SMALLEST_FOR_LAYERS = 36


class MLP(nn.Module):
    """The built-in actor and critic: dense layers on its inputs, joined along the last axis.

    Args:
        hidden: The width of each hidden layer.
        outputs: The width of the last layer, which has no activation.
        activation: The name of a function in `jax.nn`.
        layer_norm: Whether a LayerNorm precedes each activation.
        dtype: The type of the operands in the hidden layers' products. All else is float32.
        dropout: The fraction of each hidden layer's outputs that is dropped, before its LayerNorm.
            As DroQ has it, this happens in every pass, also out of training.
    """

    hidden: tuple[int, ...]
    outputs: int
    activation: str = "relu"
    layer_norm: bool = False
    dtype: DTypeLike = "float32"
    dropout: float = field(default=0.0, kw_only=True)

    @nn.compact
    def __call__(self, *inputs: Float[Array, "*batch _"]) -> Float[Array, "*batch outputs"]:
        x = jnp.concatenate(inputs, axis=-1)
        # Small first weights keep the first actions away from the flat ends of tanh.
        init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        for index, width in enumerate(self.hidden):
            x = dense(width, self.dtype, kernel_init=init, name=f"hidden{index}")(x)
            if self.dropout:
                FRACTION.check("MLP: ", dropout=self.dropout)
                x = nn.Dropout(self.dropout, deterministic=False)(x)
            if self.layer_norm:
                x = nn.LayerNorm(name=f"norm{index}")(x)
            x = getattr(jax.nn, self.activation)(x)
        return dense(self.outputs, jnp.float32, kernel_init=init, name="output")(x)


class CNN(nn.Module):
    """The built-in encoder of an image: DQN's three convolutions, and a dense layer.

    Args:
        features: How many numbers it makes of an image.
        dtype: The type of the operands in its products.
    """

    features: int = 256
    dtype: DTypeLike = "float32"

    @nn.compact
    def __call__(self, images: UInt8[Array, "batch rows columns channels"]) -> Array:
        x = images.astype(jnp.float32) / 255
        layers = _LAYERS if min(x.shape[1:3]) >= _SMALLEST_FOR_LAYERS else _SMALL_LAYERS
        for index, (channels, size, stride) in enumerate(layers):
            # Without this padding, the last rows and columns of most sizes would go unseen.
            padding = [(0, (size - side) % stride) for side in x.shape[1:3]]
            layer = Conv(
                channels, (size, size), stride, padding, dtype=self.dtype, name=f"conv{index}"
            )
            x = nn.relu(layer(x))
        x = dense(self.features, self.dtype, name="output")(x.reshape(len(x), -1))
        # The norm gives the features of a nearly empty picture the scale of any other input.
        return nn.relu(nn.LayerNorm(name="norm")(x))


@dataclass(frozen=True)
class Template:
    """Hides a module from Flax, which would give all users of a bare one the same weights."""

    module: nn.Module
    outputs: int | None  # An encoder chooses its own.
    part: str  # "actor", "critic" or "encoder"

    @classmethod
    def of(cls, given: Any, outputs: int | None, dtype: DTypeLike, part: str) -> "Template":
        """From a module, or from a class or function that makes one for a number of `outputs`."""
        if not callable(given):
            raise UserError(f"agent.{part}: expected a Flax module, not {given!r}")
        with blame(f"agent.{part}"):
            if inspect.isroutine(given) or isinstance(given, type | partial):
                offered: dict[str, Any] = {"outputs": outputs} if outputs else {}
                offered |= {} if dtype == "float32" else {"dtype": dtype}
                given = partial(given, **modules.wanted_by(given, offered))
            module = _as_linen(given)
        fields = modules.fields_of(module)
        if outputs and "outputs" in fields:
            module = module.clone(outputs=outputs)
        if dtype != "float32":
            if "dtype" not in fields:
                raise UserError(f"precision: give your {part} a field `dtype`, or use fp32")
            module = module.clone(dtype=dtype)
        return cls(module, outputs, part)

    def run(self, copy: nn.Module, *inputs: Array, train: bool) -> Array:
        """Calls a copy on a batch with one leading axis, which is what most modules assume."""
        if isinstance(copy, MLP):
            return copy(*inputs)
        *batch, _ = inputs[0].shape
        rows = math.prod(batch)
        result = modules.call(copy, *(x.reshape(rows, -1) for x in inputs), train=train)
        found = jax.tree.map(jnp.shape, result)
        if found != (rows, self.outputs) and (found, self.outputs) != ((rows,), 1):
            raise UserError(
                f"agent.{self.part} must return one array of shape (batch, outputs), "
                f"here {(rows, self.outputs)}, not {found}"
            )
        return result.reshape(*batch, self.outputs).astype(jnp.float32)


def _as_linen(given: Any) -> nn.Module:
    """NNX is slow to import. Until something has imported it, a Linen module needs no change."""
    if isinstance(given, nn.Module) and "flax.nnx" not in sys.modules:
        return given
    from holdover.core.nnx import as_linen

    return as_linen(given)


def copy_of(module: Any, **placement: Any) -> Any:
    """Copies a module and those in its fields, whose weights two critics would otherwise share."""
    if not isinstance(module, nn.Module):
        return module
    return module.clone(**jax.tree.map(copy_of, modules.fields_of(module)), **placement)
