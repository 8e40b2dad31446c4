"""The actor-critic algorithm that the built-in agents specialise."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.optimizers import Optimizer
from holdover.rl.algorithm import Batch, Logs, PerSample, joined_logs, totals_of
from holdover.rl.envs.spaces import Observation, Spaces
from holdover.rl.losses import (
    ActorCritic,
    Loss,
    Networks,
    checked_loss,
    squared_td_error,
    squashed_gaussian,
)
from holdover.rl.networks import MLP, Template
from holdover.rl.perception import Perception
from holdover.rl.settings import check_settings

LOSSES, NETWORKS = ("critic_loss", "actor_loss"), ("actor", "critic", "encoder")


class Learning(struct.PyTreeNode):
    """A `Learner`'s state.

    Args:
        step: The number of updates so far.
        targets: The parameters of the target networks.
        optimizer: The optimiser's state for each entry of `params`.
    """

    step: Array
    targets: dict[str, Any]
    optimizer: dict[str, optax.OptState]


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """An `Algorithm` with an actor, critics and target networks.

    A subclass gives `actor_loss` and `next_value`, and may override any other method.

    Args:
        hidden: The widths of the hidden layers.
        critic_hidden: Those of the critics, where they differ from the actor's.
        critics: The number of critics.
        activation: relu, leaky_relu, elu, gelu, silu, mish or tanh.
        layer_norm: Whether a LayerNorm precedes each activation.
        normalize: Whether observations are standardised by their running statistics.
        stochastic: Whether the actor is a squashed Gaussian. Then it has no target network.
        actor: Your own Flax module, or its class, which maps observations to `outputs` numbers.
        critic: Your own Flax module, or its class, which takes observations and actions.
        encoder: Your own Flax module, or its class, which maps a batch of images to features.
        memory: "gru" for a recurrent state, which follows the observations and the actions.
        memory_size: The size of that state.
        actor_loss: `loss(nets, batch, key)`, which returns one value a sample and extras to log.
        critic_loss: The critics' loss, with the same arguments and results.
        gamma: The discount factor.
        tau: How far the target networks move towards the live ones in an update: 1 - polyak.
        policy_delay: The critics' updates for each update of the actor and the targets.
        target_clip: The (low, high) to which the TD target is clipped.
        action_l2: The weight of the mean squared action in the actor's loss.
        action_noise: The deviation of the exploration noise, where actions span -1 to 1.
        noise_hold: For how many steps, on average, that noise and the actor's own draw are held.
        random_actions: The probability of a uniformly random action.
        random_hold: For how many steps, on average, that choice and its action are held.
        value_floor: With hindsight, whether a relabelled TD target is raised to the return that
            its own episode achieved. None leaves that to the config.
        imitate_for: With hindsight, for how many updates the actor also imitates the actions that
            led the achieved goal to move. None leaves that to the config.
        actor_lr: The actor's rate in place of `schedule.base_lr`, on the same schedule.
        critic_lr: The critics' rate in place of `schedule.base_lr`, on the same schedule.
        spaces: The environment's spaces, which the run fills in.
        optimizer: The config's optimiser and schedule, which the run fills in.
        dtype: What the networks compute in, which the run fills in.
    """

    hidden: tuple[int, ...] = (256, 256)
    critic_hidden: tuple[int, ...] | None = None
    critics: int = 1
    activation: str = "relu"
    layer_norm: bool = False
    normalize: bool = True
    stochastic: bool = False
    actor: Any = None
    critic: Any = None
    encoder: Any = None
    memory: str | None = None
    memory_size: int = 64

    actor_loss: Loss
    critic_loss: Loss = squared_td_error
    gamma: float = 0.99
    tau: float = 0.005
    policy_delay: int = 1
    target_clip: tuple[float, float] | None = None
    action_l2: float = 0.0

    action_noise: float = 0.1
    noise_hold: float = 1.0
    random_actions: float = 0.0
    random_hold: float = 1.0
    value_floor: bool | None = None
    imitate_for: int | None = None

    actor_lr: float | None = None
    critic_lr: float | None = None

    spaces: Spaces = None  # type: ignore[assignment]
    optimizer: Optimizer = None  # type: ignore[assignment]
    dtype: str | None = None

    def __post_init__(self) -> None:
        for name in LOSSES:
            if getattr(self, name) is None:  # A config's null means the class's own loss.
                object.__setattr__(self, name, getattr(type(self), name, None))
            if not callable(loss := getattr(self, name)):
                raise UserError(f"agent.{name}: must be a function, not {loss!r}")
        check_settings(self)
        if self.critic is not None and self.critic_hidden is not None:
            raise UserError("agent.critic_hidden has no effect beside agent.critic; leave it null")

    @abstractmethod
    def next_value(
        self, target: Networks, observation: Array, action: Array, log_prob: Array, key: Array
    ) -> Float[Array, "*atoms batch"]:
        """The value of the next observations, or atoms of it, which the TD target discounts.

        Args:
            target: The target networks.
            observation: The next observations, normalised.
            action: What the actor does there.
            log_prob: That action's log-probability.
            key: Randomness for this method alone.
        """

    def td_terms(self, nets: Networks, batch: Batch, key: PRNGKeyArray) -> tuple[Array, ...]:
        """The critics' values of the batch and its TD target, as the critics' loss will get them.

        Any further arrays that it returns reach that loss as `nets.td_extras`.
        The target must pass no gradient, as one from `nets.backup` does not. The critics' batch
        statistics move with the first pass that this method makes through them.

        Args:
            nets: The networks, with the critics in training mode.
            batch: A batch whose observations are normalised.
            key: The randomness of the next action.
        """
        return nets.q(batch.observation, batch.action), nets.td_target(batch, key)

    def make_network(self, hidden: tuple[int, ...], outputs: int) -> nn.Module:
        """The module for an actor or a critic that the user has not given.

        Args:
            hidden: The widths of its hidden layers.
            outputs: The width of its last layer.
        """
        return MLP(hidden, outputs, self.activation, self.layer_norm)

    @property
    def outputs_per_critic(self) -> int:
        """How many numbers each critic gives for one sample."""
        return 1

    def value_of(
        self, outputs: Float[Array, "critics outputs *batch"], buffers: Mapping[str, Any]
    ) -> Float[Array, "critics *batch"]:
        """Each critic's value: its one output, or the mean of its quantiles.

        Args:
            outputs: What the critics gave.
            buffers: The agent's `batch_stats`.
        """
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs.mean(1)

    @property
    def parts_with_targets(self) -> tuple[str, ...]:
        """The entries of `params` that have a slowly moving copy."""
        return ("critic",) if self.stochastic else ("actor", "critic")

    def entropy_weight(self, params: Mapping[str, Any]) -> Array | float:
        """What a loss reads as `nets.alpha`, given the current `params`."""
        return 0.0

    def other_params(self) -> dict[str, Any]:
        """The first values of any parameters beside the networks', by name."""
        return {}

    def update_others(
        self, variables: Variables, state: Learning, batch: Batch, key: PRNGKeyArray
    ) -> tuple[dict[str, Any], Learning, dict[str, Array]]:
        """Returns the next `other_params`, the state and logs. It runs beside the actor's step."""
        return {}, state, {}

    @cached_property
    def model(self) -> ActorCritic:
        """The normaliser, the actor and the critics, as one Flax module."""
        dtype = self.dtype or "float32"

        def template(part: str, hidden: tuple[int, ...], outputs: int) -> Template:
            given = getattr(self, part) or self.make_network(hidden, outputs)
            return Template.of(given, outputs, dtype, part)

        actor = template("actor", self.hidden, self.spaces.action_size * (1 + self.stochastic))
        hidden = self.hidden if self.critic_hidden is None else self.critic_hidden
        critic = template("critic", hidden, self.outputs_per_critic)
        perception = Perception.fields_for(self)
        return ActorCritic(*perception, actor, critic, self.critics, self.stochastic, self.value_of)

    def init(self, key: PRNGKeyArray, spaces: Spaces) -> tuple[Variables, Learning]:
        """The first variables and state for these `spaces`, drawn from `key`."""
        if spaces.discrete:
            raise UserError(
                "agent: the actions are Discrete, but agents with an actor need continuous ones; "
                "choose agent=dqn, or an environment whose action space is a Box of floats"
            )
        blank = spaces.blank_observation
        variables = {"batch_stats": {}, **self.model.init(key, blank, method="touch_all")}
        params = variables["params"] = variables["params"] | self.other_params()
        targets = {part: jax.tree.map(jnp.copy, params[part]) for part in self.parts_with_targets}
        # Some optimisers keep their first rate in their state, such as `alpha_lr` for `log_alpha`.
        rates = {part: getattr(self, f"{part.removeprefix('log_')}_lr", None) for part in params}
        rates["encoder"] = self.critic_lr
        moments = {part: self.optimizer.at_rate(rates[part]).init(params[part]) for part in params}
        return variables, Learning(jnp.int32(0), targets, moments)

    def act(
        self,
        variables: Variables,
        observation: Observation,
        key: PRNGKeyArray | None,
        memory: Array | None = None,
        previous: Array | None = None,
    ) -> Any:
        """One action, as `Algorithm.act` describes it. With no `key` it is greedy."""
        rngs = {"params": jax.random.key(0) if key is None else key}  # This seeds any dropout.
        model = self.model.bind(variables, rngs=rngs)
        inputs, memory = model.perceive(observation, memory, previous)
        mean, log_std = model.policy(inputs)
        if key is None or log_std is None:
            action = jnp.tanh(mean)
        else:
            action, _ = squashed_gaussian(mean, log_std, key)
        return (action, memory) if self.memory else action

    def action_value(
        self, variables: Variables, observation: Observation, action: Array, **past: Array
    ) -> Array:
        """The critics' mean value of one `action`, by these `variables`, at an `observation`."""
        model = self.model.bind(variables, rngs={"params": jax.random.key(0)})
        return model.q(model.perceive(observation, **past)[0], action).mean(0)

    def observe(self, variables: Variables, observations: Array, weights: Array) -> Variables:
        """The `variables` with the `observations`, by their `weights`, in the normaliser."""
        _, moved = self.model.apply(
            variables, observations, weights, method="observe", mutable="batch_stats"
        )
        return {**variables, **moved}

    def update(
        self, variables: Variables, state: Learning, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Variables, Learning, Logs, PerSample]:
        """One step of the critics; and of the actor and the targets when they are due.

        As in DrQ-v2, only the critics' loss trains the encoder. The actor takes its features as
        they were in that step.
        """
        critic_key, actor_key = jax.random.split(key)
        variables, state, logs, (rows, q, target) = self._descend(
            "critic", self.critic_loss, self.critic_lr, variables, state, batch, critic_key, True
        )
        variables, state, actor_logs = self._update_actor_if_due(variables, state, rows, actor_key)
        logs = joined_logs(logs, actor_logs, {"q_mean": q})
        errors = abs(q - target.reshape(-1, q.shape[1]).mean(0, keepdims=True)).mean(0)
        return (
            variables,
            state.replace(step=state.step + 1),
            logs,
            errors.reshape(batch.weight.shape),
        )

    def descend(
        self,
        part: str,
        loss: Loss,
        lr: float | None,
        variables: Variables,
        state: Learning,
        batch: Batch,
        key: PRNGKeyArray,
    ) -> tuple[Variables, Learning, dict[str, Any]]:
        """One optimiser step on one entry of `params`. Returns the variables, the state and logs.

        Args:
            part: The entry's name.
            loss: What to descend. Its values are weighted by `batch.weight`, and averaged.
            lr: The rate in place of `schedule.base_lr`, or None.
            variables: The variables so far.
            state: The state so far.
            batch: A batch whose observations are normalised.
            key: The loss's randomness.
        """
        return self._descend(part, loss, lr, variables, state, batch, key)[:3]

    def _descend(
        self,
        part: str,
        loss: Loss,
        lr: float | None,
        variables: Variables,
        state: Learning,
        batch: Batch,
        key: PRNGKeyArray,
        is_raw: bool = False,
    ) -> tuple[Variables, Learning, dict[str, Any], Any]:
        """`descend`, which for the critics also returns their loss's batch and its `td_terms`.

        A batch that `is_raw` is encoded inside the loss, which then trains the encoder too.
        """
        params, nets = variables["params"], self._networks(part, variables, state, key)
        parts = [part, "encoder"] if is_raw and "encoder" in params else [part]

        def objective(own: dict[str, Any]) -> tuple[Array, Any]:
            live = replace(nets, params=params | own)
            rows = self._rows({**variables, "params": live.params}, batch) if is_raw else batch
            terms: Any
            if part == "critic":
                result, moved, terms = self._with_td_terms(loss, live, rows, key)
            else:
                result = loss(replace(live, pi=live.act(rows.observation, key)), rows, key)
                moved, terms = live._actor_statistics(rows), ()
            losses, extras = checked_loss(result, part, rows)
            return jnp.mean(rows.weight * losses), (extras, moved, (rows, *terms))

        own = {name: params[name] for name in parts}
        (value, (extras, moved, terms)), grads = jax.value_and_grad(objective, has_aux=True)(own)
        new, moments = dict(params), dict(state.optimizer)
        for name in parts:
            new[name], moments[name] = self.optimizer.at_rate(lr).apply(
                params[name],
                grads[name],
                moments[name],
                state.step,
                value=value,
                value_fn=lambda one, name=name: objective(own | {name: one})[0],
            )
        logs = joined_logs({f"{part}_loss": value}, extras)
        return {**variables, **moved, "params": new}, state.replace(optimizer=moments), logs, terms

    def _rows(self, variables: Variables, batch: Batch) -> Batch:
        """The batch as a loss gets it: encoded, with the steps of any windows one after another."""
        batch = self.model.bind(variables).encode(batch)
        if batch.valid is None:
            return batch
        # Copies of an episode's last step would skew batch statistics and logged means. So real
        # steps, taken evenly from the whole batch, stand in for them, still with a weight of 0.
        valid = batch.valid.ravel()
        real, count = jnp.flatnonzero(valid, size=valid.size), valid.sum()
        spread = (jnp.cumsum(~valid) - 0.5) / jnp.maximum(valid.size - count, 1)
        rows = jnp.where(valid, jnp.arange(valid.size), real[jnp.int32(spread * count)])
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[rows], batch)
        return flat._replace(weight=batch.weight.ravel(), valid=valid)

    def _with_td_terms(
        self, loss: Loss, nets: Networks, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Any, Variables, tuple[Array, Array]]:
        """A critic loss's result, the critics' new `batch_stats`, and the terms."""
        passes: list[Variables] = []
        q, target, *extras = self.td_terms(replace(nets, _passes=passes), batch, key)
        if not passes:
            raise UserError("agent: td_terms must get the critics' values from its `nets`")
        given = replace(nets, td=(q, target), _extras=extras, _step=(batch, key), _passes=passes)
        result = loss(given, batch, key)
        if self.outputs_per_critic > 1 and len(passes) == 1:
            raise UserError(
                "agent.critic_loss: nets.q is only the mean of this agent's quantiles or atoms; "
                "train each of them, from nets.critic_outputs or nets.td_extras"
            )
        return result, passes[0], (q, target)

    def _update_actor_if_due(
        self, variables: Variables, state: Learning, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Variables, Learning, dict[str, Any]]:
        def update() -> tuple[Variables, Learning, dict[str, Any]]:
            new, after, logs = self.descend(
                "actor", self.actor_loss, self.actor_lr, variables, state, batch, key
            )
            # With the old actor and the same key, XLA runs a plain actor once for both steps.
            others, after, more = self.update_others(variables, after, batch, key)
            params = new["params"] | others
            live = {part: params[part] for part in state.targets}
            targets = optax.incremental_update(live, state.targets, self.tau)
            totals = totals_of(joined_logs(logs, more))
            return {**new, "params": params}, after.replace(targets=targets), totals

        if self.policy_delay == 1:
            return update()
        no_logs = jax.tree.map(jnp.zeros_like, jax.eval_shape(update)[2])
        is_due = (state.step + 1) % self.policy_delay == 0
        return jax.lax.cond(is_due, update, lambda: (variables, state, no_logs))

    def _networks(self, part: str, variables: Variables, state: Learning, key: Array) -> Networks:
        return Networks(
            self,
            self.model,
            variables["params"],
            state.targets,
            _buffers=variables,
            _training=part,
            _dropout_key=key,
        )
