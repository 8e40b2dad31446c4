"""The parts of a training step: how times are drawn, the loss, and its weight."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from holdover.diffusion.process import Level, Prediction, Process, Samples, coefficients

Times = Callable[[Process, PRNGKeyArray, int], Array]

_EDGE = 1e-5  # No time is drawn nearer to an end, where a quantile or a ratio may be infinite.


class Noised(NamedTuple):
    """A training batch, as a loss gets it.

    Args:
        clean: The samples, in the units that the network sees.
        noise: The standard normal noise that each was given.
        noisy: Their mix.
        level: Each sample's `t`, `alpha` and `sigma`.
        target: What a perfect network would give.
        process: For a loss that needs other levels.
    """

    clean: Samples
    noise: Samples
    noisy: Samples
    level: Level
    target: Samples
    process: Process


def squared_error(denoiser: Callable[..., Samples], batch: Noised, key: PRNGKeyArray) -> Array:
    """The usual loss: each sample's mean squared error in what the network predicts.

    Args:
        denoiser: Maps noisy samples and their times to the network's output.
        batch: The samples with their noise.
        key: For a loss that draws more.
    """
    return mean_square(denoiser(batch.noisy, batch.level.t) - batch.target)


def mean_square(errors: Samples) -> Array:
    return jnp.square(errors).reshape(len(errors), -1).mean(1)


def min_snr_weight(level: Level, prediction: Prediction, gamma: float) -> Array:
    """Weights the error in the clean sample by min(SNR, gamma) (Hang et al. 2023)."""
    determinant: Any = coefficients(prediction, level.alpha, level.sigma)[2]
    weight = jnp.minimum(level.alpha**2, gamma * level.sigma**2) / determinant**2
    return jnp.where(determinant == 0, 1, weight)  # This is its limit for epsilon at zero SNR.


def uniform(process: Process, key: PRNGKeyArray, count: int) -> Array:
    """Evenly spaced times from one random offset, which steadies the gradient.

    Args:
        process: A table of betas gets timesteps.
        key: For the offset.
        count: The size of the batch.
    """
    if not process.is_discrete:
        return _spread(key, count)
    offsets = np.arange(count, dtype=np.int64) * len(process) // count
    return (jax.random.randint(key, (), 0, len(process)) + offsets.astype(np.int32)) % len(process)


def logit_normal(
    process: Process, key: PRNGKeyArray, count: int, mean: float = 0.0, std: float = 1.0
) -> Array:
    """Times whose logit is normal, which favours the middle (Esser et al. 2024).

    Args:
        process: It has no effect.
        key: For the draw.
        count: The size of the batch.
        mean: Of the logit.
        std: Its standard deviation.
    """
    return jax.nn.sigmoid(mean + std * jax.scipy.special.ndtri(_spread(key, count)))


def log_normal(
    process: Process, key: PRNGKeyArray, count: int, mean: float = -1.2, std: float = 1.2
) -> Array:
    """The times at which ln(sigma / alpha) is normal (Karras et al. 2022).

    Args:
        process: It says which time has which ratio.
        key: For the draw.
        count: The size of the batch.
        mean: Of the logarithm.
        std: Its standard deviation.
    """
    return process.time_of(-2 * (mean + std * jax.scipy.special.ndtri(_spread(key, count))))


TIMES: dict[str, Times] = {each.__name__: each for each in (uniform, logit_normal, log_normal)}


def _spread(key: PRNGKeyArray, count: int) -> Array:
    return jnp.clip((jax.random.uniform(key) + jnp.arange(count) / count) % 1, _EDGE, 1 - _EDGE)
