"""Noise schedules: tables that are computed in float64 and kept as float32 buffers."""

from collections.abc import Sequence
from typing import Literal, get_args

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import expit

from holdover.core.ranges import COUNT, FRACTION
from holdover.diffusion.predictions import mix
from holdover.errors import UserError, suggest

Curve = Literal["linear", "scaled_linear", "cosine", "sigmoid"]

_TABLES = ("betas", "alphas_cumprod", "posterior_variance")


class NoiseSchedule(nn.Module):
    """The forward process. Its buffers are `betas`, `alphas_cumprod` and `posterior_variance`.

    The fields matter only to `init`: from then on, the tables in `batch_stats` are the schedule.

    Args:
        kind: The curve of the betas: `linear`, `scaled_linear`, `sigmoid`, or `cosine`, which
            ignores `beta_start` and `beta_end`.
        steps: T, the length of the tables.
        beta_start: The first beta.
        beta_end: The last beta.
        zero_terminal_snr: Leaves no trace of the image at the last step (Lin et al. 2024).
        betas: Your own, in place of `kind`, `steps`, `beta_start` and `beta_end`.
    """

    kind: Curve = "linear"
    steps: int = 1000
    beta_start: float = 1e-4
    beta_end: float = 0.02
    zero_terminal_snr: bool = False
    betas: Sequence[float] | None = None

    def setup(self) -> None:
        self._tables = {
            name: self.variable("batch_stats", name, self._first, name).value for name in _TABLES
        }

    def __call__(
        self, clean: Float[Array, "batch *shape"], noise: Array, t: Int[Array, " batch"]
    ) -> Array:
        """Each sample as it is after step `t`.

        Args:
            clean: A batch of samples.
            noise: Standard normal noise of the same shape.
            t: A timestep for each sample, counted from 0.
        """
        return mix(clean, noise, self.alphas_cumprod[t])

    @property
    def alphas_cumprod(self) -> Float[Array, " steps"]:
        return jnp.asarray(self._tables["alphas_cumprod"])

    @nn.nowrap
    def tables(self) -> dict[str, np.ndarray]:
        """What `init` will store, in float64. It needs no variables."""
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
