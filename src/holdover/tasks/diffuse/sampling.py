"""Drawing any number of images from a denoising model, a few at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from holdover.core.compiling import code_cache
from holdover.core.randomness import key_for
from holdover.core.task import Variables
from holdover.diffusion import ddim, ddpm, dpm_solver
from holdover.diffusion.samplers import normal_like
from holdover.diffusion.spacing import Spacing
from holdover.models.denoising import Denoising, levels_of
from holdover.tasks.diffuse.editing import Originals

Sampler = Literal["ddpm", "ddim", "dpm_solver"]

_PIXELS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Sampling:
    sampler: Sampler
    steps: int
    spacing: Spacing
    eta: float = 0.0
    guidance: float = 1.0


def draw(
    model: Denoising,
    variables: Variables,
    shape: tuple[int, ...],
    how: Sampling,
    labels: np.ndarray,
    seed: int,
    originals: Originals | None = None,
) -> Iterator[np.ndarray]:
    """One image for each label, in batches, with pixels from 0 to 1.

    Each has its own key and every batch has one size, so an image is the same at any count.
    """
    size, levels = at_once(shape), levels_of(variables)
    for start in range(0, len(labels), size):
        wanted = labels[start : start + size]
        numbers = np.arange(start, start + size)
        keys, edit = _keys(np.uint32(seed), numbers), originals and originals.edit(numbers)
        weight = None if how.guidance == 1 else how.guidance
        denoiser = partial(_compiled_denoiser(model), variables, np.resize(wanted, size), weight)
        sampler: Any = {
            "ddpm": partial(ddpm, key=keys),
            "ddim": partial(ddim, key=keys, eta=how.eta),
            "dpm_solver": dpm_solver,
        }[how.sampler]
        # The first noise is drawn as step T's, a number that no step of a sampler uses.
        x = normal_like(jnp.zeros((size, *shape)), keys, len(levels))
        options = {"steps": how.steps, "spacing": how.spacing, "prediction": model.prediction}
        x = np.asarray(sampler(denoiser, levels, x, clip=1.0, edit=edit, **options))
        yield np.clip((x[: len(wanted)] + 1) / 2, 0, 1)


def labels_in_turn(count: int, num_classes: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32) % max(num_classes, 1)


def at_once(shape: tuple[int, ...]) -> int:
    return min(max(_PIXELS_AT_ONCE // (shape[0] * shape[1]), 1), 40)


@jax.jit
def _keys(seed: Array, indices: Array) -> Array:
    return jax.vmap(partial(key_for, seed, "sample"))(indices)


@code_cache  # With the model as a static argument, JAX would keep the code of a whole sweep.
def _compiled_denoiser(model: Denoising) -> Any:
    return jax.jit(partial(_denoise, model))


def _denoise(
    model: Denoising, variables: Variables, labels: Array, weight: Array | None, x: Array, t: Array
) -> Any:
    if weight is None:
        return model.apply(variables, x, t, labels)
    return model.apply(variables, x, t, labels, weight, method="guided")
