"""A diffusion model's loss in training, and the loss by which it is validated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from holdover.core.compiling import code_cache
from holdover.core.randomness import key_for
from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.diffusion.predictions import min_snr_weight, mix, target, unmix
from holdover.diffusion.samplers import normal_like
from holdover.models.unet import Denoising, levels_of
from holdover.tasks import Predictions
from holdover.tasks.diffuse.sampling import at_once
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.forward import forward_in_step

# These are values of alphas_cumprod, so that a loss means the same under every schedule.
_SCORED_LEVELS = (0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98)
_SCORED_AT_LEAST = 512  # A small split is repeated until it gives this many (image, level) pairs.


@dataclass(frozen=True)
class DenoisingLoss:
    model: Denoising
    peak: int
    augment: Augmentation
    label_dropout: float = 0.0
    min_snr: float | None = None

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables, dict[str, Array]]:
        (pixels, labels), model, levels = batch, self.model, levels_of(variables)
        augment_key, t_key, noise_key, label_key, dropout_key = jax.random.split(key, 5)
        clean = 2 * self.augment(pixels.astype(jnp.float32) / self.peak, augment_key) - 1
        t = spread_timesteps(t_key, len(clean), len(levels))
        noise = jax.random.normal(noise_key, clean.shape)
        dropped = jax.random.bernoulli(label_key, self.label_dropout, labels.shape)
        inputs = mix(clean, noise, levels[t]), t, jnp.where(dropped, model.num_classes, labels)
        output, statistics = forward_in_step(model, variables, *inputs, key=dropout_key)
        errors = _mean_square(output - target(model.prediction, clean, noise, levels[t]))
        if self.min_snr is not None:
            errors *= min_snr_weight(model.prediction, levels[t], self.min_snr)
        return errors.mean(), statistics, {}


def spread_timesteps(key: PRNGKeyArray, count: int, total: int) -> Array:
    """Evenly spaced timesteps from one random offset, which steadies the gradient."""
    offsets = np.arange(count, dtype=np.int64) * total // count
    return (jax.random.randint(key, (), 0, total) + offsets.astype(np.int32)) % total


def validation_scores(
    model: Denoising, variables: Variables, split: Split, peak: int, *, predictions: bool = False
) -> Results:
    """The `loss` is the squared error in v, whatever the model predicts, with fixed noise.

    The images take the levels in turn. A small split is gone through again, one level further on.
    The Predictions are the denoised images beside the clean ones, with pixels from -1 to 1.
    """
    levels, count = np.asarray(levels_of(variables)), len(split)
    nearest = np.array([np.abs(levels - level).argmin() for level in _SCORED_LEVELS])
    pairs = count * min(-(-_SCORED_AT_LEAST // count), len(nearest))
    size, errors, pictures = at_once(split.take([0]).shape[1:]), [], []
    for start in range(0, pairs, size):
        numbers = np.arange(start, start + size)
        turns, rows = np.divmod(numbers, count)
        t, clean = nearest[(rows + turns) % len(nearest)], split.take(rows) * (2 / peak) - 1
        inputs = variables, clean, t, split.labels[rows], numbers
        errors.append(_compiled(_v_errors, model)(*inputs))
        if predictions:
            pictures.append((_compiled(_denoised, model)(*inputs), np.float32(clean)))
    results: Results = {"loss": float(np.concatenate(errors)[:pairs].mean(dtype=float))}
    if predictions:
        results[""] = Predictions(*(np.concatenate(x)[:pairs] for x in zip(*pictures, strict=True)))
    return results


@code_cache  # With the model as a static argument, JAX would keep the code of a whole sweep.
def _compiled(function: Callable[..., Array], model: Denoising) -> Any:
    return jax.jit(partial(function, model))


def _v_errors(model: Denoising, variables: Variables, clean: Array, *cases: Array) -> Array:
    guesses, noise, level = _guess(model, variables, clean, *cases)
    return _mean_square(target("v", *guesses, level) - target("v", clean, noise, level))


def _denoised(model: Denoising, variables: Variables, clean: Array, *cases: Array) -> Array:
    return _guess(model, variables, clean, *cases)[0][0]


def _guess(
    model: Denoising, variables: Variables, clean: Array, t: Array, labels: Array, numbers: Array
) -> tuple[tuple[Array, Array], Array, Array]:
    """The model's guess of (clean image, noise), the true noise, and the level."""
    level = levels_of(variables)[t]
    noise = normal_like(clean, jax.vmap(partial(key_for, 0, "validation"))(numbers), 0)
    noisy = mix(clean, noise, level)
    output: Any = model.apply(variables, noisy, t, labels)
    return unmix(model.prediction, output, noisy, level), noise, level


def _mean_square(errors: Array) -> Array:
    return jnp.square(errors).mean((1, 2, 3))
