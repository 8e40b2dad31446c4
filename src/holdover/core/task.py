"""The state of a run, and the protocol by which the one loop drives any kind of training."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from flax import struct
from jax.typing import ArrayLike

from holdover.core.clock import Clock

Variables = dict[str, Any]
Results = dict[str, Any]  # numbers for the log; an array is a picture, to be kept beside it


class State(struct.PyTreeNode):
    """All that a run carries from step to step. Each field is one item of a checkpoint."""

    model: Variables  # Flax's collections: `params` and `batch_stats`
    trainer: Any  # what only training needs: counters, optimiser state, target networks
    replay: Any = None


class IterationLog(NamedTuple):
    """What one call of `Task.advance` has to tell."""

    counters: Mapping[str, ArrayLike]  # the log shows their last value, such as `step`
    totals: Mapping[str, tuple[ArrayLike, ArrayLike]]  # (sum, count): it shows the epoch's mean


class Workload(NamedTuple):
    """A task's compiled step, ready for `holdover bench` to call over and over."""

    step: Any  # jitted; takes the state first, and gives the next one first
    arguments: tuple[Any, ...]
    from_host: Any  # NumPy arrays, like those that are sent to the device between two calls
    updates: int = 1  # in one call
    stand_in: Any = None  # one update, traced, to count in place of a step that XLA would miscount
    branch_share: float = 1.0  # of updates in which a `lax.cond` takes its dearer branch


class Task(Protocol):
    @property
    def iterations_per_epoch(self) -> int: ...

    @property
    def main_metrics(self) -> tuple[str, ...]:
        """What the run is judged by. Later names break ties; a `test_` one chooses nothing."""

    def init(self) -> State:
        """The first state. Traceable, so that a resume can learn its shape without building it."""

    def advance(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        """Trains for a short while, and may donate `state`. A run can stop after any iteration."""

    def evaluate(self, model: Variables, *, final: bool) -> Results:
        """Scores the model, with no effect on training. `test_` values come only when `final`."""

    def workload(self, state: State) -> Workload:
        """The step that `advance` spends its time in. May donate `state`."""

    def close(self) -> None:
        """Lets go of simulators and files."""
