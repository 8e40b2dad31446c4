"""Training a diffusion model as a Task."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from holdover.core.randomness import key_for
from holdover.core.task import Results, Variables
from holdover.data import ImageData, Split
from holdover.diffusion.predictions import min_snr_weight, mix, target, unmix
from holdover.diffusion.samplers import normal_like
from holdover.models.denoising import Denoising, levels_of
from holdover.report.grids import columns_for, grid
from holdover.tasks.diffuse.sampling import Sampling, at_once, draw, labels_in_turn
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.forward import in_step
from holdover.tasks.vision.task import ImageTask, as_loaded

# Values of alphas_cumprod, not timesteps, so that a loss means the same under every schedule.
_SCORED_LEVELS = (0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98)
_SCORED_AT_LEAST = 512  # pairs of an image and a level
_GRID_SAMPLES = 40


@dataclass(frozen=True)
class DenoisingLoss:
    model: Denoising
    peak: int
    augment: Augmentation
    label_dropout: float = 0.0
    min_snr: float | None = None

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables]:
        (pixels, labels), model, levels = batch, self.model, levels_of(variables)
        augment_key, t_key, noise_key, label_key, dropout_key = jax.random.split(key, 5)
        clean = 2 * self.augment(pixels.astype(jnp.float32) / self.peak, augment_key) - 1
        t = spread_timesteps(t_key, len(clean), len(levels))
        noise = jax.random.normal(noise_key, clean.shape)
        dropped = jax.random.bernoulli(label_key, self.label_dropout, labels.shape)
        inputs = mix(clean, noise, levels[t]), t, jnp.where(dropped, model.num_classes, labels)
        output, statistics = in_step(model, variables, *inputs, train=True, key=dropout_key)
        errors = _mean_square(output - target(model.prediction, clean, noise, levels[t]))
        if self.min_snr is not None:
            errors *= min_snr_weight(model.prediction, levels[t], self.min_snr)
        return errors.mean(), statistics


def spread_timesteps(key: PRNGKeyArray, count: int, total: int) -> Array:
    """Each is uniform, and together they cover the range, which steadies the gradient."""
    offsets = np.arange(count, dtype=np.int64) * total // count
    return (jax.random.randint(key, (), 0, total) + offsets.astype(np.int32)) % total


@dataclass(frozen=True)
class Diffuse(ImageTask):
    model: Denoising
    data: ImageData
    sampling: Sampling

    main_metrics = ("val_loss", "test_loss")

    def evaluate(self, model: Variables, *, final: bool) -> Results:
        variables, images = as_loaded(model), self.data.preprocessing
        results: Results = {
            f"{side}_loss": loss_at_fixed_levels(self.model, variables, split, images.peak)
            for side, split in self.data.held_out(final=final).items()
        }
        labels = labels_in_turn(_GRID_SAMPLES, self.model.num_classes)
        drawn = draw(self.model, variables, images.shape, self.sampling, labels, seed=0)
        columns = columns_for(_GRID_SAMPLES, self.model.num_classes)
        return results | {"samples": grid(drawn, _GRID_SAMPLES, columns)}


def loss_at_fixed_levels(model: Denoising, variables: Variables, split: Split, peak: int) -> float:
    """The squared error in v, whatever the model predicts, with the same noise in every run.

    The images take the levels in turn. A small split is gone through again, one level further on.
    """
    levels, count = np.asarray(levels_of(variables)), len(split)
    nearest = np.array([np.abs(levels - level).argmin() for level in _SCORED_LEVELS])
    pairs = count * min(-(-_SCORED_AT_LEAST // count), len(nearest))
    size, errors = at_once(split.take([0]).shape[1:]), []
    for start in range(0, pairs, size):
        numbers = np.arange(start, start + size)
        turns, rows = np.divmod(numbers, count)
        t, clean = nearest[(rows + turns) % len(nearest)], split.take(rows) * (2 / peak) - 1
        errors.append(_compiled_errors(model)(variables, clean, t, split.labels[rows], numbers))
    return float(np.concatenate(errors)[:pairs].mean(dtype=float))


@lru_cache(maxsize=4)  # as a static argument, every model of a sweep would keep its code
def _compiled_errors(model: Denoising) -> Any:
    return jax.jit(partial(_v_errors, model))


def _v_errors(
    model: Denoising, variables: Variables, clean: Array, t: Array, labels: Array, numbers: Array
) -> Array:
    level = levels_of(variables)[t]
    noise = normal_like(clean, jax.vmap(partial(key_for, 0, "validation"))(numbers), 0)
    noisy = mix(clean, noise, level)
    output: Any = model.apply(variables, noisy, t, labels)
    guess = target("v", *unmix(model.prediction, output, noisy, level), level)
    return _mean_square(guess - target("v", clean, noise, level))


def _mean_square(errors: Array) -> Array:
    return jnp.square(errors).mean((1, 2, 3))
