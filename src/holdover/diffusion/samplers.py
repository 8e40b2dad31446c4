"""Samplers, as pure functions of a denoiser.

They loop in Python, because on the CPU a convolution inside a compiled loop is many times slower.
"""

from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral
from typing import Literal, NamedTuple, Self, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int, PRNGKeyArray

from holdover.core.ranges import FRACTION, POSITIVE
from holdover.diffusion.predictions import Prediction, Samples, check_prediction, mix, unmix
from holdover.errors import UserError, suggest

# The names are those of Lin et al. 2024, table 2.
Spacing = Literal["leading", "trailing", "linspace"]

_STRENGTH_WITHOUT_MASK = 0.5

Denoiser = Callable[[Samples, Int[Array, " batch"]], Samples]


def timesteps(total: int, steps: int, spacing: Spacing) -> list[int]:
    """`steps` distinct indices below `total`, from the noisiest down."""
    if not (isinstance(steps, int | Integral) and 1 <= steps <= total):
        raise UserError(f"steps: must be from 1 to the schedule's {total}, not {steps!r}")
    match spacing:
        case "leading":
            return [index * (total // steps) for index in reversed(range(steps))]
        case "trailing":
            return [round(total - index * total / steps) - 1 for index in range(steps)]
        case "linspace":
            rising = np.linspace(0, total - 1, steps) if steps > 1 else [total - 1]
            return [round(t) for t in reversed(rising)]
    raise UserError(f"spacing: not {spacing}; {suggest(spacing, get_args(Spacing))}")


def solver_timesteps(total: int, steps: int, spacing: Spacing) -> list[int]:
    """Leaves out timestep 0, where DPM-Solver++ ends its last step and calls no denoiser."""
    if spacing == "trailing" or steps not in range(1, total):
        return timesteps(total, steps, spacing)
    return timesteps(total, steps + 1, spacing)[:-1]


class Edit(NamedTuple):
    """What a sampler is to change. Pass it to any of them as `edit`.

    Args:
        original: Clean samples, which broadcast to the shape of the sampler's `x`.
        mask: 1 where they are drawn anew, and 0 where they stay exactly as they are. It
            broadcasts to `x` too. By default, all of each sample may change.
        strength: The fraction of the steps that are taken, from `original` with as much noise as
            the first of them expects (SDEdit, Meng et al. 2022). At 1 the start is pure noise.
            The default is 1 with a mask, and 0.5 without.
    """

    original: ArrayLike
    mask: ArrayLike | None = None
    strength: float | None = None


class Known(NamedTuple):
    """The part of the samples that stays: all of `original` where `mask` is 0."""

    original: Samples
    mask: Samples

    @classmethod
    def of(cls, edit: Edit, x: Samples) -> Self:
        parts = {"original": edit.original, "mask": 1 if edit.mask is None else edit.mask}
        for name, part in parts.items():
            sides = zip(np.shape(part)[::-1], x.shape[::-1], strict=False)
            if np.ndim(part) > x.ndim or any(own not in (1, wanted) for own, wanted in sides):
                raise UserError(f"edit: its {name} of shape {np.shape(part)} must fit {x.shape}")
        return cls(*(jnp.broadcast_to(jnp.asarray(p, x.dtype), x.shape) for p in parts.values()))

    def imposed_on(self, new: Samples, kept: Samples | None = None) -> Samples:
        """`new` inside the mask. Outside it, `kept`, or else the original."""
        return _blend(self.mask, new, self.original if kept is None else kept)

    def estimate(
        self, clean: Samples, noise: Samples, x: Samples, level: Array
    ) -> tuple[Samples, Samples]:
        """A denoiser's estimates, with the truth in place of what it guessed of the known part.

        Any sampler then moves that part along the forward process of the original, which is the
        context that the denoiser fills the rest from (Song et al. 2021, arXiv:2011.13456).
        """
        return self.imposed_on(clean), self.imposed_on(noise, _noise_in(x, self.original, level))


def begin(
    edit: Edit | None, noise: Samples, levels: Array, visited: list[int]
) -> tuple[Samples, list[int], Known | None]:
    """The samples to start from, the timesteps that are left, and the part that stays."""
    if edit is None:
        return noise, visited, None
    strength = edit.strength
    if strength is None:
        strength = _STRENGTH_WITHOUT_MASK if edit.mask is None else 1
    FRACTION.check("", strength=strength)
    if not (taken := round(strength * len(visited))):
        raise UserError(f"strength: {strength} of {len(visited)} steps is no step; raise either")
    known, left = Known.of(edit, noise), visited[-taken:]
    x = mix(known.original, noise, levels[left[0]])
    if strength == 1:  # Most schedules end with a trace of the image, which must not show through.
        x = known.imposed_on(noise, x)
    return x, left, None if edit.mask is None else known


@jax.jit
def _blend(mask: Samples, inside: Samples, outside: Samples) -> Samples:
    return mask * inside + (1 - mask) * outside


@jax.jit
def _noise_in(x: Samples, clean: Samples, level: Array) -> Samples:
    return unmix("sample", clean, x, level)[1]


def ddpm(
    denoiser: Denoiser,
    alphas_cumprod: ArrayLike,
    x: Samples,
    *,
    key: PRNGKeyArray,
    steps: int | None = None,
    spacing: Spacing = "trailing",
    prediction: Prediction = "epsilon",
    clip: float | None = None,
    edit: Edit | None = None,
) -> Samples:
    """Ancestral sampling with the posterior variance (Ho et al. 2020).

    Args:
        denoiser: Maps noisy samples and a timestep for each to the model's output. Jit it yourself.
        alphas_cumprod: The table that the model was trained with.
        x: Standard normal noise, in the shape of the samples.
        key: One key, or one for each sample, which then gets the same noise in any batch.
        steps: The number of calls of the denoiser. By default, every timestep is visited.
        spacing: Which timesteps are visited: `leading`, `trailing` or `linspace`.
        prediction: What the denoiser's output is: `epsilon`, `v` or `sample`.
        clip: A bound on each estimate of the clean sample. Give 1 for pixels in [-1, 1].
        edit: Samples to change or to fill in, in place of drawing new ones.
    """
    levels = _checked(alphas_cumprod, prediction, clip)
    visited = timesteps(len(levels), len(levels) if steps is None else steps, spacing)
    x, visited, known = begin(edit, x, levels, visited)
    for t, level, next_level in _path(levels, visited):
        clean, _ = _estimate(denoiser, x, t, level, prediction, clip, known)
        x = _posterior_draw(x, clean, normal_like(x, key, t), level, next_level)
    return x if known is None else known.imposed_on(x)


def ddim(
    denoiser: Denoiser,
    alphas_cumprod: ArrayLike,
    x: Samples,
    *,
    steps: int = 50,
    eta: float = 0.0,
    key: PRNGKeyArray | None = None,
    spacing: Spacing = "trailing",
    prediction: Prediction = "epsilon",
    clip: float | None = None,
    edit: Edit | None = None,
) -> Samples:
    """Denoising diffusion implicit models (Song et al. 2021).

    Args:
        denoiser: Maps noisy samples and a timestep for each to the model's output. Jit it yourself.
        alphas_cumprod: The table that the model was trained with.
        x: Standard normal noise, in the shape of the samples.
        steps: The number of calls of the denoiser.
        eta: From 0, which is deterministic, to 1, which has the variance of `ddpm`.
        key: For `eta` above 0: one key, or one for each sample.
        spacing: Which timesteps are visited: `leading`, `trailing` or `linspace`.
        prediction: What the denoiser's output is: `epsilon`, `v` or `sample`.
        clip: A bound on each estimate of the clean sample. Give 1 for pixels in [-1, 1].
        edit: Samples to change or to fill in, in place of drawing new ones.
    """
    FRACTION.check("", eta=eta)
    if eta and key is None:
        raise UserError("eta: above 0 it draws noise; pass key=")
    levels = _checked(alphas_cumprod, prediction, clip)
    x, visited, known = begin(edit, x, levels, timesteps(len(levels), steps, spacing))
    for t, level, next_level in _path(levels, visited):
        clean, noise = _estimate(denoiser, x, t, level, prediction, clip, known)
        fresh = 0.0 if key is None or not eta else normal_like(x, key, t)
        x = _implicit_step(clean, noise, fresh, level, next_level, eta)
    return x if known is None else known.imposed_on(x)


def dpm_solver(
    denoiser: Denoiser,
    alphas_cumprod: ArrayLike,
    x: Samples,
    *,
    steps: int = 20,
    spacing: Spacing = "trailing",
    prediction: Prediction = "epsilon",
    clip: float | None = None,
    to_clean: bool = True,
    edit: Edit | None = None,
) -> Samples:
    """DPM-Solver++ 2M, a deterministic solver of second order (Lu et al. 2022).

    Args:
        denoiser: Maps noisy samples and a timestep for each to the model's output. Jit it yourself.
        alphas_cumprod: The table that the model was trained with.
        x: Standard normal noise, in the shape of the samples.
        steps: The number of calls of the denoiser.
        spacing: Which timesteps are visited: `leading`, `trailing` or `linspace`.
        prediction: What the denoiser's output is: `epsilon`, `v` or `sample`.
        clip: A bound on each estimate of the clean sample. Give 1 for pixels in [-1, 1].
        to_clean: Whether the last step removes all noise, or stops at that of timestep 0.
        edit: Samples to change or to fill in, in place of drawing new ones.
    """
    levels = _checked(alphas_cumprod, prediction, clip)
    x, visited, known = begin(edit, x, levels, solver_timesteps(len(levels), steps, spacing))
    earlier = None
    for t, level, next_level in _path(levels, visited, end=1.0 if to_clean else levels[0]):
        clean, _ = _estimate(denoiser, x, t, level, prediction, clip, known)
        x = _solver_step(x, clean, level, next_level, *(earlier or (clean, 0.0)))
        earlier = clean, level
    return x if known is None else known.imposed_on(x)


@jax.jit
def normal_like(x: Samples, key: PRNGKeyArray, t: int) -> Samples:
    """Noise that depends on `t` and on one key, or on each sample's own."""
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)

    def draw(one: PRNGKeyArray) -> Array:
        return jax.random.normal(jax.random.fold_in(one, t), x.shape[key.ndim :], x.dtype)

    return jax.vmap(draw)(key) if key.ndim else draw(key)


def _checked(alphas_cumprod: ArrayLike, prediction: Prediction, clip: float | None) -> Array:
    if clip is not None and not (isinstance(clip, float) and clip == jnp.inf):
        POSITIVE.check("", clip=clip)
    FRACTION.check("", alphas_cumprod=jnp.asarray(alphas_cumprod))
    is_known = not isinstance(alphas_cumprod, jax.core.Tracer)
    check_prediction(prediction, jax.device_get(alphas_cumprod) if is_known else 1.0)
    return jnp.asarray(alphas_cumprod)


def _path(
    levels: Array, visited: list[int], end: ArrayLike = 1.0
) -> Iterator[tuple[int, Array, Array]]:
    """Each visited timestep with its level and that of the next visited one, or at last `end`."""
    along = [*levels[jnp.array(visited)], jnp.asarray(end, levels.dtype)]
    return zip(visited, along, along[1:], strict=False)


def _estimate(
    denoiser: Denoiser,
    x: Samples,
    t: int,
    level: Array,
    prediction: Prediction,
    clip: float | None,
    known: Known | None,
) -> tuple[Samples, Samples]:
    output = denoiser(x, jnp.full(len(x), t))
    if output.shape != x.shape:
        raise UserError(f"the denoiser must keep the shape {x.shape}, not give {output.shape}")
    clean, noise = _clipped(prediction, output, x, level, jnp.inf if clip is None else clip)
    return (clean, noise) if known is None else known.estimate(clean, noise, x, level)


@partial(jax.jit, static_argnums=0)
def _clipped(
    prediction: Prediction, output: Samples, x: Samples, level: Array, clip: float
) -> tuple[Samples, Samples]:
    clean, noise = unmix(prediction, output, x, level)
    return jnp.clip(clean, -clip, clip), noise


def _posterior(level: Array, next_level: Array) -> tuple[Array, Array]:
    """The beta of the whole stride, and the posterior's variance."""
    beta = 1 - jnp.where(next_level > 0, level / next_level, 0)
    return beta, beta * (1 - next_level) / (1 - level)


@jax.jit
def _posterior_draw(
    x: Samples, clean: Samples, fresh: Samples, level: Array, next_level: Array
) -> Samples:
    beta, variance = _posterior(level, next_level)
    mean = jnp.sqrt(next_level) * beta * clean + jnp.sqrt(1 - beta) * (1 - next_level) * x
    return mean / (1 - level) + jnp.sqrt(variance) * fresh


@jax.jit
def _implicit_step(
    clean: Samples, noise: Samples, fresh: Samples, level: Array, next_level: Array, eta: float
) -> Samples:
    variance = eta**2 * _posterior(level, next_level)[1]
    kept = jnp.sqrt(jnp.maximum(1 - next_level - variance, 0))
    return jnp.sqrt(next_level) * clean + kept * noise + jnp.sqrt(variance) * fresh


@jax.jit
def _solver_step(
    x: Samples,
    clean: Samples,
    level: Array,
    next_level: Array,
    earlier_clean: Samples,
    earlier_level: Array,
) -> Samples:
    """A step from pure noise or to a clean sample is infinite in log-SNR, so it is first order."""
    before, now, after = map(jax.scipy.special.logit, (earlier_level, level, next_level))
    ratio = (after - now) / (now - before)
    clean += jnp.where(jnp.isfinite(ratio), ratio / 2, 0) * (clean - earlier_clean)
    shrink = jnp.sqrt((1 - next_level) / (1 - level))
    return shrink * x + (jnp.sqrt(next_level) - shrink * jnp.sqrt(level)) * clean
