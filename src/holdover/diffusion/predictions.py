"""What a denoiser may predict, and how each choice relates to the others.

`level` is alphas_cumprod at a sample's timestep: the fraction of its variance that is signal.
"""

from typing import Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from holdover.errors import UserError, suggest

Prediction = Literal["epsilon", "v", "sample"]
Samples = Float[Array, "batch *shape"]


def mix(clean: Samples, noise: Samples, level: ArrayLike) -> Samples:
    signal, sigma = _scales(level, clean)
    return signal * clean + sigma * noise


def target(prediction: Prediction, clean: Samples, noise: Samples, level: ArrayLike) -> Samples:
    """The output of a perfect denoiser. v is from Salimans and Ho 2022."""
    signal, sigma = _scales(level, clean)
    return {"epsilon": noise, "v": signal * noise - sigma * clean, "sample": clean}[prediction]


def unmix(
    prediction: Prediction, output: Samples, noisy: Samples, level: ArrayLike
) -> tuple[Samples, Samples]:
    """The clean sample and the noise that a denoiser's output stands for."""
    signal, sigma = _scales(level, noisy)
    if prediction == "epsilon":
        return (noisy - sigma * output) / signal, output
    if prediction == "v":
        return signal * noisy - sigma * output, sigma * noisy + signal * output
    return output, (noisy - signal * output) / sigma


def min_snr_weight(prediction: Prediction, level: Array, gamma: float) -> Array:
    """The loss weight of Hang et al. 2023, written so that it is finite at an SNR of zero."""
    snr = level / (1 - level)
    if prediction == "epsilon":
        return gamma / jnp.maximum(snr, gamma)
    return jnp.minimum(snr, gamma) / (snr + 1 if prediction == "v" else 1)


def check_prediction(prediction: str, levels: ArrayLike) -> None:
    if prediction not in get_args(Prediction):
        raise UserError(
            f"prediction: not {prediction}; {suggest(prediction, get_args(Prediction))}"
        )
    if prediction == "epsilon" and np.min(levels) < np.finfo(np.float32).tiny:
        raise UserError(
            "diffusion.prediction: at zero SNR, epsilon says nothing about the image; "
            "predict v, or use a schedule whose terminal SNR is above zero"
        )


def _scales(level: ArrayLike, like: Samples) -> tuple[Array, Array]:
    level = jnp.reshape(level, (-1,) + (1,) * (like.ndim - 1))
    return jnp.sqrt(level), jnp.sqrt(1 - level)
