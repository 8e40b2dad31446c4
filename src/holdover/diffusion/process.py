"""The forward process, x_t = alpha(t) * x + sigma(t) * noise, and what a network may predict of it.

Every process is a table of alpha and sigma. A table of betas has a row for each timestep, and a
function has so many rows that it is read between them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from holdover.core.ranges import FRACTION
from holdover.errors import UserError, blame, suggest

Samples = Float[Array, "batch *shape"]
Schedule = Callable[[Any], tuple[Any, Any]]  # t -> (alpha, sigma)
# A function maps (alpha, sigma) to the (a, b) of a perfect output, a * clean + b * noise.
Prediction = str | Callable[[Any, Any], tuple[Any, Any]]

_ROWS = 4097  # A straight line between two rows is within 1e-5 of EDM's curve.
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Preconditioned:
    """EDM's prediction (Karras et al. 2022): the network's input and target have unit variance."""

    sigma_data: float = 0.5

    def __call__(self, alpha: Any, sigma: Any) -> tuple[Any, Any]:
        deviation = self._deviation(alpha, sigma)
        return sigma / (self.sigma_data * deviation), -alpha * self.sigma_data / deviation

    def inputs(self, noisy: Samples, level: "Level") -> tuple[Samples, Array]:
        """What the network gets in place of the noisy samples and their times."""
        alpha, sigma = level.against(noisy)
        ratio = jnp.clip(level.sigma / level.alpha, 1e-4, 1e4)
        return noisy / self._deviation(alpha, sigma), jnp.log(ratio) / 4

    def _deviation(self, alpha: Any, sigma: Any) -> Any:
        return ((alpha * self.sigma_data) ** 2 + sigma**2) ** 0.5


def _v(alpha: Any, sigma: Any) -> tuple[Any, Any]:
    norm = (alpha**2 + sigma**2) ** 0.5
    return -sigma / norm, alpha / norm


PREDICTIONS: dict[str, Callable[[Any, Any], tuple[Any, Any]]] = {
    "epsilon": lambda alpha, sigma: (0, 1),
    "sample": lambda alpha, sigma: (1, 0),
    "v": _v,  # Salimans and Ho 2022
    "velocity": lambda alpha, sigma: (-1, 1),  # flow matching's, Liu et al. 2023
    "edm": Preconditioned(),
}


def coefficients(prediction: Prediction, alpha: Any, sigma: Any) -> tuple[Any, Any, Any]:
    """The a and b of a prediction, and the determinant by which it is turned back."""
    if isinstance(prediction, str) and prediction not in PREDICTIONS:
        raise UserError(f"prediction: not {prediction}; {suggest(prediction, PREDICTIONS)}")
    a, b = (PREDICTIONS[prediction] if isinstance(prediction, str) else prediction)(alpha, sigma)
    return a, b, b * alpha - a * sigma


class Level(NamedTuple):
    """A point of a process, or one for each sample of a batch.

    Args:
        t: What a denoiser is told: a timestep for a table of betas, and else a time from 0 to 1.
        alpha: The factor of the clean sample.
        sigma: The factor of the noise.
    """

    t: Any
    alpha: Any
    sigma: Any

    @property
    def log_snr(self) -> Array:
        return 2 * (jnp.log(self.alpha) - jnp.log(self.sigma))

    def against(self, x: Samples) -> tuple[Any, Any]:
        """Alpha and sigma in a shape that broadcasts against a batch."""
        if not np.ndim(self.alpha):
            return self.alpha, self.sigma
        shape = (-1,) + (1,) * (x.ndim - 1)
        return self.alpha.reshape(shape), self.sigma.reshape(shape)

    def mix(self, clean: Samples, noise: Samples) -> Samples:
        alpha, sigma = self.against(clean)
        return alpha * clean + sigma * noise

    def noise_in(self, noisy: Samples, clean: Samples) -> Samples:
        alpha, sigma = self.against(clean)
        return (noisy - alpha * clean) / sigma

    def target(self, prediction: Prediction, clean: Samples, noise: Samples) -> Samples:
        """The output of a perfect denoiser."""
        a, b, _ = coefficients(prediction, *self.against(clean))
        return a * clean + b * noise

    def unmix(
        self, prediction: Prediction, output: Samples, noisy: Samples
    ) -> tuple[Samples, Samples]:
        """The clean sample and the noise that a denoiser's output stands for."""
        alpha, sigma = self.against(noisy)
        a, b, determinant = coefficients(prediction, alpha, sigma)
        clean, noise = b * noisy - sigma * output, alpha * output - a * noisy
        return clean / determinant, noise / determinant


CLEAN = Level(0, 1.0, 0.0)


@dataclass(frozen=True, eq=False)
class Process:
    """Alpha and sigma from the cleanest level to the noisiest. `Process.of` makes one.

    Args:
        alpha: The factor of the clean sample in each row.
        sigma: That of the noise.
        is_discrete: Whether the rows are timesteps. If not, they are evenly spaced from 0 to 1.
    """

    alpha: Any
    sigma: Any
    is_discrete: bool

    @classmethod
    def of(cls, schedule: "Self | Schedule | Mapping[str, ArrayLike] | ArrayLike") -> Self:
        """From a function of t, a table of `alphas_cumprod`, or a schedule's buffers by name."""
        if isinstance(schedule, cls):
            return schedule
        tables: Any = tabulated(schedule) if callable(schedule) else schedule
        if isinstance(tables, Mapping) and "alphas_cumprod" not in tables:
            return cls(_table(tables["alpha"]), _table(tables["sigma"]), is_discrete=False)
        signal = _table(tables["alphas_cumprod"] if isinstance(tables, Mapping) else tables)
        FRACTION.check("", alphas_cumprod=signal)
        return cls(signal**0.5, (1 - signal) ** 0.5, is_discrete=True)

    def __len__(self) -> int:
        return len(self.alpha)

    def at(self, t: Any) -> Level:
        """The level at times from 0 to 1. For a table of betas, whole numbers are timesteps."""
        # NumPy keeps a sampler's levels known, even where the sampler is traced.
        xp: Any = jnp if isinstance(t, jax.Array) or isinstance(self.alpha, jax.Array) else np
        t, tables = xp.asarray(t), (xp.asarray(self.alpha), xp.asarray(self.sigma))
        if self.is_discrete:
            t = t if t.dtype.kind in "iu" else t * len(self)
            timestep = xp.clip(t.astype(np.int32), 0, len(self) - 1)
            return Level(timestep, *(table[timestep] for table in tables))
        t = xp.clip(t.astype(np.float32), 0, 1)
        row = xp.minimum(xp.floor(t * (len(self) - 1)), len(self) - 2)
        part, row = t * (len(self) - 1) - row, row.astype(np.int32)
        return Level(t, *((1 - part) * table[row] + part * table[row + 1] for table in tables))

    def time_of(self, log_snr: ArrayLike) -> Array:
        """The time with this signal-to-noise ratio, or the nearest that the process has."""
        shares = self.sigma**2 / (self.alpha**2 + self.sigma**2)
        row = jnp.interp(jax.nn.sigmoid(-jnp.asarray(log_snr)), shares, jnp.arange(len(self)))
        return jnp.round(row).astype(int) if self.is_discrete else row / (len(self) - 1)

    def check(self, prediction: Prediction) -> None:
        """Refuses a prediction that at some level says no more than the noisy sample does."""
        with blame("diffusion.prediction"), jax.ensure_compile_time_eval():
            determinant = coefficients(prediction, self.alpha[1:], self.sigma[1:])[2]
        if isinstance(determinant, jax.core.Tracer):
            return
        signed = np.asarray(determinant) * np.sign(np.asarray(determinant)[0])
        if signed.min() >= np.finfo(np.float32).tiny ** 0.5 and np.isfinite(signed).all():
            return
        if prediction == "epsilon":
            raise UserError(
                "diffusion.prediction: at zero SNR, epsilon says nothing about the sample; "
                "predict v, or use a schedule whose terminal SNR is above zero"
            )
        raise UserError(
            "diffusion.prediction: at some level its (a, b) is a multiple of (alpha, sigma), or "
            "is not finite, so it says nothing about the sample; choose another, such as v"
        )


def tabulated(schedule: Schedule) -> dict[str, np.ndarray]:
    """A function's `alpha` and `sigma` in float64, once they have been found to be a process."""
    t = np.linspace(0, 1, _ROWS)
    with blame("noise: fn(t) must map an array of times to (alpha, sigma)"):
        with jax.ensure_compile_time_eval(), jax.enable_x64():
            alpha, sigma = schedule(t.copy())
        scales = np.array([np.broadcast_to(np.asarray(x, float), t.shape) for x in (alpha, sigma)])
    # cos(pi / 2) is not quite 0. Between the ends, a value as small as that may be meant.
    is_rounding = (abs(scales) < _ROUNDING) & ((t == 0) | (t == 1) | (scales < 0))
    alpha, sigma = np.where(is_rounding, 0, scales)
    is_sound = np.isfinite(alpha + sigma) & (alpha >= 0) & (sigma >= 0) & ((sigma > 0) | (t == 0))
    if not is_sound.all():
        row = is_sound.argmin()
        raise UserError(
            f"noise: at t = {t[row]:.3g} alpha is {alpha[row]:.3g} and sigma {sigma[row]:.3g}; "
            "both must be finite and at least 0, and after t = 0 sigma must be above 0"
        )
    angle = np.arctan2(sigma, alpha)  # It rises as the SNR falls, and is finite at both ends.
    rises = angle < np.maximum.accumulate(angle) - _ROUNDING
    if rises.any() or angle[-1] - angle[0] < _ROUNDING:
        how = f"rises at t = {t[rises.argmax()]:.3g}" if rises.any() else "stays the same"
        raise UserError(
            f"noise: its signal-to-noise ratio {how}; alpha / sigma must fall from t = 0, "
            "which is the data, to t = 1, which is noise"
        )
    return {"alpha": alpha, "sigma": sigma}


def _table(values: Any) -> Any:
    return values if isinstance(values, jax.core.Tracer) else np.asarray(values, np.float32)
