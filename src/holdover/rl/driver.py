"""How a run calls any `Algorithm`: it supplies the optional parts, and checks what comes back."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import serialization, struct
from jaxtyping import Array, PRNGKeyArray

from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.rl.algorithm import Algorithm, Batch, PerSample, Totals, totals_of
from holdover.rl.envs.spaces import Spaces
from holdover.rl.learner import Learning

_log = logging.getLogger(__name__)


class Counted(struct.PyTreeNode):
    """Adds a count of updates to an algorithm's state. A `Learning` has its own count."""

    step: Array
    state: Any


def filled_in(algorithm: Algorithm, **offered: Any) -> Algorithm:
    """A copy in which each offered attribute that the algorithm leaves at None has its value."""
    filled = copy.copy(algorithm)
    for name, value in offered.items():
        if getattr(algorithm, name, ...) is None:
            object.__setattr__(filled, name, value)  # This works on a frozen dataclass too.
        elif name == "dtype" and value != getattr(algorithm, name, "float32"):
            raise UserError("precision: give your agent an attribute `dtype = None`, or use fp32")
        elif name == "optimizer":
            _log.warning(
                "agent: the config's optimizer and schedule have no effect, because %s has no "
                "attribute `optimizer` that is None",
                type(algorithm).__name__,
            )
    return filled


@dataclass(frozen=True)
class Driver:
    algorithm: Any
    spaces: Spaces

    def init(self, key: PRNGKeyArray) -> tuple[Variables, Learning | Counted]:
        match self.algorithm.init(key, self.spaces):
            case ({"params": Mapping() | list() | tuple()} as variables, state):
                if "ema" in variables:
                    raise UserError("agent: the run keeps the name `ema` for its own average")
                if not isinstance(state, Learning):
                    state = Counted(jnp.int32(0), state)
                return _storable((dict(variables), state))
        raise UserError("agent: init must return (variables, state), with a dict of `params`")

    def act(self, variables: Variables, observation: Array, key: PRNGKeyArray | None) -> Array:
        action = self.algorithm.act(variables, observation, key)
        found, shape = jax.tree.map(jnp.shape, action), self.spaces.blank_action.shape
        if self.spaces.discrete and (found != () or jnp.result_type(action).kind not in "iu"):
            raise UserError(
                "agent: this environment's actions are Discrete, so act must return one integer; "
                "agent=dqn does"
            )
        if found != shape:
            raise UserError(f"agent: act must return one action of shape {shape}, not {found}")
        return action

    def greedy(self, variables: Variables, observation: Array) -> Array:
        """The greedy action within the environment's bounds, for one observation or a batch."""
        signature = "(o)->()" if self.spaces.discrete else "(o)->(a)"
        act = jnp.vectorize(lambda one: self.act(variables, one, None), signature=signature)
        return self.spaces.rescale(act(observation))

    def sample(self, variables: Variables, observation: Array, key: PRNGKeyArray) -> Array:
        """Like `greedy`, but each action is a draw of its own from the algorithm's policy."""
        rows = observation.reshape(-1, observation.shape[-1])
        keys = jax.random.split(key, len(rows))
        actions = jax.vmap(self.act, in_axes=(None, 0, 0))(variables, rows, keys)
        return self.spaces.rescale(actions.reshape(observation.shape[:-1] + actions.shape[1:]))

    def observe(self, variables: Variables, observations: Array, weights: Array) -> Variables:
        observe = getattr(self.algorithm, "observe", None)
        return observe(variables, observations, weights) if observe else variables

    def update(
        self, variables: Variables, learning: Learning | Counted, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Variables, Learning | Counted, Totals, PerSample]:
        is_counted, shape = isinstance(learning, Counted), batch.weight.shape
        state = learning.state if isinstance(learning, Counted) else learning
        match self.algorithm.update(variables, state, batch, key):
            case (variables, state, Mapping() as logs, errors) if jnp.shape(errors) == shape:
                step = learning.step + 1
                learning = Counted(step, state) if is_counted else state.replace(step=step)
                return dict(variables), learning, totals_of(logs), errors
        raise UserError(
            "agent: update must return (variables, state, a dict of logs, errors), "
            f"with one error a sample, of shape {shape}"
        )

    def counters(self, learning: Learning | Counted) -> dict[str, Array]:
        """The critic's rate in the last update, if the algorithm uses the run's schedule."""
        optimizer: Any = getattr(self.algorithm, "optimizer", None)
        if not hasattr(optimizer, "at_rate"):
            return {}
        moments = learning.optimizer if isinstance(learning, Learning) else {}
        critics = optimizer.at_rate(getattr(self.algorithm, "critic_lr", None))
        return critics.logged(moments.get("critic", learning), learning.step - 1)

    @property
    def policy_delay(self) -> int:
        return getattr(self.algorithm, "policy_delay", 1)


def _storable(tree: Any) -> Any:
    """The tree as a checkpoint would give it back. Refuses what a checkpoint cannot hold."""
    stored = serialization.to_state_dict(tree)
    for path, leaf in jax.tree.leaves_with_path(stored, lambda x: not isinstance(x, dict | None)):
        is_array = hasattr(leaf, "dtype") and not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        if not (leaf.size if is_array else isinstance(leaf, int | float)):
            raise UserError(
                f"agent: a checkpoint cannot hold `{path[-1].key}` of what init returns; use "
                "arrays of numbers that are not empty, in dicts, tuples or flax.struct dataclasses"
            )
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)
