"""A diffusion model's loss in training, and the loss by which it is validated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.special import logit

from holdover.core.compiling import code_cache
from holdover.core.randomness import key_for
from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.diffusion import Level, Noised
from holdover.diffusion.samplers import normal_like
from holdover.diffusion.training import Times, mean_square, min_snr_weight
from holdover.errors import UserError
from holdover.tasks import Predictions
from holdover.tasks.diffuse.model import Denoising, in_network_units, process_of
from holdover.tasks.diffuse.sampling import at_once
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.forward import with_extras

# These are the signal's shares of the variance, so that a loss means the same under every schedule.
_SCORED_LOG_SNRS = logit([0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98])
_SCORED_AT_LEAST = 512  # A small split is repeated until it gives this many (sample, level) pairs.


@dataclass(frozen=True)
class Examples:
    """Turns stored samples and their labels into clean samples and their conditions."""

    peak: int | None
    condition: Callable[[Array, Array], Array] | None = None

    def __call__(self, stored: Any, labels: Any) -> tuple[Any, Any]:
        clean = in_network_units(stored, self.peak)
        if self.condition is None:
            return clean, labels
        seen = clean if self.peak is None else (clean + 1) / 2
        return clean, jnp.asarray(self.condition(jnp.asarray(seen), labels), jnp.float32)


@dataclass(frozen=True)
class DenoisingLoss:
    model: Denoising
    examples: Examples
    augment: Augmentation
    times: Times
    loss: Callable[..., Any]
    label_dropout: float
    min_snr: float | None
    weight: Callable[[Level], Array] | None

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables, dict[str, Array]]:
        (stored, labels), model, process = batch, self.model, process_of(variables)
        augment_key, t_key, noise_key, label_key, dropout_key = jax.random.split(key, 5)
        count, peak = len(stored), self.examples.peak
        if peak is not None:
            stored = peak * self.augment(stored.astype(jnp.float32) / peak, augment_key)
        clean, conditions = self.examples(stored, labels)
        if model.has_conditions:
            dropped = jax.random.bernoulli(label_key, self.label_dropout, (count,))
            dropped = dropped.reshape(-1, *[1] * (conditions.ndim - 1))
            conditions = jnp.where(dropped, model.hidden(1), conditions)
        level = process.at(_one_each("diffusion.times", self.times(process, t_key, count), count))
        noise = jax.random.normal(noise_key, clean.shape)
        target, changes = level.target(model.prediction, clean, noise), list[Any]()

        def denoiser(noisy: Array, t: Array, **extras: Any) -> Array:
            how: Any = {"rngs": {"dropout": dropout_key}, "mutable": "batch_stats"}
            output, changed = model.apply(variables, noisy, t, conditions, True, **how, **extras)
            changes.append(changed)
            return output

        noised = Noised(clean, noise, level.mix(clean, noise), level, target, process)
        errors, extras = with_extras(self.loss(denoiser, noised, jax.random.fold_in(key, 5)))
        errors = _one_each("loss", errors, count)
        if not changes:
            raise UserError("loss: it never calls the denoiser, so nothing could be learned")
        if self.min_snr is not None:
            errors *= min_snr_weight(level, model.prediction, self.min_snr)
        if self.weight is not None:
            errors *= _one_each("diffusion.weight", self.weight(level), count)
        return errors.mean(), changes[0], extras


def _one_each(key: str, values: Any, count: int) -> Array:
    if getattr(values, "shape", None) != (count,):
        found = jax.tree.map(np.shape, values)
        raise UserError(f"{key}: must return one value a sample, of shape ({count},), not {found}")
    return values


def validation_scores(
    model: Denoising,
    variables: Variables,
    split: Split,
    examples: Examples,
    *,
    predictions: bool = False,
) -> Results:
    """The `loss` is the squared error in v, whatever the model predicts, with fixed noise.

    The samples take the levels in turn. A small split is gone through again, one level further on.
    The Predictions are the denoised samples beside the clean ones, in the network's units.
    """
    times, count = np.asarray(process_of(variables).time_of(_SCORED_LOG_SNRS)), len(split)
    pairs = count * min(-(-_SCORED_AT_LEAST // count), len(times))
    size, errors, pictures = at_once(split.take([0]).shape[1:]), [], []
    for start in range(0, pairs, size):
        numbers = np.arange(start, start + size)
        turns, rows = np.divmod(numbers, count)
        clean, conditions = examples(split.take(rows), split.labels[rows])
        t = times[(rows + turns) % len(times)]
        error, denoised = _compiled_errors(model)(variables, clean, t, conditions, numbers)
        errors.append(error)
        if predictions:
            pictures.append((denoised, clean))
    results: Results = {"loss": float(np.concatenate(errors)[:pairs].mean(dtype=float))}
    if predictions:
        results[""] = Predictions(*(np.concatenate(x)[:pairs] for x in zip(*pictures, strict=True)))
    return results


@code_cache  # With the model as a static argument, JAX would keep the code of a whole sweep.
def _compiled_errors(model: Denoising) -> Any:
    return jax.jit(partial(_errors, model))


def _errors(
    model: Denoising,
    variables: Variables,
    clean: Array,
    t: Array,
    conditions: Array,
    numbers: Array,
) -> tuple[Array, Array]:
    """Each sample's squared error in v, and the model's guess of the sample."""
    level = process_of(variables).at(t)
    noise = normal_like(clean, jax.vmap(partial(key_for, 0, "validation"))(numbers), 0)
    noisy = level.mix(clean, noise)
    output: Any = model.apply(variables, noisy, t, conditions)
    guesses = level.unmix(model.prediction, output, noisy)
    return mean_square(level.target("v", *guesses) - level.target("v", clean, noise)), guesses[0]
