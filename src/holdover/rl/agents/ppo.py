"""PPO: Schulman et al. 2017, "Proximal policy optimization algorithms".

The run plays a rollout with `act`, and hands it to `prepare_rollout`, which computes for each step

    log pi_old(a|s)    how likely its action was
    A                  its advantage, by GAE (Schulman et al. 2016)         `advantages`

Then it makes several passes over the rollout, in minibatches. Each `update` takes one step on

    -min(r A, clip(r, 1 - e, 1 + e) A), with r = pi(a|s) / pi_old(a|s)      `policy_loss`
    + value_weight * (V(s) - (A + V_old(s)))^2 - entropy_weight * entropy
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from holdover.layers import Normalizer, dense
from holdover.rl import Batch, Optimizer, Perception, Spaces, check_settings


def advantages(rollout: Batch, value: Array, next_value: Array, gamma: float, lam: float) -> Array:
    """A_t = delta_t + gamma * lambda * A_(t+1) within an episode, as [environment, step].

    At a time limit the TD error delta still bootstraps, from the episode's last observation.
    """

    def earlier(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        delta, ended = step
        advantage = delta + gamma * lam * jnp.where(ended, 0.0, later)
        return advantage, advantage

    steps = (rollout.bootstrap(next_value, gamma) - value).T, rollout.ended.T
    return jax.lax.scan(earlier, jnp.zeros(len(value)), steps, reverse=True)[1].T


class Categorical(NamedTuple):
    log_probs: Array

    def sample(self, key: Array | None) -> Array:
        return (
            self.log_probs.argmax() if key is None else jax.random.categorical(key, self.log_probs)
        )

    def log_prob(self, action: Array) -> Array:
        return (self.log_probs * jax.nn.one_hot(action, self.log_probs.shape[-1])).sum(-1)

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_probs) * self.log_probs).sum(-1)


class Gaussian(NamedTuple):
    """Its draws are not squashed. The run clips them for the environment alone."""

    mean: Array
    log_std: Array

    def sample(self, key: Array | None) -> Array:
        noise = 0.0 if key is None else jax.random.normal(key, self.mean.shape)
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        noise = (action - self.mean) * jnp.exp(-self.log_std)
        return -(noise**2 / 2 + self.log_std + jnp.log(2 * jnp.pi) / 2).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + jnp.log(2 * jnp.pi * jnp.e) / 2).sum(-1)


class Head(nn.Module):
    """Dense layers with orthogonal first weights, of which the last have this `gain`."""

    hidden: tuple[int, ...]
    activation: str
    dtype: str
    outputs: int
    gain: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        inner, last = nn.initializers.orthogonal(2**0.5), nn.initializers.orthogonal(self.gain)
        for index, width in enumerate(self.hidden):
            x = dense(width, self.dtype, kernel_init=inner, name=f"hidden{index}")(x)
            x = getattr(jax.nn, self.activation)(x)
        return nn.Dense(self.outputs, kernel_init=last, name="output")(x)


class PolicyAndValue(Perception):
    """Maps observations to the policy and the value. The two share only the `encoder`."""

    actor: Head
    critic: Head
    initial_std: float

    def setup(self) -> None:
        super().setup()
        self.returns = Normalizer()
        if not self.spaces.discrete:
            first = nn.initializers.constant(jnp.log(self.initial_std))
            self.log_std = self.param("log_std", first, (self.spaces.action_size,))

    def __call__(self, observation: Any) -> tuple[Categorical | Gaussian, Array]:
        inputs, _ = self.perceive(observation)
        self.returns(jnp.zeros(1))  # This makes its buffers, at `init`.
        return self.policy(inputs), self.value(inputs)

    def policy(self, inputs: Array, mask: Array | None = None) -> Categorical | Gaussian:
        outputs = self.actor(inputs)
        if not self.spaces.discrete:
            return Gaussian(outputs, jnp.broadcast_to(self.log_std, outputs.shape))
        # With an infinity, the entropy of a forbidden action would be 0 * inf.
        return Categorical(
            nn.log_softmax(outputs if mask is None else jnp.where(mask, outputs, -1e9))
        )

    def value(self, inputs: Array) -> Array:
        return self.critic(inputs)[..., 0]

    def reward_scale(self, returns: Array) -> Array:
        """The root mean square of all discounted `returns` so far, these included.

        Their deviation, which is the usual scale, is 0 where every episode earns the same.
        """
        self.returns.update(returns[..., None])
        statistics = self.returns.variables["batch_stats"]
        return jnp.sqrt(statistics["var"][0] + statistics["mean"][0] ** 2) + 1e-12


class Progress(NamedTuple):
    step: Array
    moments: Any  # The optimiser's state.
    returns: Array  # The discounted sum of each open episode's rewards so far.


@dataclass(frozen=True, kw_only=True)
class PPO:
    """An `OnPolicy` algorithm, for discrete and for continuous actions.

    Args:
        hidden: The widths of the hidden layers, in the actor and in the critic.
        activation: relu, leaky_relu, elu, gelu, silu, mish or tanh.
        normalize: Whether observations are standardised by their running statistics.
        encoder: Your own Flax module, or its class, which maps a batch of images to features.
        memory: "gru" for a recurrent state, which follows the observations and the actions.
        memory_size: The size of that state.
        rollout_steps: How many steps each environment takes in a rollout.
        passes: How many times the updates go over a rollout.
        minibatches: How many updates a pass has.
        gamma: The discount factor.
        gae_lambda: From 0 for advantages by one-step TD errors, to 1 for those by whole returns.
        clip: How far the ratio of the new policy to the old may leave 1 before it gains nothing.
        value_weight: The weight of the critic's squared error in the loss.
        entropy_weight: The weight of the policy's entropy.
        initial_std: The first deviation of a continuous action, where actions span -1 to 1.
        scale_rewards: Whether it learns from rewards that are divided by the size of the returns.
        spaces: The environment's spaces, which the run fills in.
        optimizer: The config's optimiser and schedule, which the run fills in.
        dtype: What the networks compute in, which the run fills in.
        envs: How many environments play side by side, which the run fills in.
    """

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    normalize: bool = True
    encoder: Any = None
    memory: str | None = None
    memory_size: int = 64
    rollout_steps: int = 2048
    passes: int = 10
    minibatches: int = 32
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip: float = 0.2
    value_weight: float = 0.5
    entropy_weight: float = 0.0
    initial_std: float = 1.0
    scale_rewards: bool = True

    spaces: Spaces = None  # type: ignore[assignment]
    optimizer: Optimizer = None  # type: ignore[assignment]
    dtype: str | None = None
    envs: int = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        check_settings(self)

    @cached_property
    def model(self) -> PolicyAndValue:
        layers = self.hidden, self.activation, self.dtype or "float32"
        # Small last weights make the first policy nearly the same for every observation.
        actor, critic = Head(*layers, self.spaces.action_size, 0.01), Head(*layers, 1, 1.0)
        return PolicyAndValue(*Perception.fields_for(self), actor, critic, self.initial_std)

    def init(self, key: Array, spaces: Spaces) -> tuple[dict, Progress]:
        """The first variables and state for these `spaces`, drawn from `key`."""
        variables = dict(self.model.init(key, spaces.blank_observation))
        moments = self.optimizer.init(variables["params"])
        return variables, Progress(jnp.int32(0), moments, jnp.zeros(self.envs))

    def act(
        self,
        variables: dict,
        observation: Any,
        key: Array | None,
        mask: Array | None = None,
        memory: Array | None = None,
        previous: Array | None = None,
    ) -> Any:
        """One action, as `Algorithm.act` describes it. With no `key` it is the likeliest."""
        model = self.model.bind(variables)
        inputs, memory = model.perceive(observation, memory, previous)
        action = model.policy(inputs, mask).sample(key)
        return (action, memory) if self.memory else action

    def observe(self, variables: dict, observations: Array, weights: Array) -> dict:
        """The `variables` with the `observations`, by their `weights`, in the normaliser."""
        _, moved = self.model.apply(
            variables, observations, weights, method="observe", mutable="batch_stats"
        )
        return {**variables, **moved}

    def prepare_rollout(
        self, variables: dict, state: Progress, rollout: Batch
    ) -> tuple[dict, Progress, dict]:
        """Each step's `log_prob`, `advantage` and `value_target`, as `OnPolicy` describes it."""
        if self.scale_rewards:
            variables, state, rollout = self._with_scaled_rewards(variables, state, rollout)
        model = self.model.bind(variables)
        seen = model.encode(rollout)
        value, next_value = model.value(seen.observation), model.value(seen.next_observation)
        advantage = advantages(rollout, value, next_value, self.gamma, self.gae_lambda)
        log_prob = model.policy(seen.observation, rollout.mask).log_prob(rollout.action)
        extras = {"log_prob": log_prob, "advantage": advantage, "value_target": value + advantage}
        return variables, state, extras

    def policy_loss(self, ratio: Array, advantage: Array) -> Array:
        """The clipped objective of each step, from its `ratio` pi / pi_old and its `advantage`."""
        clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
        return -jnp.minimum(ratio * advantage, clipped * advantage)

    def update(
        self, variables: dict, state: Progress, batch: Batch, key: Array
    ) -> tuple[dict, Progress, dict, Array]:
        """One step on a minibatch, as `Algorithm.update` describes it."""
        advantage = batch.extras["advantage"]
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)

        def loss(params: dict) -> tuple[Array, tuple[dict, Array]]:
            model = self.model.bind({**variables, "params": params})
            inputs = model.encode(batch).observation
            policy = model.policy(inputs, batch.mask)
            log_ratio = policy.log_prob(batch.action) - batch.extras["log_prob"]
            ratio, errors = jnp.exp(log_ratio), model.value(inputs) - batch.extras["value_target"]
            logs = {
                "actor_loss": self.policy_loss(ratio, advantage).mean(),
                "critic_loss": jnp.square(errors).mean(),
                "entropy": policy.entropy().mean(),
                "approx_kl": (ratio - 1 - log_ratio).mean(),
                "clip_fraction": (abs(ratio - 1) > self.clip).mean(),
            }
            total = logs["actor_loss"] + self.value_weight * logs["critic_loss"]
            return total - self.entropy_weight * logs["entropy"], (logs, abs(errors))

        (value, (logs, errors)), grads = jax.value_and_grad(loss, has_aux=True)(variables["params"])
        params, moments = self.optimizer.apply(
            variables["params"],
            grads,
            state.moments,
            state.step,
            value=value,
            value_fn=lambda params: loss(params)[0],
        )
        state = state._replace(step=state.step + 1, moments=moments)
        return {**variables, "params": params}, state, logs, errors

    def _with_scaled_rewards(
        self, variables: dict, state: Progress, rollout: Batch
    ) -> tuple[dict, Progress, Batch]:
        def later(so_far: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            reward, ended = step
            so_far = self.gamma * so_far + reward
            return jnp.where(ended, 0.0, so_far), so_far

        last, returns = jax.lax.scan(later, state.returns, (rollout.reward.T, rollout.ended.T))
        scale, moved = self.model.apply(
            variables, returns, method="reward_scale", mutable="batch_stats"
        )
        scaled = rollout._replace(reward=rollout.reward / scale)
        return {**variables, **moved}, state._replace(returns=last), scaled
