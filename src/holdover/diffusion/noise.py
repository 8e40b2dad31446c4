"""Noise schedules: tables that are computed in float64 and kept as float32 buffers."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit

from holdover.core.ranges import COUNT, FRACTION
from holdover.diffusion.process import Process, Schedule, tabulated
from holdover.errors import UserError, suggest

Curve = Literal["linear", "scaled_linear", "cosine", "sigmoid"]

_TABLES = ("betas", "alphas_cumprod", "posterior_variance")


def flow(t: Any, shift: float = 1.0) -> tuple[Any, Any]:
    """The straight line from a sample to noise, of flow matching (Lipman et al. 2023).

    Args:
        t: Times from 0 to 1.
        shift: Above 1, more of the time is spent near the noise (Esser et al. 2024).
    """
    sigma = shift * t / (1 + (shift - 1) * t)
    return 1 - sigma, sigma


def edm(
    t: Any, sigma_min: float = 0.002, sigma_max: float = 80.0, rho: float = 7.0
) -> tuple[Any, Any]:
    """Noise that grows while the sample stays, spaced as Karras et al. 2022 space their steps.

    Args:
        t: Times from 0 to 1.
        sigma_min: The deviation of the noise at t = 0.
        sigma_max: That at t = 1.
        rho: Its root of this degree grows evenly.
    """
    return 1.0, ((1 - t) * sigma_min ** (1 / rho) + t * sigma_max ** (1 / rho)) ** rho


class NoiseSchedule(nn.Module):
    """The forward process as buffers.

    Those of a table are `betas`, `alphas_cumprod` and `posterior_variance`, and those of a function
    `alpha` and `sigma`. The fields matter only to `init`: from then on, the buffers in
    `batch_stats` are the schedule.

    Args:
        kind: The curve of the betas: `linear`, `scaled_linear`, `sigmoid`, or `cosine`, which
            ignores `beta_start` and `beta_end`. Or a function from t to (alpha, sigma), such as
            `flow`, which ignores all other fields.
        steps: T, the length of the tables.
        beta_start: The first beta.
        beta_end: The last beta.
        zero_terminal_snr: Leaves no trace of the image at the last step (Lin et al. 2024).
        betas: Your own, in place of `kind`, `steps`, `beta_start` and `beta_end`.
    """

    kind: Curve | Schedule = "linear"
    steps: int = 1000
    beta_start: float = 1e-4
    beta_end: float = 0.02
    zero_terminal_snr: bool = False
    betas: Sequence[float] | None = None

    def setup(self) -> None:
        names = ("alpha", "sigma") if callable(self.kind) else _TABLES
        self._tables = {
            name: self.variable("batch_stats", name, self._first, name).value for name in names
        }

    def __call__(self, clean: Float[Array, "batch *shape"], noise: Array, t: Array) -> Array:
        """Each sample as it is at `t`.

        Args:
            clean: A batch of samples.
            noise: Standard normal noise of the same shape.
            t: For each sample a timestep, counted from 0, or a time from 0 to 1.
        """
        return self.process.at(t).mix(clean, noise)

    @property
    def process(self) -> Process:
        return Process.of(self._tables)

    @property
    def alphas_cumprod(self) -> Float[Array, " steps"]:
        return jnp.asarray(self._tables["alphas_cumprod"])

    @nn.nowrap
    def tables(self) -> dict[str, np.ndarray]:
        """What `init` will store, in float64. It needs no variables."""
        if callable(self.kind):
            return tabulated(self.kind)
        if self.betas is None:
            COUNT.check("noise.", steps=self.steps)
            FRACTION.check("noise.", beta_start=self.beta_start, beta_end=self.beta_end)
            betas = _curve(self.kind, self.steps, self.beta_start, self.beta_end)
        else:
            betas = np.asarray(self.betas, np.float64)
        _check(betas)
        if self.zero_terminal_snr:
            betas = _to_zero_terminal_snr(betas)
        after = np.cumprod(1 - betas)
        before = np.append(1.0, after[:-1])
        return dict(zip(_TABLES, (betas, after, betas * (1 - before) / (1 - after)), strict=True))

    def _first(self, name: str) -> Array:
        return jnp.asarray(self.tables()[name], jnp.float32)


def _curve(kind: Curve, steps: int, start: float, end: float) -> np.ndarray:
    match kind:
        case "linear":  # Ho et al. 2020
            return np.linspace(start, end, steps)
        case "scaled_linear":  # Rombach et al. 2022
            return np.linspace(start**0.5, end**0.5, steps) ** 2
        case "cosine":  # Nichol and Dhariwal 2021
            left = np.cos((np.linspace(0, 1, steps + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
            return np.minimum(1 - left[1:] / left[:-1], 0.999)
        case "sigmoid":  # Xu et al. 2022
            return start + (end - start) * expit(np.linspace(-6, 6, steps))
    raise UserError(f"noise: there is no schedule {kind}; {suggest(kind, get_args(Curve))}")


def _check(betas: np.ndarray) -> None:
    if betas.ndim != 1 or len(betas) < 2:
        raise UserError(f"noise.betas: give a list of two or more, not the shape {betas.shape}")
    if len(wrong := np.flatnonzero(~((betas > 0) & (betas <= 1)))):
        raise UserError(
            f"noise.betas: each must lie in (0, 1], and number {wrong[0] + 1} is {betas[wrong[0]]}"
        )
    if np.float32(1 - betas[0]) == 1 or betas[0] == 1:
        raise UserError(f"noise.betas: the first must be from 1e-7 and below 1, not {betas[0]}")


def _to_zero_terminal_snr(betas: np.ndarray) -> np.ndarray:
    """Shifts and scales the root of alphas_cumprod: its first value stays, and its last is 0."""
    root = np.sqrt(np.cumprod(1 - betas))
    after = ((root - root[-1]) * root[0] / (root[0] - root[-1])) ** 2
    before = np.append(1.0, after[:-1])
    return 1 - np.divide(after, before, out=np.zeros_like(after), where=before > 0)
