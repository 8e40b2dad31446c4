"""Optimisers whose rate follows the run's own step."""

import functools
import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from holdover.core.randomness import is_key
from holdover.errors import UserError, blame

# From a schedule and the present count to what a user's function is given as its rate.
_Form = Callable[[optax.Schedule, ArrayLike], Any]
_FORMS: tuple[_Form, ...] = (lambda schedule, _: schedule, lambda schedule, now: schedule(now))
# What an update is told about the loss. Most optimisers ignore what they do not need; SAM does not.
_EXTRAS = (("value", "grad", "value_fn"), ("grad_fn",), ())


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
        factors: Pairs of a top-level layer and a further factor on its rate.
        accumulate: How many calls of `apply` make one update, from the mean of their gradients.
    """

    transform: optax.GradientTransformation
    schedule: optax.Schedule
    horizon: int
    scale: float = 1.0
    base_lr: float = 1.0
    factors: tuple[tuple[str, float], ...] = ()
    accumulate: int = 1

    def rate(self, step: ArrayLike) -> jax.Array:
        """The learning rate of update number `step`, counted from 0."""
        return self.scale * jnp.asarray(self.schedule(jnp.minimum(step, self.horizon - 1)))

    def at_rate(self, lr: float | None) -> Self:
        """The same optimiser and schedule with `lr` in place of `base_lr`. None keeps that."""
        return replace(self, scale=lr / self.base_lr) if lr else self

    def init(self, params: Any) -> optax.OptState:
        """The optimiser's first state for `params`."""
        return self._accumulating(self.transform).init(params)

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
        updates, state = self._accumulating(self.transform).update(grads, state, params)
        return self._moved(params, optax.tree.scale(self.rate(step), updates)), state

    def logged(self, state: Any, step: ArrayLike) -> dict[str, jax.Array]:
        """The log's `lr` after an update, or nothing if the optimiser does not use its rate.

        Args:
            state: The state that the update left, or any tree that holds it. Where that holds
                several, the critic's counts.
            step: The number of that update.
        """
        return {"lr": self.rate(step)}

    def to_score(self, params: Any, state: Any) -> Any:
        """The parameters to evaluate, or None if they are those that it trains.

        Args:
            params: The parameters that it trains.
            state: The optimiser's state. A schedule-free optimiser's has an average in it.
        """
        return None

    def _accumulating(self, transform: Any) -> Any:
        if self.accumulate == 1:
            return transform
        return optax.MultiSteps(transform, self.accumulate).gradient_transformation()

    def _moved(self, params: Any, updates: Any) -> Any:
        slowed = {name: optax.tree.scale(factor, updates[name]) for name, factor in self.factors}
        return optax.apply_updates(params, updates | slowed if slowed else updates)


class OptaxState(NamedTuple):
    inner: optax.OptState  # as `_storable` leaves it
    calls: jax.Array
    lr: jax.Array | None  # The rate of the last call, or None if that is not known.


class _Calling(NamedTuple):
    """How a user's optimiser is called."""

    form: _Form
    extras: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class OptaxOptimizer(Optimizer):
    """A user's optimiser. It is handed the schedule, since its rate need not be a mere factor.

    Args:
        make: A function of the rate, such as `optax.lion`. It comes after `transform`.
        is_constant: Whether the schedule always gives `base_lr`.
        typed: The keys that the command line gave for the rate.
    """

    make: Callable[[Any], optax.GradientTransformation]
    is_constant: bool = False
    typed: tuple[str, ...] = field(default=(), compare=False)

    def init(self, params: Any) -> OptaxState:
        calling = self._calling(params)
        self._check_typed(calling, params)
        inner = jax.tree.map(_storable, self._chain(calling.form(self.rate, 0)).init(params))
        if self.factors and _states_in(inner, optax.contrib.ScheduleFreeState):
            raise UserError(
                "optimizer: a schedule-free one cannot take a rate for each layer; "
                "make model.backbone_lr and model.layer_decay null"
            )
        lr = jnp.float32(0) if self._knows_rate(calling, params) else None
        return OptaxState(inner, jnp.int32(0), lr)

    def apply(
        self, params: Any, grads: Any, state: OptaxState, step: ArrayLike, **loss: Any
    ) -> tuple[Any, OptaxState]:
        form, extras = self._calling(params)
        last_read = jax.new_ref(jnp.float32(0))  # Unlike a variable, it can be set in a `cond`.
        updates_made = state.calls // self.accumulate

        def schedule(count: ArrayLike) -> jax.Array:
            # An optimiser counts for itself: MultiSteps, for one, once in several calls. A network
            # that sat out some of the run's updates is moved on by as many.
            rate = self.rate(count + (step - updates_made))
            last_read[...] = jnp.float32(rate)
            return rate

        first = jax.eval_shape(self._chain(form(self.rate, 0)).init, params)
        inner = jax.tree.map(_restored, first, state.inner)
        with blame("optimizer"):
            transform = self._chain(form(schedule, updates_made))
            updates, inner = transform.update(grads, inner, params, **_told(extras, grads, **loss))
        cuts = [each.scale for each in _states_in(inner, optax.contrib.ReduceLROnPlateauState)]
        lr = None if state.lr is None else jnp.float32(math.prod(cuts, start=last_read[...]))
        state = OptaxState(jax.tree.map(_storable, inner), state.calls + 1, lr)
        return self._moved(params, updates), state

    def logged(self, state: Any, step: ArrayLike) -> dict[str, jax.Array]:
        nodes = jax.tree.leaves_with_path(state, lambda node: isinstance(node, OptaxState))
        nodes.sort(key=lambda item: "critic" not in jax.tree_util.keystr(item[0]))
        lr = next((node.lr for _, node in nodes if isinstance(node, OptaxState)), None)
        return {} if lr is None else {"lr": lr}

    def to_score(self, params: Any, state: OptaxState) -> Any:
        averaging = _states_in(state.inner, optax.contrib.ScheduleFreeState)
        with blame("optimizer"):
            return functools.reduce(_schedule_free_params, averaging, params) if averaging else None

    def _chain(self, rate: Any) -> optax.GradientTransformationExtraArgs:
        return self._accumulating(optax.chain(self.transform, self.make(rate)))

    def _constant(self, *_: Any) -> float:
        return self.scale * self.base_lr

    def _calling(self, params: Any) -> _Calling:
        """The first form of the rate that `make` takes, and the most extras.

        A function that computes with the rate, as in `optax.scale(-lr)`, needs a number, and one
        that branches on it needs a number that is known before the step is traced.
        """
        ways = itertools.product((*_FORMS, self._constant), _EXTRAS)
        calling = next((way for way in map(_Calling._make, ways) if self._works(way, params)), None)
        if calling is None:
            calling = _Calling(self._constant, _EXTRAS[0])
            with blame("optimizer: it cannot take a step"):
                self._uses_of_rate(calling, params)
        if self.accumulate > 1 and not self._works(calling._replace(extras=()), params):
            raise UserError(
                "accumulate: your optimiser asks for the loss or for a second gradient, and would "
                "get those of one batch only; set accumulate=1"
            )
        if calling.form not in _FORMS and not self.is_constant:
            raise UserError(
                "optimizer: it takes only a plain float as its rate, so it can follow no schedule; "
                "pass the rate on to optax as it is, or set schedule=fixed schedule.warmup=0"
            )
        return calling

    def _works(self, calling: _Calling, params: Any) -> bool:
        with suppress(Exception):
            self._uses_of_rate(calling, params)
            return True
        return False

    def _uses_of_rate(self, calling: _Calling, params: Any) -> list[Any]:
        """Traces one update, which raises if the optimiser cannot be called in this way."""

        def update(rate: jax.Array, params: Any) -> Any:
            state = self._chain(calling.form(self.rate, 0)).init(params)
            told = _told(calling.extras, params, value=jnp.float32(0), value_fn=optax.tree.sum)
            return self._chain(calling.form(lambda _: rate, 0)).update(
                params, state, params, **told
            )

        return _uses_of_first(jax.make_jaxpr(update)(jnp.float32(1), params).jaxpr)

    def _knows_rate(self, calling: _Calling, params: Any) -> bool:
        """Whether the updates apply the rate that they are given, and not one made from it."""
        uses = self._uses_of_rate(calling, params)
        if not uses or (calling.form is _FORMS[1] and all(map(_rescales, uses))):
            return False
        # Where it keeps a schedule although its rate is a number, that schedule is its own.
        if not self._works(_Calling(self._constant, calling.extras), params):
            return True
        state = jax.eval_shape(self._chain(self._constant()).init, params)
        injected = _states_in(state, optax.InjectStatefulHyperparamsState)
        scaled = _states_in(state, optax.ScaleByScheduleState)
        return not (scaled or any(each.hyperparams_states for each in injected))

    def _check_typed(self, calling: _Calling, params: Any) -> None:
        if not self.typed or calling.form not in _FORMS or self._uses_of_rate(calling, params):
            return

        def init(rate: jax.Array, params: Any) -> Any:
            return self._chain(calling.form(lambda _: rate, 0)).init(params)

        # Rprop starts from the rate, and then follows no schedule.
        starts_from_it = _uses_of_first(jax.make_jaxpr(init)(jnp.float32(1), params).jaxpr)
        for key in self.typed:
            if not (starts_from_it and key.endswith("_lr")):
                raise UserError(
                    f"{key} has no effect, because your optimiser's updates do not use the rate "
                    "that it is given; pass that rate on to optax, or leave the key out"
                )


def _told(extras: tuple[str, ...], grads: Any, **loss: Any) -> dict[str, Any]:
    known = {"grad": grads, **loss}
    if "value_fn" in loss:
        known["grad_fn"] = lambda params, _step: jax.grad(loss["value_fn"])(params)
    own = loss.keys() - {"value", "value_fn"}  # A user's algorithm may give more.
    return {name: value for name, value in known.items() if name in extras or name in own}


def _uses_of_first(jaxpr: Any) -> list[Any]:
    """The equations that read a traced function's first argument."""
    return [each for each in jaxpr.eqns if any(atom is jaxpr.invars[0] for atom in each.invars)]


def _rescales(equation: Any) -> bool:
    """Whether it is such as `lr / 10`."""
    factors = [atom.val for atom in equation.invars if hasattr(atom, "val")]
    return equation.primitive.name in ("mul", "div") and any(abs(x) != 1 for x in factors)


def _states_in(state: Any, kind: Any) -> list[Any]:
    nodes = jax.tree.leaves(state, lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _schedule_free_params(params: Any, state: Any) -> Any:
    """Under `optax.partition`, the state holds only some of the parameters."""

    def to_score(trained: jax.Array, z: Any) -> Any:
        if not isinstance(z, jax.Array):
            return trained
        average = optax.contrib.schedule_free_eval_params(state._replace(z=z), trained)
        return average.astype(trained.dtype)

    return jax.tree.map(to_score, params, state.z)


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


def _storable(leaf: Any) -> jax.Array | None:
    """A checkpoint can hold neither a random key nor an empty array."""
    array = jax.random.key_data(leaf) if is_key(leaf) else leaf
    # The copy parts a state that starts as the parameters from them, and fixes its type.
    return jnp.array(array, jnp.result_type(array)) if jnp.size(array) else None


def _restored(like: Any, stored: jax.Array | None) -> jax.Array:
    if stored is None:
        return jnp.zeros_like(like)
    return jax.random.wrap_key_data(stored) if is_key(like) else stored
