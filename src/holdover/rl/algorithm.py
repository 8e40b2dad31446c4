"""What an algorithm must provide, and the batch that it learns from."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.rl.envs.spaces import Spaces

PerSample = Float[Array, " batch"]
Observations = Float[Array, "batch observation"]
Actions = Float[Array, "batch action"]
Logs = Mapping[str, Array | tuple[Array, Array]]
Totals = dict[str, tuple[Array, Array]]  # Logs in which every entry is a (sum, count).


class Batch(NamedTuple):
    """Transitions drawn from the replay, with their goals already relabelled, or from a rollout.

    With `replay.window`, every array starts with the axes (batch, window).

    Args:
        observation: The observations. An algorithm gets them raw, as `Spaces` describes them. A
            `Learner`'s loss gets one vector each: normalised, with the features of any images and
            any memory.
        action: The actions taken, in [-1, 1]. Discrete ones are integers from 0, one a sample.
        reward: The rewards, under the relabelled goals. With `replay.n_step`, each is the
            discounted sum over the sample's `steps`.
        next_observation: The observations that followed those steps.
        terminated: Whether the episode ended there. It is false at a time limit, where the target
            must still bootstrap.
        weight: The importance weights of prioritised replay, or ones. An algorithm multiplies its
            losses by them. A `Learner` does so itself, so its losses need not.
        imitation: With `imitate_for`, each sample's behaviour-cloning weight.
        floor: With `value_floor`, a lower bound on each sample's return.
        steps: With `replay.n_step`, how many steps each sample spans. An episode's end cuts it.
        next_action: The action that was taken at `next_observation`. Where the episode ended
            there, it is the episode's last action.
        mask: Which actions were allowed, where the environment's infos say so.
        next_mask: Those that were allowed at `next_observation`.
        valid: With `replay.window`, which steps are real. Past its episode's end a window repeats
            the last step, with a `weight` of 0.
        memory: For an agent with a memory, what it had before each step when that was played: its
            recurrent state, and then its last action as a vector. Recorded data has zeros.
        truncated: In a rollout, whether a time limit ended the episode there.
        extras: In a minibatch of a rollout, its part of what `prepare_rollout` returned.
    """

    observation: Observations
    action: Actions
    reward: PerSample
    next_observation: Observations
    terminated: Bool[Array, " batch"]
    weight: PerSample
    imitation: PerSample | None = None
    floor: PerSample | None = None
    steps: Int[Array, " batch"] | None = None
    next_action: Actions | None = None
    mask: Bool[Array, "batch action"] | None = None
    next_mask: Bool[Array, "batch action"] | None = None
    valid: Bool[Array, "batch window"] | None = None
    memory: Float[Array, "batch window memory"] | None = None
    truncated: Bool[Array, " batch"] | None = None
    extras: Any = None

    @property
    def ended(self) -> Bool[Array, " batch"]:
        """In a rollout, whether the next step belongs to another episode."""
        assert self.truncated is not None
        return self.terminated | self.truncated

    def bootstrap(self, next_value: Float[Array, "*heads batch"], gamma: float) -> Array:
        """The TD target: reward + gamma**steps * next_value, with terminations and the floor.

        Args:
            next_value: The value of `next_observation`. Leading axes may hold critics or quantiles.
            gamma: The discount factor.
        """
        discount = gamma if self.steps is None else gamma ** self.steps.astype(jnp.float32)
        target = self.reward + discount * jnp.where(self.terminated, 0.0, next_value)
        return target if self.floor is None else jnp.maximum(target, self.floor)


@runtime_checkable
class Algorithm(Protocol):
    """An algorithm: three pure functions, which the run compiles.

    A run fills in each of these attributes that the algorithm has and leaves at None: `spaces`,
    `optimizer` (an `Optimizer`, from the config's optimizer and schedule) and `dtype` (what
    `precision` asks the networks to compute in).

    An algorithm that keeps statistics of its observations adds a method
    `observe(variables, observations, weights) -> variables`. It is shown each new transition once.

    To honour action masks, `act` also takes `mask`. An algorithm whose attribute `memory` is set
    has a recurrent state of `memory_size` floats. Its `act` also takes that `memory` and the
    `previous` action as a vector, both zeros at an episode's start, and returns (action, memory).

    For `run.q`, it adds `action_value(variables, observation, action)`, which values one action. It
    takes `memory` and `previous` if `act` does.
    """

    def init(self, key: PRNGKeyArray, spaces: Spaces) -> tuple[Variables, Any]:
        """Returns the first variables, and the first state.

        The variables are all that `act` needs: a dict with `params` and, for buffers,
        `batch_stats`. The state is a pytree of all else, such as target networks and moments.

        Args:
            key: The randomness for the first weights.
            spaces: The sizes of an observation and an action.
        """

    def act(self, variables: Variables, observation: Array, key: PRNGKeyArray | None) -> Array:
        """Returns one action in [-1, 1], which the run scales to the environment's bounds.

        Where `spaces.discrete` is true, it returns one integer below `spaces.action_size`.

        Args:
            variables: As `init` or `update` returned them.
            observation: One raw observation, which is a flat vector unless it has images.
            key: The randomness for exploring, or None for the greedy action.
        """

    def update(
        self, variables: Variables, state: Any, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Variables, Any, Logs, PerSample]:
        """Learns from one batch, and returns (variables, state, logs, errors).

        The run's log shows each epoch's mean of the arrays in `logs`. A value that only some
        updates measure is given as a pair (sum, count). `errors` holds one TD error a sample, from
        which prioritised replay sets its priorities.

        Args:
            variables: The variables so far.
            state: The state so far.
            batch: The transitions to learn from.
            key: This update's randomness.
        """


class OnPolicy(Algorithm, Protocol):
    """An `Algorithm` that learns from its latest rollout, and has no replay.

    A run knows it by its method `prepare_rollout`. It also fills in an attribute `envs` that is
    None, with the number of environments.

    Args:
        rollout_steps: How many steps each environment takes in a rollout.
        passes: How many times `update` gets each of those steps.
        minibatches: Into how many batches a pass is split, at random.
    """

    rollout_steps: int
    passes: int
    minibatches: int

    def prepare_rollout(
        self, variables: Variables, state: Any, rollout: Batch
    ) -> tuple[Variables, Any, Any]:
        """Returns (variables, state, extras), before the updates on a rollout.

        The extras, such as advantages, are a tree of arrays that start with the rollout's two axes.

        Args:
            variables: Those that played the rollout.
            state: The state so far.
            rollout: Its arrays start with the axes (environment, step). Its actions are as `act`
                gave them, before they were clipped to the environment's bounds. At an episode's
                end, `next_observation` is that episode's last.
        """


def is_on_policy(algorithm: Any) -> bool:
    return hasattr(algorithm, "prepare_rollout")


def totals_of(logs: Logs) -> Totals:
    pairs = {name: x if isinstance(x, tuple) else (x, 1) for name, x in logs.items()}
    return {k: (jnp.mean(x, dtype=jnp.float32), jnp.float32(n)) for k, (x, n) in pairs.items()}


def joined_logs(*logs: Logs) -> dict[str, Any]:
    names = [name for group in logs for name in group]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UserError(f"agent: a loss logs the extra `{twice}`, which is taken; rename it")
    return {name: value for group in logs for name, value in group.items()}
