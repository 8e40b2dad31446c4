"""An agent's networks, as one Flax model. Inside it, actions lie in [-1, 1].

exploring.py has the actor again in NumPy, and a test holds the two together.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from holdover.core.task import Variables
from holdover.layers import Normalizer
from holdover.rl.spaces import Spaces

LOG_STD_RANGE = (-20.0, 2.0)
MIN_STD, CLIP = 0.01, 5.0  # of the normaliser
NORM_EPSILON = 1e-6


class MLP(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    dtype: DTypeLike
    layer_norm: bool

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        # Small first weights keep the first actions away from tanh's flat ends.
        init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        for index, width in enumerate(self.hidden):
            x = nn.Dense(width, kernel_init=init, dtype=self.dtype, name=f"hidden{index}")(x)
            if self.layer_norm:
                x = nn.LayerNorm(NORM_EPSILON, dtype=self.dtype, name=f"norm{index}")(x)
            x = nn.relu(x)
        x = nn.Dense(self.outputs, kernel_init=init, dtype=self.dtype, name="output")(x)
        return x.astype(jnp.float32)


class Critics(nn.Module):
    hidden: tuple[int, ...]
    count: int
    dtype: DTypeLike
    layer_norm: bool

    @nn.compact
    def __call__(self, inputs: Array, action: Array, count: int | None) -> Array:
        x = jnp.concatenate([inputs, action], axis=-1)
        make = partial(MLP, self.hidden, 1, self.dtype, self.layer_norm)
        critics = [make(name=f"q{k + 1}") for k in range(self.count)]
        return jnp.stack([critic(x)[..., 0] for critic in critics[:count]])


class ActorCritic(nn.Module):
    """`apply(variables, observation)` gives the greedy action for a flat observation."""

    spaces: Spaces
    hidden: tuple[int, ...]
    critics: int
    stochastic: bool
    normalize: bool
    layer_norm: bool = False
    dtype: DTypeLike = "float32"

    def setup(self) -> None:
        outputs = self.spaces.action_size * (2 if self.stochastic else 1)
        self.normalizer = Normalizer(min_std=MIN_STD, clip=CLIP)
        self.actor = MLP(self.hidden, outputs, self.dtype, self.layer_norm)
        self.critic = Critics(self.hidden, self.critics, self.dtype, self.layer_norm)

    def __call__(self, observation: Float[Array, "*batch observation"]) -> Array:
        mean, _ = self.policy(self.inputs(observation))
        return self.rescale(jnp.tanh(mean))

    def inputs(self, observation: Float[Array, "*batch observation"]) -> Array:
        return self.normalizer(observation) if self.normalize else observation

    def observe(self, observation: Array, weights: Array) -> None:
        if self.normalize:
            self.normalizer.update(observation, weights)

    def policy(self, inputs: Array) -> tuple[Array, Array | None]:
        """The mean before tanh and, for a stochastic actor, the log of its deviation."""
        if not self.stochastic:
            return self.actor(inputs), None
        mean, log_std = jnp.split(self.actor(inputs), 2, axis=-1)
        return mean, jnp.clip(log_std, *LOG_STD_RANGE)

    def q(self, inputs: Array, action: Array, count: int | None = None) -> Array:
        """The values of the first `count` critics, or of all: [critics, *batch]."""
        return self.critic(inputs, action, count)

    def rescale(self, action: Float[Array, "*batch action"]) -> Array:
        """From [-1, 1] to the environment's own bounds and shape."""
        bounds = (self.spaces.action_low, self.spaces.action_high)
        low, high = (jnp.broadcast_to(jnp.array(bound), action.shape) for bound in bounds)
        scaled = jnp.clip((low + high) / 2 + action * (high - low) / 2, low, high)
        return scaled.reshape((*action.shape[:-1], *self.spaces.action_shape))

    def touch_all(self, observation: Array) -> Array:
        """Uses every part once, for `init`."""
        inputs = self.inputs(observation)
        return self.q(inputs, self.policy(inputs)[0])


@partial(jax.jit, static_argnums=0)
def greedy_action(model: ActorCritic, variables: Variables, observation: Array) -> Any:
    return model.apply(variables, observation)
