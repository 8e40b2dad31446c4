"""The gradient step that image tasks share: EMA, frozen parts and sharding. They bring the loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, PRNGKeyArray

from holdover.core.randomness import key_for
from holdover.core.task import State, Variables
from holdover.machine.devices import Device
from holdover.optimizers import Optimizer

# (variables, batch, key) -> (the mean loss, the collections that the forward pass changed)
Loss = Callable[[Variables, Any, PRNGKeyArray], tuple[Array, Variables]]


class Placement(NamedTuple):
    """Every device holds the whole state and a part of each batch.

    The step is written for the whole batch and XLA divides it, so batch statistics span devices.
    """

    state: NamedSharding
    batch: NamedSharding

    @classmethod
    def across(cls, devices: Sequence[Device]) -> "Placement":
        mesh = Mesh(np.array(devices), ("batch",))
        return cls(
            NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))
        )


@dataclass(frozen=True)
class Descent:
    loss: Loss
    optimizer: Optimizer
    placement: Placement
    ema: float | None = None
    only: tuple[str, ...] | None = None  # the layers that learn, where the rest are frozen

    def start(self, variables: Variables) -> State:
        average = {} if self.ema is None else {"ema": jax.tree.map(jnp.copy, variables)}
        moments = self.optimizer.init(self._learning(variables["params"]))
        return State(variables | average, {"step": jnp.int32(0), "optimizer": moments})

    def step(self, state: State, batch: Any, seed: Array) -> tuple[State, Array, Array]:
        """Also gives the loss, and the rate that was applied."""
        variables = {name: value for name, value in state.model.items() if name != "ema"}
        step, params = state.trainer["step"], variables["params"]

        def objective(learning: Any) -> tuple[Array, Variables]:
            key = key_for(seed, "step", step)
            return self.loss(variables | {"params": params | learning}, batch, key)

        learning = self._learning(params)
        (loss, changed), grads = jax.value_and_grad(objective, has_aux=True)(learning)
        learning, moments = self.optimizer.apply(learning, grads, state.trainer["optimizer"], step)
        model = {**variables, **changed, "params": params | learning}
        if self.ema is not None:
            model["ema"] = moving_average(state.model["ema"], model, self.ema, step)
        trainer = {"step": step + 1, "optimizer": moments}
        return State(model, trainer), loss, self.optimizer.rate(step)

    def _learning(self, params: Variables) -> Variables:
        return params if self.only is None else {name: params[name] for name in self.only}


@lru_cache(maxsize=4)
def compiled_start(descent: Descent) -> Any:
    return jax.jit(descent.start)


@lru_cache(maxsize=4)  # bounded, so that a long sweep lets go of old code
def compiled_step(descent: Descent) -> Any:
    """One call a step: on the CPU, a convolution inside `lax.scan` runs many times slower."""
    return jax.jit(descent.step, donate_argnums=0, out_shardings=descent.placement.state)


def moving_average(average: Any, live: Any, decay: float, step: Array) -> Any:
    """Of parameters and buffers alike. The decay starts low, to forget the random start."""
    kept = jnp.minimum(decay, (1 + step) / (10 + step))

    def blend(old: Array, new: Array) -> Array:
        # In this form, unlike optax's, a value that never changes keeps its bits.
        is_float = jnp.issubdtype(new.dtype, jnp.floating)
        return (new + kept * (old - new)).astype(new.dtype) if is_float else new

    return jax.tree.map(blend, average, live)
