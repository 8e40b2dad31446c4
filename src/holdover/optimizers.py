"""Optimisers whose rate follows the run's own step."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from holdover.errors import UserError, blame

# From a schedule and the present count to what a user's function is given as its rate.
_Form = Callable[[optax.Schedule, ArrayLike], Any]


@dataclass(frozen=True)
class Optimizer:
    """The config's `optimizer` and `schedule`, as a run hands them to an algorithm.

    The two are kept apart because optax counts each transformation's own calls, which would leave
    an actor that is updated every second step half-way through the schedule when the run ends.

    Args:
        transform: An optax transformation that was built for a rate of 1.
        schedule: The rate at each update, which scales the transformation's updates.
        horizon: The schedule's length in updates. Past it, the final rate is held.
        scale: A factor on the whole schedule.
        base_lr: The rate that the schedule was built from.
    """

    transform: optax.GradientTransformation
    schedule: optax.Schedule
    horizon: int
    scale: float = 1.0
    base_lr: float = 1.0

    def rate(self, step: ArrayLike) -> jax.Array:
        """The learning rate of update number `step`, counted from 0."""
        return self.scale * jnp.asarray(self.schedule(jnp.minimum(step, self.horizon - 1)))

    def at_rate(self, lr: float | None) -> Self:
        """The same optimiser and schedule with `lr` in place of `base_lr`. None keeps that."""
        return replace(self, scale=lr / self.base_lr) if lr else self

    def init(self, params: Any) -> optax.OptState:
        """The optimiser's first state for `params`."""
        return self.transform.init(params)

    def apply(
        self, params: Any, grads: Any, state: Any, step: ArrayLike, **loss: Any
    ) -> tuple[Any, optax.OptState]:
        """Takes one step, and returns the new parameters and the optimiser's new state.

        Args:
            params: The parameters so far.
            grads: The loss's gradient with respect to them.
            state: The optimiser's state so far.
            step: The number of updates that the run has made, which sets the rate.
            loss: The loss's `value`, and the `value_fn` that computes it from parameters. Only
                such optimisers as Polyak's and L-BFGS need them.
        """
        updates, state = self.transform.update(grads, state, params)
        return optax.apply_updates(params, optax.tree.scale(self.rate(step), updates)), state

    def logged(self, state: Any, step: ArrayLike) -> dict[str, jax.Array]:
        """The log's `lr` after an update, or nothing if the optimiser does not use its rate.

        Args:
            state: The state that the update left, or any tree that holds it. Where that holds
                several, the critic's counts.
            step: The number of that update.
        """
        return {"lr": self.rate(step)}


class OptaxState(NamedTuple):
    inner: optax.OptState  # as `_storable` leaves it
    calls: jax.Array
    lr: jax.Array | None  # The rate that the last call read, or None if no call reads one.


@dataclass(frozen=True, kw_only=True)
class OptaxOptimizer(Optimizer):
    """A user's optimiser. It is handed the schedule, since its rate need not be a mere factor.

    Args:
        make: A function of the rate, such as `optax.lion`. It comes after `transform`.
        is_constant: Whether the schedule always gives `base_lr`.
    """

    make: Callable[[Any], optax.GradientTransformation]
    is_constant: bool = False

    def init(self, params: Any) -> OptaxState:
        form, reads_rate = self._form(params)
        inner = jax.tree.map(_storable, self._chain(form(self.rate, 0)).init(params))
        return OptaxState(inner, jnp.int32(0), jnp.float32(0) if reads_rate else None)

    def apply(
        self, params: Any, grads: Any, state: OptaxState, step: ArrayLike, **loss: Any
    ) -> tuple[Any, OptaxState]:
        form, reads_rate = self._form(params)
        last_read = jax.new_ref(jnp.float32(0))  # Unlike a variable, it can be set in a `cond`.

        def schedule(count: ArrayLike) -> jax.Array:
            # An optimiser counts for itself: MultiSteps, for one, once in several calls. A network
            # that sat out some of the run's updates is moved on by as many.
            rate = self.rate(count + (step - state.calls))
            last_read[...] = jnp.float32(rate)
            return rate

        first = jax.eval_shape(self._chain(form(self.rate, 0)).init, params)
        inner = jax.tree.map(_restored, first, state.inner)
        with blame("optimizer"):
            transform = self._chain(form(schedule, state.calls))
            updates, inner = transform.update(grads, inner, params, grad=grads, **loss)
        lr = last_read[...] if reads_rate else None
        state = OptaxState(jax.tree.map(_storable, inner), state.calls + 1, lr)
        return optax.apply_updates(params, updates), state

    def logged(self, state: Any, step: ArrayLike) -> dict[str, jax.Array]:
        nodes = jax.tree.leaves_with_path(state, lambda node: isinstance(node, OptaxState))
        nodes.sort(key=lambda item: "critic" not in jax.tree_util.keystr(item[0]))
        lr = next((node.lr for _, node in nodes if isinstance(node, OptaxState)), None)
        return {} if lr is None else {"lr": lr}

    def _chain(self, rate: Any) -> optax.GradientTransformationExtraArgs:
        return optax.chain(self.transform, self.make(rate))

    def _form(self, params: Any) -> tuple[_Form, bool]:
        """The first form of the rate that `make` takes, and whether an update then reads it.

        A function that computes with the rate, as in `optax.scale(-lr)`, needs a number, and one
        that branches on it needs a number that is known before the step is traced.
        """
        forms: list[_Form] = [lambda schedule, _: schedule, lambda schedule, now: schedule(now)]
        for form in forms:
            with suppress(Exception):
                return form, self._reads_rate(form, params)

        def constant(*_: Any) -> float:
            return self.scale * self.base_lr

        with blame("optimizer: it cannot take a step"):
            self._reads_rate(constant, params)
        if not self.is_constant:
            raise UserError(
                "optimizer: it takes only a plain float as its rate, so it can follow no schedule; "
                "pass the rate on to optax as it is, or set schedule=fixed schedule.warmup=0"
            )
        return constant, False

    def _reads_rate(self, form: _Form, params: Any) -> bool:
        """Traces one update, which raises if `make` cannot take the rate in this form."""

        def update(rate: jax.Array, params: Any) -> Any:
            state = self._chain(form(self.rate, 0)).init(params)
            loss = {"value": jnp.float32(0), "grad": params, "value_fn": optax.tree.sum}
            return self._chain(form(lambda _: rate, 0)).update(params, state, params, **loss)

        jaxpr = jax.make_jaxpr(update)(jnp.float32(1), params).jaxpr
        return any(atom is jaxpr.invars[0] for equation in jaxpr.eqns for atom in equation.invars)


def regularized(
    transform: optax.GradientTransformation, *, clip_norm: float | None, l2: float
) -> optax.GradientTransformation:
    """Clips the gradient's global norm, then adds l2 * kernel to it, in Caffe's order."""
    return optax.chain(
        optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity(),
        optax.add_decayed_weights(l2, mask=kernels) if l2 else optax.identity(),
        transform,
    )


def kernels(params: Any) -> Any:
    """The mask for weight decay: true for kernels, false for biases, scales and embeddings."""
    return jax.tree.map_with_path(
        lambda path, _: bool(path) and getattr(path[-1], "key", None) == "kernel", params
    )


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _storable(leaf: Any) -> jax.Array | None:
    """A checkpoint can hold neither a random key nor an empty array."""
    array = jax.random.key_data(leaf) if _is_key(leaf) else leaf
    # The copy parts a state that starts as the parameters from them, and fixes its type.
    return jnp.array(array, jnp.result_type(array)) if jnp.size(array) else None


def _restored(like: Any, stored: jax.Array | None) -> jax.Array:
    if stored is None:
        return jnp.zeros_like(like)
    return jax.random.wrap_key_data(stored) if _is_key(like) else stored
