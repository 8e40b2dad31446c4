"""XQC: Palenicek et al. 2025, "Well-conditioned optimization accelerates deep RL".

It is SAC with three changes, which together keep the critics' gradients steady at a high rate:

    1. Every layer is batch-normalised, and (s, a) and (s', a') share one batch, as in CrossQ.
    2. After each update, the weights of every hidden unit are scaled back to a length of 1.
    3. A critic gives the probabilities of evenly spaced returns, its atoms, and learns them by
       cross-entropy, as in C51 (Bellemare et al. 2017).

The paper scales the rewards to fit fixed atoms. Here the atoms are scaled to fit the rewards, so
that values stay in the environment's own units, and the returns lie between the outer atoms.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from holdover import UserError
from holdover.layers import BatchNorm, dense
from holdover.rl import Batch, Learning, Loss, Networks, SACAuto, Spaces


class NormalizedMLP(nn.Module):
    """Batch normalisation of the input, and then of each hidden layer before its activation."""

    hidden: tuple[int, ...]
    outputs: int
    activation: str
    dtype: DTypeLike = "float32"

    @nn.compact
    def __call__(self, *inputs: Array, train: bool) -> Array:
        x = BatchNorm(0.99, 1e-3, name="input_norm")(jnp.concatenate(inputs, axis=-1), train)
        for index, width in enumerate(self.hidden):
            x = dense(width, self.dtype, use_bias=False, name=f"hidden{index}")(x)
            x = BatchNorm(0.99, 1e-3, name=f"norm{index}")(x, train)
            x = getattr(jax.nn, self.activation)(x)
        small = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        return dense(self.outputs, self.dtype, kernel_init=small, name="output")(x)


def with_unit_weights(network: Any) -> Any:
    """Batch normalisation ignores a unit's length, whose growth would only slow its learning."""

    def scaled(path: tuple, weights: Array) -> Array:
        if not path[-2].key.startswith("hidden"):
            return weights
        return weights / jnp.linalg.norm(weights, axis=0, keepdims=True)

    return jax.tree.map_with_path(scaled, network)


def projected(returns: Array, probabilities: Array, atoms: Array) -> Array:
    """Shares each return's probability between the two atoms around it, which keeps the mean.

    Args:
        returns: The values of a distribution for each sample, as (values, batch).
        probabilities: Their probabilities, in the same shape.
        atoms: The evenly spaced values on which the result, of (atoms, batch), is given.
    """
    places = jnp.clip((returns - atoms[0]) / (atoms[1] - atoms[0]), 0, len(atoms) - 1)
    numbers = jnp.arange(len(atoms))[:, None]

    def shared(place: Array, probability: Array) -> Array:
        return jnp.maximum(1 - abs(place[None] - numbers), 0) * probability[None]

    def at_once() -> Array:
        return jax.vmap(shared)(places, probabilities).sum(0)

    def in_turn() -> Array:  # A CPU takes thirty times as long to sum all pairs at once.
        zeros = jnp.zeros((len(atoms), places.shape[1]))
        rows = places, probabilities
        return jax.lax.scan(lambda total, row: (total + shared(*row), None), zeros, rows)[0]

    return jax.lax.platform_dependent(cpu=in_turn, default=at_once)


def td_distributions(nets: Networks, batch: Batch, key: Array) -> tuple[Array, Array]:
    """The critics' logits, as (critics, atoms, batch), and the probabilities of their target."""
    action, log_prob = nets.act(batch.next_observation, key)
    observations = jnp.concatenate([batch.observation, batch.next_observation])
    actions = jnp.concatenate([batch.action, action])
    logits, _ = jnp.split(nets.critic_outputs(observations, actions), 2, axis=-1)
    _, after = jnp.split(nets.target.critic_outputs(observations, actions, train=True), 2, axis=-1)

    values = nets.agent.value_of(after, nets.buffers)
    is_lowest = jax.nn.one_hot(values.argmin(0), len(values), axis=0)
    probabilities = (is_lowest[:, None] * jax.nn.softmax(after, axis=1)).sum(0)
    atoms = nets.agent.support(nets.buffers)
    returns = nets.backup(batch, atoms[:, None] - nets.alpha * log_prob[None])
    return logits, projected(returns, jax.lax.stop_gradient(probabilities), atoms)


def cross_entropy(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """That of each critic's distribution against the target's, summed over the critics."""
    logits, target = nets.td_extras
    return -(target[None] * jax.nn.log_softmax(logits, axis=1)).sum((0, 1)), {}


def soft_policy_loss(nets: Networks, batch: Batch, key: Array) -> tuple[Array, dict]:
    """alpha * log pi(a|s) - Q(s, a), by the lowest critic or, if `optimistic`, by their mean."""
    action, log_prob = nets.pi
    q = nets.q(batch.observation, action)
    value = (q.mean(0) if nets.agent.optimistic else q.min(0)) - nets.alpha * log_prob
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {"entropy": -log_prob}


@dataclass(frozen=True, kw_only=True)
class XQC(SACAuto):
    """SAC with normalised weights and features, and with categorical critics.

    It takes from `SACAuto` only the tuning of alpha, and its settings.

    Args:
        atoms: For how many returns each critic gives a probability.
        optimistic: Whether the actor climbs the critics' mean value. The target takes the lowest.
    """

    critic_loss: Loss = cross_entropy
    actor_loss: Loss = soft_policy_loss
    policy_delay: int = 3
    tau: float = 0.05
    atoms: int = 64
    optimistic: bool = False
    usual_entropy: ClassVar[float] = -0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gamma == 1:
            raise UserError("agent.gamma: must be less than 1, so that xqc can bound the returns")
        if self.layer_norm:
            raise UserError("agent.layer_norm: xqc has batch normalisation in its place; set false")

    @property
    def outputs_per_critic(self) -> int:
        return self.atoms

    def make_network(self, hidden: tuple[int, ...], outputs: int) -> nn.Module:
        return NormalizedMLP(hidden, outputs, self.activation)

    def support(self, buffers: Mapping) -> Array:
        """The atoms, which `update` spreads as it meets larger rewards."""
        return jnp.linspace(-1, 1, self.atoms) * buffers["return_bound"]

    def value_of(self, outputs: Array, buffers: Mapping) -> Array:
        return jnp.einsum("ca...,a->c...", jax.nn.softmax(outputs, axis=1), self.support(buffers))

    def td_terms(self, nets: Networks, batch: Batch, key: Array) -> tuple[Array, ...]:
        """The distributions' means for the log and the priorities, and the whole for the loss."""
        logits, target = td_distributions(nets, batch, key)
        means = self.value_of(logits, nets.buffers), self.support(nets.buffers) @ target
        return *means, logits, target

    def init(self, key: Array, spaces: Spaces) -> tuple[dict, Learning]:
        variables, state = super().init(key, spaces)
        return _with_return_bound(variables, jnp.float32(1)), state

    def update(self, variables: dict, state: Learning, batch: Batch, key: Array) -> Any:
        """`SACAuto`'s update, on atoms that span this batch too, and then the weights' scaling."""
        # The bound is the return of the largest reward, earned for ever with a bonus for entropy.
        bonus = self.entropy_weight(variables["params"]) * self.spaces.action_size
        discount = self.gamma ** (1 if batch.steps is None else batch.steps)
        needed = ((abs(batch.reward) + bonus) / (1 - discount)).max()
        bound = jnp.maximum(variables["batch_stats"]["return_bound"], needed)
        variables, *rest = super().update(_with_return_bound(variables, bound), state, batch, key)
        params = dict(variables["params"])
        for part in ("actor", "critic"):
            if getattr(self, part) is None:  # A user's network may depend on its weights' length.
                params[part] = with_unit_weights(params[part])
        return {**variables, "params": params}, *rest


def _with_return_bound(variables: Mapping, bound: Array) -> dict:
    return {**variables, "batch_stats": {**variables["batch_stats"], "return_bound": bound}}
