"""Optimisers whose rate follows the run's own step."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike


@dataclass(frozen=True)
class Optimizer:
    """An optax transformation built for a rate of 1, and the schedule that scales its updates.

    The two are apart because optax counts each transformation's own calls, which would put an
    actor that is updated every second step half-way through the schedule at the end of the run.
    """

    transform: optax.GradientTransformation
    schedule: optax.Schedule
    horizon: int  # the run's planned updates; a run that goes on holds its final rate
    scale: float = 1.0

    def rate(self, step: ArrayLike) -> jax.Array:
        return self.scale * jnp.asarray(self.schedule(jnp.minimum(step, self.horizon - 1)))

    def scaled(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def init(self, params: Any) -> optax.OptState:
        return self.transform.init(params)

    def apply(
        self, params: Any, grads: Any, state: optax.OptState, step: ArrayLike
    ) -> tuple[Any, optax.OptState]:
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
