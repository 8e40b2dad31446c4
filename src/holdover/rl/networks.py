"""An agent's networks, as one Flax model. Inside it, actions lie in [-1, 1]."""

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
from jaxtyping import Array, Float

from holdover.core import modules
from holdover.core.ranges import FRACTION
from holdover.errors import UserError, blame
from holdover.layers import Normalizer, dense
from holdover.rl.envs.spaces import Spaces

ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "mish", "tanh")
_LOG_STD_RANGE = (-20.0, 2.0)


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


@dataclass(frozen=True)
class Template:
    """Hides a module from Flax, which would give all users of a bare one the same weights."""

    module: nn.Module
    outputs: int
    part: str  # "actor" or "critic"

    @classmethod
    def of(cls, given: Any, outputs: int, dtype: DTypeLike, part: str) -> "Template":
        """From a module, or from a class or function that makes one for a number of `outputs`."""
        if not callable(given):
            raise UserError(f"agent.{part}: expected a Flax module, not {given!r}")
        with blame(f"agent.{part}"):
            if inspect.isroutine(given) or isinstance(given, type | partial):
                offered = {"outputs": outputs} | ({} if dtype == "float32" else {"dtype": dtype})
                given = partial(given, **modules.wanted_by(given, offered))
            module = _as_linen(given)
        fields = modules.fields_of(module)
        if "outputs" in fields:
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


def _copy(module: Any, **placement: Any) -> Any:
    """Copies a module and those in its fields, whose weights two critics would otherwise share."""
    if not isinstance(module, nn.Module):
        return module
    return module.clone(**jax.tree.map(_copy, modules.fields_of(module)), **placement)


class Critics(nn.Module):
    template: Template
    count: int

    @nn.compact
    def __call__(self, inputs: Array, action: Array, count: int | None, train: bool) -> Array:
        names = [f"q{k + 1}" for k in range(self.count)][:count]
        critics = [_copy(self.template.module, parent=self, name=name) for name in names]
        values = [self.template.run(critic, inputs, action, train=train) for critic in critics]
        return jnp.stack([jnp.moveaxis(value, -1, 0) for value in values])


def mean_output(outputs: Float[Array, "critics outputs *batch"]) -> Float[Array, "critics *batch"]:
    """A critic's value is its one output, or the mean of its quantiles."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs.mean(1)


class ActorCritic(nn.Module):
    """`apply(variables, observation)` gives the greedy action for a flat observation."""

    spaces: Spaces
    actor_template: Template
    critic_template: Template
    critics: int
    stochastic: bool
    normalize: bool

    def setup(self) -> None:
        self.normalizer = Normalizer(min_std=0.01, clip=5.0)
        self.actor = _copy(self.actor_template.module, parent=self, name=None)
        self.critic = Critics(self.critic_template, self.critics)

    def __call__(self, observation: Float[Array, "*batch observation"]) -> Array:
        mean, _ = self.policy(self.inputs(observation))
        return self.spaces.rescale(jnp.tanh(mean))

    def inputs(self, observation: Float[Array, "*batch observation"]) -> Array:
        return self.normalizer(observation) if self.normalize else observation

    def observe(self, observation: Array, weights: Array) -> None:
        if self.normalize:
            self.normalizer.update(observation, weights)

    def policy(self, inputs: Array, train: bool = False) -> tuple[Array, Array | None]:
        """The mean before tanh and, for a stochastic actor, the log of its standard deviation."""
        outputs = self.actor_template.run(self.actor, inputs, train=train)
        if not self.stochastic:
            return outputs, None
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return mean, jnp.clip(log_std, *_LOG_STD_RANGE)

    def q(
        self, inputs: Array, action: Array, count: int | None = None, train: bool = False
    ) -> Float[Array, "critics *batch"]:
        """The values of the first `count` critics, or of all."""
        return mean_output(self.critic_outputs(inputs, action, count, train))

    def critic_outputs(
        self, inputs: Array, action: Array, count: int | None = None, train: bool = False
    ) -> Float[Array, "critics outputs *batch"]:
        return self.critic(inputs, action, count, train)

    def touch_all(self, observation: Array, train: bool = False) -> Array:
        """Uses every part once, for `init`."""
        inputs = self.inputs(observation)
        return self.q(inputs, self.policy(inputs, train)[0], train=train)
