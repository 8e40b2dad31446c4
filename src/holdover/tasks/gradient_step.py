"""One step of gradient descent, with EMA, frozen layers and sharding. A task brings the loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from holdover.config.optimization import Plateau
from holdover.core.compiling import WIDE_VECTORS, code_cache
from holdover.core.modules import wanted_by
from holdover.core.randomness import is_key, key_for
from holdover.core.task import State, Variables, live, moving_average, with_first_average
from holdover.errors import UserError
from holdover.machine.devices import Device
from holdover.optimizers import Optimizer

Logs = dict[str, Array]
# (variables, batch, key) -> (the mean loss, the collections that it changed, extras to log)
# It may also take an argument `step`.
Loss = Callable[..., tuple[Array, Variables, Logs]]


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

    def of_batch(self, own_rows: Any) -> Any:
        """The whole batch, of which this process gives its own rows."""
        if self.batch.is_fully_addressable:
            return jax.device_put(own_rows, self.batch)

        def join(rows: Any) -> Array:
            if is_key(rows):  # NumPy cannot hold typed keys.
                bits = join(jax.random.key_data(rows))
                return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(rows))
            return jax.make_array_from_process_local_data(self.batch, np.asarray(rows))

        return jax.tree.map(join, own_rows)

    def of_state(self, state: State) -> State:
        """Every process gives its own copy, so nothing passes between them."""
        if self.state.is_fully_addressable:
            return jax.device_put(state, self.state)

        def spread(leaf: Array) -> Array:
            copies = [jax.device_put(leaf, device) for device in self.state.mesh.local_devices]
            return jax.make_array_from_single_device_arrays(leaf.shape, self.state, copies)

        return jax.tree.map(spread, state)

    def own_copy(self, state: State) -> State:
        """Arrays that this process can compute with alone, as its callbacks do."""
        if self.state.is_fully_addressable:
            return state
        return jax.tree.map(lambda leaf: leaf.addressable_data(0), state)


@dataclass(frozen=True)
class GradientStep:
    loss: Loss
    optimizer: Optimizer
    placement: Placement
    ema: float | None = None
    trainable: tuple[str, ...] | None = None  # The top-level layers that learn, or None for all.
    plateau: Plateau | None = None

    def start(self, variables: Variables) -> State:
        learning = self._learning(variables["params"])
        moments = self.optimizer.init(learning)
        is_averaged = self.ema is not None or self.optimizer.to_score(learning, moments) is not None
        model = with_first_average(variables) if is_averaged else variables
        cuts = {"plateau": self.plateau.cutter().init(learning)} if self.plateau else {}
        return State(model, {"step": jnp.int32(0), "optimizer": moments, **cuts})

    def step(self, state: State, batch: Any, seed: Array) -> tuple[State, Logs, Logs]:
        """Returns the next state, the loss and its extras, and the `lr` if one was used."""
        variables = live(state.model)
        step, params = state.trainer["step"], variables["params"]
        optimizer, update = self.optimizer, step // self.optimizer.accumulate
        if self.plateau:
            optimizer = replace(optimizer, scale=state.trainer["plateau"].scale)
        asked = wanted_by(self.loss, {"step": update})

        def objective(learning: Any) -> tuple[Array, Any]:
            key = key_for(seed, "step", step)
            match self.loss(variables | {"params": params | learning}, batch, key, **asked):
                case (loss, Mapping() as changed, Mapping() as extras) if (
                    "train_loss" not in extras
                ):
                    return loss, (changed, extras)
            raise UserError("loss: must return (the mean loss, changed collections, extras to log)")

        learning = self._learning(params)
        (loss, (changed, extras)), grads = jax.value_and_grad(objective, has_aux=True)(learning)
        given = {"value": loss, "value_fn": lambda learning: objective(learning)[0]}
        moments = state.trainer["optimizer"]
        learning, moments = optimizer.apply(learning, grads, moments, update, **given)
        model = {**variables, **changed, "params": params | learning}
        to_score = optimizer.to_score(learning, moments)
        scored = model if to_score is None else model | {"params": params | to_score}
        if self.ema is not None:
            model["ema"] = moving_average(state.model["ema"], scored, self.ema, update)
            if optimizer.accumulate > 1:
                is_whole = (step + 1) % optimizer.accumulate == 0
                model["ema"] = optax.tree.where(is_whole, model["ema"], state.model["ema"])
        elif to_score is not None:
            model = model | {"ema": jax.tree.map(jnp.copy, scored)}
        trainer = state.trainer | {"step": step + 1, "optimizer": moments}
        logged = {"train_loss": loss} | {name: jnp.mean(x) for name, x in extras.items()}
        return State(model, trainer), logged, optimizer.logged(moments, update)

    def _learning(self, params: Variables) -> Variables:
        return params if self.trainable is None else {name: params[name] for name in self.trainable}


@code_cache
def compiled_start(step: GradientStep) -> Any:
    return jax.jit(step.start)


@code_cache
def compiled_step(step: GradientStep) -> Any:
    """One call a step: on the CPU, a convolution inside `lax.scan` runs many times slower."""
    shardings = step.placement.state
    return jax.jit(
        step.step, donate_argnums=0, out_shardings=shardings, compiler_options=WIDE_VECTORS
    )
