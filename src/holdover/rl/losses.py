"""The agents' losses, and what a loss is given.

A loss is `loss(nets, batch, key) -> (one value a sample, extras to log)`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from holdover.rl.networks import ActorCritic

if TYPE_CHECKING:
    from holdover.rl.agents import Agent

PerSample = Float[Array, " batch"]
Observations = Float[Array, "batch observation"]
Actions = Float[Array, "batch action"]


class Batch(NamedTuple):
    """Transitions as a loss sees them: relabelled, normalised, with actions in [-1, 1]."""

    observation: Observations
    action: Actions
    reward: PerSample
    next_observation: Observations
    terminated: Bool[Array, " batch"]  # false at a time limit, which must still bootstrap
    weight: PerSample  # the learner applies it; a loss need not
    imitation: PerSample | None = None  # likewise: how much the actor is to repeat this action
    floor: PerSample | None = None  # a return that is known to be within reach


@dataclass(frozen=True)
class Networks:
    """An agent's networks, bound to their parameters."""

    agent: "Agent"
    _model: ActorCritic
    params: Mapping[str, Any]
    target_params: Mapping[str, Any]
    _known: tuple[Batch, PRNGKeyArray, PerSample] | None = None  # a `td_target`, and its arguments

    @property
    def alpha(self) -> Array | float:
        """The weight of entropy; 0 for a deterministic actor."""
        return jnp.exp(self.params["log_alpha"]) if self.agent.learn_alpha else self.agent.alpha

    @property
    def target(self) -> "Networks":
        """The same with the slow copies: of the critics, and of a deterministic actor."""
        return replace(self, params={**self.params, **self.target_params}, _known=None)

    def q(
        self, observation: Observations, action: Actions, count: int | None = None
    ) -> Float[Array, "critics batch"]:
        return self._apply("q", observation, action, count)

    def act(self, observation: Observations, key: PRNGKeyArray) -> tuple[Actions, PerSample]:
        """The actor's action and its log-probability, which is 0 for a deterministic actor."""
        mean, log_std = self._apply("policy", observation)
        if log_std is None:
            return jnp.tanh(mean), jnp.zeros(mean.shape[:-1])
        return squashed_gaussian(mean, log_std, key)

    def td_target(self, batch: Batch, key: PRNGKeyArray) -> PerSample:
        """r + gamma * (min Q'(s', a') - alpha * log pi(a'|s')). No gradient passes through it.

        With one critic and no entropy it is DDPG's (Lillicrap et al. 2016), with smoothing
        TD3's (Fujimoto et al. 2018), and with entropy SAC's (Haarnoja et al. 2018).
        """
        if self._known and self._known[0] is batch and self._known[1] is key:
            return self._known[2]
        agent, (action_key, noise_key) = self.agent, jax.random.split(key)
        action, log_prob = self.target.act(batch.next_observation, action_key)
        if agent.target_noise:
            action = add_noise(action, noise_key, agent.target_noise, agent.target_noise_clip)
        value = self.target.q(batch.next_observation, action).min(0) - self.alpha * log_prob
        target = batch.reward + agent.gamma * jnp.where(batch.terminated, 0.0, value)
        if batch.floor is not None:
            target = jnp.maximum(target, batch.floor)
        if agent.target_clip is not None:
            target = jnp.clip(target, *agent.target_clip)
        return jax.lax.stop_gradient(target)

    def _apply(self, method: str, *arguments: Any) -> Any:
        return self._model.apply({"params": self.params}, *arguments, method=method)


Loss = Callable[[Networks, Batch, PRNGKeyArray], tuple[PerSample, Mapping[str, Array]]]


def squared_td_error(
    nets: Networks, batch: Batch, key: PRNGKeyArray
) -> tuple[PerSample, dict[str, Array]]:
    """The critic's loss, summed over the critics."""
    errors = nets.q(batch.observation, batch.action) - nets.td_target(batch, key)[None]
    return jnp.square(errors).sum(0), {}


def deterministic_policy_loss(
    nets: Networks, batch: Batch, key: PRNGKeyArray
) -> tuple[PerSample, dict[str, Array]]:
    """-Q1(s, mu(s)): Silver et al. 2014."""
    action, _ = nets.act(batch.observation, key)
    value = nets.q(batch.observation, action, count=1)[0]
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {}


def soft_policy_loss(
    nets: Networks, batch: Batch, key: PRNGKeyArray
) -> tuple[PerSample, dict[str, Array]]:
    """alpha * log pi(a|s) - min Q(s, a): Haarnoja et al. 2018."""
    action, log_prob = nets.act(batch.observation, key)
    value = nets.q(batch.observation, action).min(0) - nets.alpha * log_prob
    return nets.agent.action_l2 * jnp.square(action).mean(-1) - value, {"entropy": -log_prob}


def alpha_loss(
    nets: Networks, batch: Batch, key: PRNGKeyArray
) -> tuple[PerSample, dict[str, Array]]:
    """Lowers alpha while the entropy is above its target, by default -1 for each action."""
    _, log_prob = nets.act(batch.observation, key)
    wanted = nets.agent.target_entropy
    surplus = -log_prob - (-batch.action.shape[-1] if wanted is None else wanted)
    return nets.params["log_alpha"] * surplus, {"alpha": jnp.asarray(nets.alpha)}


def squashed_gaussian(mean: Array, log_std: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
    """A draw of tanh(N(mean, std)), and its log-density."""
    noise = jax.random.normal(key, mean.shape)
    x = mean + jnp.exp(log_std) * noise
    log_slope = 2 * (jnp.log(2.0) - x - jax.nn.softplus(-2 * x))  # log(1 - tanh(x)^2), stably
    log_density = -0.5 * (noise**2 + jnp.log(2 * jnp.pi)) - log_std
    return jnp.tanh(x), (log_density - log_slope).sum(-1)


def add_noise(action: Array, key: PRNGKeyArray, std: float, clip: float = jnp.inf) -> Array:
    noise = jnp.clip(std * jax.random.normal(key, action.shape), -clip, clip)
    return jnp.clip(action + noise, -1, 1)
