"""Optimisers whose rate follows the run's own step."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike


@dataclass(frozen=True)
class Optimizer:
    """The config's `optimizer` and `schedule`, as a run hands them to an algorithm.

    The two are kept apart because optax counts each transformation's own calls, which would leave
    an actor that is updated every second step half-way through the schedule when the run ends.

    Args:
        transform: An optax transformation that was built for a rate of 1.
        schedule: The rate at each update, which scales the transformation's updates.
        horizon: The run's planned number of updates. A run that goes on holds its final rate.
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

    def logged(self, state: Any, step: ArrayLike) -> dict[str, jax.Array]:
        """The log's `lr` after update number `step`, which left the optimiser's `state`."""
        return {"lr": self.rate(step)}

    def apply(
        self, params: Any, grads: Any, state: optax.OptState, step: ArrayLike, **loss: Any
    ) -> tuple[Any, optax.OptState]:
        """Takes one step, and returns the new parameters and the optimiser's new state.

        Args:
            params: The parameters so far.
            grads: The loss's gradient with respect to them.
            state: The optimiser's state so far.
            step: The number of updates that the run has made, which sets the rate.
        """
        updates, state = self.transform.update(grads, state, params)
        return optax.apply_updates(params, optax.tree.scale(self.rate(step), updates)), state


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
