"""DQN: Mnih et al. 2015, with van Hasselt et al.'s double target and Wang et al.'s dueling head."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from holdover import UserError
from holdover.rl import MLP, Batch, Learning, Optimizer, Perception, Spaces, check_settings


class QNetwork(Perception):
    """Maps observations to the value of each action."""

    critic: MLP
    dueling: bool

    def __call__(self, observation: Any) -> Array:
        return self.values(self.perceive(observation)[0])

    def values(self, inputs: Array) -> Array:
        outputs = self.critic(inputs)
        if not self.dueling:
            return outputs
        value, advantages = outputs[..., :1], outputs[..., 1:]
        return value + advantages - advantages.mean(-1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class DQN:
    """An `Algorithm` for discrete actions, which takes the action of the highest value.

    Args:
        hidden: The widths of the hidden layers.
        activation: relu, leaky_relu, elu, gelu, silu, mish or tanh.
        layer_norm: Whether a LayerNorm precedes each activation.
        normalize: Whether observations are standardised by their running statistics.
        encoder: Your own Flax module, or its class, which maps a batch of images to features.
        memory: "gru" for a recurrent state, which follows the observations and the actions.
        memory_size: The size of that state.
        dueling: Whether the last layer gives the state's value and each action's advantage.
        double: Whether the live network chooses the next action, which the target network scores.
        gamma: The discount factor.
        tau: How far the target network moves towards the live one in an update: 1 - polyak.
        target_clip: The (low, high) to which the TD target is clipped.
        random_actions: The probability of a uniformly random action, known as epsilon.
        random_hold: For how many steps, on average, that choice and its action are held.
        spaces: The environment's spaces, which the run fills in.
        optimizer: The config's optimiser and schedule, which the run fills in.
        dtype: What the network computes in, which the run fills in.
    """

    hidden: tuple[int, ...] = (256, 256)
    activation: str = "relu"
    layer_norm: bool = False
    normalize: bool = True
    encoder: Any = None
    memory: str | None = None
    memory_size: int = 64
    dueling: bool = False
    double: bool = True
    gamma: float = 0.99
    tau: float = 0.005
    target_clip: tuple[float, float] | None = None
    random_actions: float = 0.1
    random_hold: float = 1.0

    spaces: Spaces = None  # type: ignore[assignment]
    optimizer: Optimizer = None  # type: ignore[assignment]
    dtype: str | None = None

    def __post_init__(self) -> None:
        check_settings(self)

    @cached_property
    def model(self) -> QNetwork:
        outputs, dtype = self.spaces.action_size + self.dueling, self.dtype or "float32"
        critic = MLP(self.hidden, outputs, self.activation, self.layer_norm, dtype)
        return QNetwork(*Perception.fields_for(self), critic, self.dueling)

    def init(self, key: Array, spaces: Spaces) -> tuple[dict, Learning]:
        """The first variables and state for these `spaces`, drawn from `key`."""
        if not spaces.discrete:
            raise UserError(
                "agent: the actions are continuous, but dqn needs Discrete ones; "
                "choose an agent such as agent=sac_auto"
            )
        variables = {"batch_stats": {}, **self.model.init(key, spaces.blank_observation)}
        params = variables["params"]
        moments = {"critic": self.optimizer.init(params)}
        return variables, Learning(jnp.int32(0), jax.tree.map(jnp.copy, params), moments)

    def act(
        self,
        variables: dict,
        observation: Any,
        key: Array | None,
        mask: Array | None = None,
        memory: Array | None = None,
        previous: Array | None = None,
    ) -> Any:
        """The best action, as `Algorithm.act` describes it. The run adds the random ones itself."""
        model = self.model.bind(variables)
        inputs, memory = model.perceive(observation, memory, previous)
        action = _best(model.values(inputs), mask)
        return (action, memory) if self.memory else action

    def action_value(
        self, variables: dict, observation: Any, action: Array, **past: Array
    ) -> Array:
        """Q(s, a) by these `variables`, for one `observation` and one `action`."""
        model = self.model.bind(variables)
        return model.values(model.perceive(observation, **past)[0])[action]

    def observe(self, variables: dict, observations: Array, weights: Array) -> dict:
        """The `variables` with the `observations`, by their `weights`, in the normaliser."""
        _, moved = self.model.apply(
            variables, observations, weights, method="observe", mutable="batch_stats"
        )
        return {**variables, **moved}

    def td_target(self, variables: dict, state: Learning, batch: Batch) -> Array:
        """r + gamma * Q'(s', argmax Q(s', .)). Without `double`, Q' chooses the action too."""
        _, scored = self._values(variables, state.targets, batch)
        _, live = self._values(variables, variables["params"], batch)
        value = _chosen(scored, _best(live if self.double else scored, batch.next_mask))
        target = batch.bootstrap(value, self.gamma)
        return target if self.target_clip is None else jnp.clip(target, *self.target_clip)

    def update(
        self, variables: dict, state: Learning, batch: Batch, key: Array
    ) -> tuple[dict, Learning, dict, Array]:
        """One step on the squared TD error of a `batch`, as `Algorithm.update` describes it."""
        target = self.td_target(variables, state, batch)

        def loss(params: dict) -> tuple[Array, Array]:
            q = _chosen(self._values(variables, params, batch)[0], batch.action)
            return jnp.mean(batch.weight * jnp.square(q - target)), q

        (value, q), grads = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        params, moments = self.optimizer.apply(
            variables["params"],
            grads,
            state.optimizer["critic"],
            state.step,
            value=value,
            value_fn=lambda params: loss(params)[0],
        )
        targets = optax.incremental_update(params, state.targets, self.tau)
        state = Learning(state.step + 1, targets, {"critic": moments})
        logs = {"critic_loss": value, "q_mean": q.mean(where=batch.valid)}
        return {**variables, "params": params}, state, logs, abs(q - target)

    def _values(self, variables: dict, params: dict, batch: Batch) -> tuple[Array, Array]:
        """Q(s, .) and Q(s', .) by these `params`. The compiler drops the one that goes unused."""
        model = self.model.bind({**variables, "params": params})
        batch = model.encode(batch)
        return model.values(batch.observation), model.values(batch.next_observation)


def _best(values: Array, mask: Array | None) -> Array:
    return jnp.argmax(values if mask is None else jnp.where(mask, values, -jnp.inf), axis=-1)


def _chosen(values: Array, actions: Array) -> Array:
    return jnp.take_along_axis(values, actions[..., None], axis=-1)[..., 0]
