"""How a run calls any `Algorithm`: it supplies the optional parts, and checks what comes back."""

import copy
import inspect
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization, struct
from jaxtyping import Array, PRNGKeyArray

from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.rl.algorithm import Algorithm, Batch, PerSample, Totals, totals_of
from holdover.rl.envs.spaces import Observation, Spaces
from holdover.rl.learner import Learning

_log = logging.getLogger(__name__)


class Counted(struct.PyTreeNode):
    """Adds a count of updates to an algorithm's state. A `Learning` has its own count."""

    step: Array
    state: Any


class View(NamedTuple):
    """All that an agent acts on."""

    observation: Observation
    mask: Any = None
    memory: Any = None  # The algorithm's recurrent state, and then the last action as a vector.


def takes(method: Callable[..., Any], argument: str) -> bool:
    return argument in inspect.signature(method).parameters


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
    # Equal drivers share compiled code, and a subclass may have settings that its `==` overlooks.
    settings: str = ""

    def init(self, key: PRNGKeyArray) -> tuple[Variables, Learning | Counted]:
        match self.algorithm.init(key, self.spaces):
            case ({"params": Mapping() | list() | tuple()} as variables, state):
                if "ema" in variables:
                    raise UserError("agent: the run keeps the name `ema` for its own average")
                if not isinstance(state, Learning):
                    state = Counted(jnp.int32(0), state)
                return _storable((dict(variables), state))
        raise UserError("agent: init must return (variables, state), with a dict of `params`")

    @cached_property
    def memory_size(self) -> int:
        """The length of a `View`'s memory, which is 0 for an algorithm that has none."""
        has_one = takes(self.algorithm.act, "memory") and getattr(self.algorithm, "memory", None)
        return self.algorithm.memory_size + self.spaces.action_size if has_one else 0

    @property
    def is_plain(self) -> bool:
        """Whether the agent acts on one vector and nothing else."""
        return not (self.spaces.images or self.spaces.masked or self.memory_size)

    @property
    def blank_view(self) -> View:
        return self.completed(View(self.spaces.blank_observation))

    def completed(self, view: View) -> View:
        """Without a mask every action is allowed, and without a memory an episode begins."""
        if not (self.spaces.masked or self.memory_size):
            return view
        batch = self.spaces.batch_shape(view.observation)
        if self.spaces.masked and view.mask is None:
            view = view._replace(mask=np.ones((*batch, self.spaces.action_size), bool))
        if self.memory_size and view.memory is None:
            view = view._replace(memory=np.zeros((*batch, self.memory_size), np.float32))
        return view

    def act(self, variables: Variables, view: View, key: PRNGKeyArray | None) -> tuple[Array, Any]:
        """The algorithm's action for one view, and the memory that follows if it is taken."""
        masks = {} if view.mask is None else {"mask": view.mask}
        result = self.algorithm.act(variables, view.observation, key, **masks, **self._past(view))
        action, state = (result, None) if view.memory is None else result
        found, shape = jax.tree.map(jnp.shape, action), self.spaces.blank_action.shape
        if self.spaces.discrete and (found != () or jnp.result_type(action).kind not in "iu"):
            raise UserError(
                "agent: this environment's actions are Discrete, so act must return one integer; "
                "agent=dqn does"
            )
        if found != shape:
            raise UserError(f"agent: act must return one action of shape {shape}, not {found}")
        if state is None:
            return action, None
        return action, jnp.concatenate([state, self.spaces.as_vector(action)])

    def greedy(self, variables: Variables, view: View) -> tuple[Array, Any]:
        """The greedy action within the environment's bounds, for one view or a batch of them."""
        action, memory = self._for_each(view, lambda one: self.act(variables, one, None))(view)
        return self.spaces.rescale(action), memory

    def sample(self, variables: Variables, view: View, key: PRNGKeyArray) -> tuple[Array, Any]:
        """Like `greedy`, but each action is a draw of its own from the algorithm's policy."""
        batch = self.spaces.batch_shape(view.observation)
        keys = jax.random.split(key, math.prod(batch)).reshape(batch)
        action, memory = self._for_each(view, partial(self.act, variables))(view, keys)
        return self.spaces.rescale(action), memory

    def value(self, variables: Variables, view: View, action: Array) -> Array:
        """What the algorithm expects of its `action`, for one view or a batch of them."""

        def of_one(one: View, action: Array) -> Array:
            past = self._past(one)
            return self.algorithm.action_value(variables, one.observation, action, **past)

        return self._for_each(view, of_one)(view, action)

    def observe(self, variables: Variables, vectors: Array | None, weights: Array) -> Variables:
        observe = getattr(self.algorithm, "observe", None)
        return observe(variables, vectors, weights) if observe and self.spaces.parts else variables

    def prepare(
        self, variables: Variables, learning: Learning | Counted, rollout: Batch
    ) -> tuple[Variables, Learning | Counted, Any]:
        state, shape = _own(learning), rollout.weight.shape
        match self.algorithm.prepare_rollout(variables, state, rollout):
            case (variables, state, extras):
                if all(jnp.shape(each)[:2] == shape for each in jax.tree.leaves(extras)):
                    return dict(variables), _with_own(learning, state, learning.step), extras
        raise UserError(
            "agent: prepare_rollout must return (variables, state, extras), and each array of the "
            f"extras must start with the rollout's axes, {shape}"
        )

    def update(
        self, variables: Variables, learning: Learning | Counted, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Variables, Learning | Counted, Totals, PerSample]:
        shape = batch.weight.shape
        match self.algorithm.update(variables, _own(learning), batch, key):
            case (variables, state, Mapping() as logs, errors) if jnp.shape(errors) == shape:
                learning = _with_own(learning, state, learning.step + 1)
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

    def _past(self, view: View) -> dict[str, Array]:
        if view.memory is None:
            return {}
        size = self.algorithm.memory_size
        return {"memory": view.memory[:size], "previous": view.memory[size:]}

    def _for_each(self, view: View, function: Callable[..., Any]) -> Callable[..., Any]:
        for _ in self.spaces.batch_shape(view.observation):
            function = jax.vmap(function)
        return function


def _own(learning: Learning | Counted) -> Any:
    """The state as its algorithm knows it."""
    return learning.state if isinstance(learning, Counted) else learning


def _with_own(learning: Learning | Counted, state: Any, step: Array) -> Learning | Counted:
    return Counted(step, state) if isinstance(learning, Counted) else state.replace(step=step)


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
