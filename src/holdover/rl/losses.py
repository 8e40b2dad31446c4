"""A `Learner`'s networks: as one Flax model, and as it hands them to its losses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from holdover.errors import UserError
from holdover.rl.algorithm import Actions, Batch, Observations, PerSample
from holdover.rl.envs.spaces import Observation
from holdover.rl.networks import Template, copy_of
from holdover.rl.perception import Perception

_LOG_STD_RANGE = (-20.0, 2.0)


class Critics(nn.Module):
    template: Template
    count: int

    @nn.compact
    def __call__(self, inputs: Array, action: Array, count: int | None, train: bool) -> Array:
        names = [f"q{k + 1}" for k in range(self.count)][:count]
        critics = [copy_of(self.template.module, parent=self, name=name) for name in names]
        values = [self.template.run(critic, inputs, action, train=train) for critic in critics]
        return jnp.stack([jnp.moveaxis(value, -1, 0) for value in values])


class ActorCritic(Perception):
    """`apply(variables, observation)` gives the greedy action. Inside, actions lie in [-1, 1]."""

    actor_template: Template
    critic_template: Template
    critics: int
    stochastic: bool
    value_of: Callable[[Array, Mapping[str, Any]], Array]

    def setup(self) -> None:
        super().setup()
        self.actor = copy_of(self.actor_template.module, parent=self, name=None)
        self.critic = Critics(self.critic_template, self.critics)

    def __call__(self, observation: Observation) -> Array:
        mean, _ = self.policy(self.perceive(observation)[0])
        return self.spaces.rescale(jnp.tanh(mean))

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
        outputs = self.critic_outputs(inputs, action, count, train)
        return self.value_of(outputs, self.variables.get("batch_stats", {}))

    def critic_outputs(
        self, inputs: Array, action: Array, count: int | None = None, train: bool = False
    ) -> Float[Array, "critics outputs *batch"]:
        return self.critic(inputs, action, count, train)

    def touch_all(self, observation: Observation, train: bool = False) -> Array:
        """Uses every part once, for `init`."""
        inputs, _ = self.perceive(observation)
        return self.critic_outputs(inputs, self.policy(inputs, train)[0], train=train)


@dataclass(frozen=True)
class Networks:
    """An agent's networks, bound to their parameters.

    The network whose loss is being computed runs in training mode, and all others out of it.

    Args:
        agent: The `Learner`, whose attributes are the agent's settings.
        params: The parameters of the `actor` and the `critic`, and any others.
        target_params: Those of the target networks.
        td: In the critics' loss, their values of its batch and the TD target, as `td_terms` gave
            them. They are computed once, for the loss, the log and the priorities.
        pi: In any other loss, what `act` gives for its batch and its key. It is computed once, for
            the loss and for `imitate_for`, since a second backward pass is a tenth of an update.
    """

    agent: Any
    _model: ActorCritic
    params: Mapping[str, Any]
    target_params: Mapping[str, Any]
    td: tuple[Array, Array] = None  # type: ignore[assignment]
    pi: tuple[Actions, PerSample] = None  # type: ignore[assignment]
    _extras: Sequence[Array] = ()
    _step: tuple[Batch, PRNGKeyArray] | None = None  # The arguments of the critics' loss.
    _buffers: Mapping[str, Any] = field(default_factory=dict)  # Flax's other collections.
    _training: str | None = None
    _dropout_key: PRNGKeyArray | None = None
    _passes: list[dict[str, Any]] | None = None  # Gets the `batch_stats` after each training pass.

    @property
    def alpha(self) -> Array | float:
        """The weight of the entropy, which is 0 for a deterministic actor."""
        return self.agent.entropy_weight(self.params)

    @property
    def buffers(self) -> Mapping[str, Any]:
        """The agent's `batch_stats`."""
        return self._buffers.get("batch_stats", {})

    @property
    def td_extras(self) -> Sequence[Array]:
        """In the critics' loss, what else `td_terms` returned, such as whole distributions."""
        if self._passes:  # A loss that takes them has used the pass that `td_terms` made.
            self._passes.append(self._passes[0])
        return self._extras

    @property
    def target(self) -> "Networks":
        """The same with the target critics and, for a deterministic actor, the target actor."""
        key = None if self._dropout_key is None else jax.random.fold_in(self._dropout_key, 1)
        params = {**self.params, **self.target_params}
        return replace(
            self, params=params, _step=None, _training=None, _dropout_key=key, _passes=None
        )

    def q(
        self, observation: Observations, action: Actions, count: int | None = None
    ) -> Float[Array, "critics batch"]:
        """Each critic's value.

        In the critics' loss, a batch gets the values that the agent's `td_terms` would give it.
        So a loss of your own trains CrossQ's critics on the batch statistics that CrossQ needs.

        Args:
            observation: Normalised observations, as in a loss's batch.
            action: Actions in [-1, 1].
            count: How many of the critics to run, from the first; None runs all.
        """
        if self._step:
            batch, key = self._step
            if (observation.shape, action.shape) == (batch.observation.shape, batch.action.shape):
                pairs = batch._replace(observation=observation, action=action)
                return self._td_terms(pairs, key)[0][:count]
        return self.agent.value_of(self.critic_outputs(observation, action, count), self.buffers)

    def critic_outputs(
        self,
        observation: Observations,
        action: Actions,
        count: int | None = None,
        *,
        train: bool = False,
    ) -> Float[Array, "critics outputs batch"]:
        """All outputs of each critic, such as its quantiles. `q` is the agent's `value_of` them.

        Args:
            observation: Normalised observations, as in a loss's batch.
            action: Actions in [-1, 1].
            count: How many of the critics to run, from the first; None runs all.
            train: Whether to run in training mode even where the critics would not. Target critics
                then use this batch's statistics, and leave the running ones as they are.
        """
        outputs, moved = self._apply("critic", observation, action, count, train=train)
        if self._passes is not None:
            self._passes.append(moved)
        return outputs

    def act(self, observation: Observations, key: PRNGKeyArray) -> tuple[Actions, PerSample]:
        """The actor's action and its log-probability, which is 0 for a deterministic actor.

        Args:
            observation: Normalised observations, as in a loss's batch.
            key: The randomness of a stochastic actor's draw.
        """
        (mean, log_std), _ = self._apply("actor", observation)
        if log_std is None:
            return jnp.tanh(mean), jnp.zeros(mean.shape[:-1])
        return squashed_gaussian(mean, log_std, key)

    def td_target(self, batch: Batch, key: PRNGKeyArray) -> Float[Array, "*atoms batch"]:
        """The reward plus gamma times the agent's `next_value`. No gradient passes through it.

        Args:
            batch: The batch that the loss was given.
            key: The randomness of the next action.
        """
        if self._step:
            return self._td_terms(batch, key)[1]
        agent, (action_key, value_key) = self.agent, jax.random.split(key)
        action, log_prob = self.target.act(batch.next_observation, action_key)
        value = agent.next_value(self.target, batch.next_observation, action, log_prob, value_key)
        return self.backup(batch, value)

    def backup(self, batch: Batch, next_value: Float[Array, "*atoms batch"]) -> Array:
        """`batch.bootstrap` with the agent's gamma and `target_clip`, and without a gradient.

        Args:
            batch: The batch that the loss was given.
            next_value: The value of its next observations.
        """
        target = batch.bootstrap(next_value, self.agent.gamma)
        if self.agent.target_clip is not None:
            target = jnp.clip(target, *self.agent.target_clip)
        return jax.lax.stop_gradient(target)

    def _td_terms(self, batch: Batch, key: PRNGKeyArray) -> tuple[Array, ...]:
        """The compiler drops the term that the caller leaves unused."""
        return self.agent.td_terms(replace(self, _step=None, _passes=None), batch, key)

    def _actor_statistics(self, batch: Batch) -> dict[str, Any]:
        """`batch_stats` after the actor has seen the batch, if it is the network in training."""
        is_moving = self._training == "actor" and "actor" in self.buffers
        return self._apply("actor", batch.observation)[1] if is_moving else {}

    def _apply(self, part: str, *arguments: Any, train: bool = False) -> Any:
        return self._model.apply(
            {**self._buffers, "params": self.params},
            *arguments,
            train=train or part == self._training,
            method={"actor": "policy", "critic": "critic_outputs"}[part],
            mutable="batch_stats",
            rngs=self._dropout_key,  # Flax derives every stream from a lone key.
        )


Loss = Callable[[Networks, Batch, PRNGKeyArray], tuple[PerSample, Mapping[str, Array]]]


def squared_td_error(
    nets: Networks, batch: Batch, key: PRNGKeyArray
) -> tuple[PerSample, dict[str, Array]]:
    """The critics' loss of a `Learner` that names none, summed over the critics."""
    q, target = nets.td
    return jnp.square(q - target[None]).sum(0), {}


def checked_loss(result: Any, part: str, batch: Batch) -> tuple[Array, dict[str, Array]]:
    """Refuses losses of a wrong shape, which would broadcast against the weights in silence."""
    shape = batch.weight.shape
    match result:
        case (losses, dict() as extras) if jnp.shape(losses) == shape:
            return losses, extras
    raise UserError(
        f"agent.{part}_loss must return (one value a sample, a dict of extras), "
        f"with shapes ({shape}, {{...}}), not {jax.tree.map(jnp.shape, result)}; "
        "with nothing to log, write `return losses, {}`"
    )


def squashed_gaussian(mean: Array, log_std: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
    """A draw of tanh(N(mean, std)), and its log-density."""
    noise = jax.random.normal(key, mean.shape)
    x = mean + jnp.exp(log_std) * noise
    log_slope = 2 * (jnp.log(2.0) - x - jax.nn.softplus(-2 * x))  # log(1 - tanh(x)^2), stably
    log_density = -0.5 * (noise**2 + jnp.log(2 * jnp.pi)) - log_std
    return jnp.tanh(x), (log_density - log_slope).sum(-1)
