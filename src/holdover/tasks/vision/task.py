"""What the image tasks have in common. An iteration is a few batches."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from holdover.core.clock import Clock
from holdover.core.task import IterationLog, State, Variables, Workload
from holdover.tasks.gradient import Descent, compiled_start, compiled_step
from holdover.tasks.vision.feed import Feed


@dataclass(frozen=True)
class ImageTask:
    """All of a Task but `main_metrics` and `evaluate`."""

    descent: Descent
    first_variables: Callable[[], Variables]
    feed: Feed
    seed: int

    @property
    def iterations_per_epoch(self) -> int:
        return self.feed.iterations_per_epoch

    def init(self) -> State:
        return compiled_start(self.descent)(self.first_variables())

    def advance(self, state: State, clock: Clock) -> tuple[State, IterationLog]:
        step, losses = compiled_step(self.descent), []
        state = jax.device_put(state, self.descent.placement.state)
        for batch in self.feed.iteration(int(state.trainer["step"])):
            state, loss, rate = step(state, batch, np.uint32(self.seed))
            losses.append(loss)
        totals = {"train_loss": (np.sum(jax.device_get(losses), dtype=float), len(losses))}
        return state, IterationLog({"step": state.trainer["step"], "lr": rate}, totals)

    def workload(self, state: State) -> Workload:
        state, batch = jax.device_put(state, self.descent.placement.state), self.feed.batch(0)
        arguments = (state, batch, np.uint32(self.seed))
        return Workload(compiled_step(self.descent), arguments, jax.tree.map(np.array, batch))

    def close(self) -> None:
        pass


def as_loaded(model: Variables) -> Variables:
    """What `load` will give: the EMA if there is one, and on one device, so that the log agrees."""
    return jax.device_put(jax.device_get(model.get("ema", model)))
