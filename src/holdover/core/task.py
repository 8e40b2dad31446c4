"""The state of a run, and the interface by which the one loop drives any kind of training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from holdover.core.clock import Clock

Variables = dict[str, Any]
Results = dict[str, Any]  # By name: numbers for the log, pictures in uint8, and Predictions.


class State(struct.PyTreeNode):
    """All that a run carries from step to step. Each field is one item of a checkpoint.

    Args:
        model: Flax's collections, `params` and `batch_stats`, and `ema` where a moving average of
            both is kept. This is what `holdover.load` gives.
        trainer: What only training needs, such as counters, optimiser state and target networks.
        replay: An agent's stored transitions.
    """

    model: Variables
    trainer: Any
    replay: Any = None


class IterationLog(NamedTuple):
    """What one call of `Task.advance` adds to the log.

    Args:
        counters: Values such as `step` and `lr`, of which the log shows an epoch's last.
        totals: A (sum, count) for each name, of which the log shows the epoch's mean.
    """

    counters: Mapping[str, ArrayLike]
    totals: Mapping[str, tuple[ArrayLike, ArrayLike]]


class Predictions(NamedTuple):
    """A whole split's outputs, which `Task.evaluate` offers to the functions in `metrics`.

    It stands in the results under the split's name, such as `val`.

    Args:
        outputs: What the model gave, with one row an example.
        labels: What it should have given.
    """

    outputs: Any
    labels: Any


class Workload(NamedTuple):
    """A task's compiled step, ready for `holdover bench` to call over and over.

    Args:
        step: A jitted function that takes the state first, and returns the next state first.
        arguments: Its arguments.
        from_host: NumPy arrays like those that are sent to the device between two calls.
        updates: How many updates one call makes.
        stand_in: One update, traced, to be counted in place of a step that XLA would miscount.
        branch_share: The fraction of updates in which a `lax.cond` takes its dearer branch.
    """

    step: Any
    arguments: tuple[Any, ...]
    from_host: Any = ()
    updates: int = 1
    stand_in: Any = None
    branch_share: float = 1.0


class Task(ABC):
    """One kind of training. It keeps nothing between calls that is not in the State.

    An epoch is `iterations_per_epoch` calls of `advance`, and a run can stop after any of them.
    """

    @property
    def iterations_per_epoch(self) -> int:
        return 1

    @abstractmethod
    def init(self, seed: int) -> State:
        """The first state. It must be traceable, so that a resume can learn its shape cheaply.

        Args:
            seed: The run's seed, or another one when a callback asks for a fresh state.
        """

    @abstractmethod
    def advance(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        """Trains for a short while: a few batches, or one cycle of an agent.

        Args:
            state: The state so far, which may be donated.
            clock: `with clock.measure("NAME_time")` adds a time to the log.
        """

    @abstractmethod
    def evaluate(self, model: Variables, *, final: bool) -> Results:
        """Scores the model, with no effect on training.

        Args:
            model: The `model` of the state.
            final: Whether training has ended. Only then may the results hold `test_` values.
        """

    def workload(self, state: State) -> Workload:
        """The step that `holdover bench` times: by default `advance`, compiled as a whole.

        Args:
            state: The first state, which may be donated.
        """
        return Workload(jax.jit(partial(self.advance, clock=Clock()), donate_argnums=0), (state,))

    def close(self) -> None:  # noqa: B027 (most tasks hold nothing)
        """Lets go of simulators and files."""


def live(model: Variables) -> Variables:
    """The variables that are trained, without the moving average that may lie beside them."""
    return {name: part for name, part in model.items() if name != "ema"}


def averaged(model: Variables) -> Variables:
    """The variables that are evaluated and loaded: the average, where the model keeps one."""
    return model.get("ema", model)


def with_first_average(variables: Variables) -> Variables:
    return {**variables, "ema": jax.tree.map(jnp.copy, variables)}


def moving_average(average: Any, latest: Any, decay: float, step: ArrayLike) -> Any:
    """Averages parameters and buffers alike. The decay starts low, to forget the random start."""
    kept = jnp.minimum(decay, (1 + step) / (10 + step))

    def blend(old: jax.Array, new: jax.Array) -> jax.Array:
        # In this form, unlike optax's, a value that never changes keeps its bits.
        is_float = jnp.issubdtype(new.dtype, jnp.floating)
        return (new + kept * (old - new)).astype(new.dtype) if is_float else new

    return jax.tree.map(blend, average, latest)
