"""Samplers, as pure functions of a denoiser. Each is a few lines that walk along a `Path`.

They loop in Python, because on the CPU a convolution inside a compiled loop is many times slower.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import update_wrapper
from itertools import count, pairwise
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from holdover.core.ranges import COUNT, FRACTION, POSITIVE
from holdover.diffusion.process import CLEAN, Level, Prediction, Process, Samples
from holdover.errors import UserError, suggest

# The names are those of Lin et al. 2024, table 2.
Spacing = Literal["leading", "trailing", "linspace"]
Denoiser = Callable[..., Samples]  # (noisy samples, a time for each) -> the model's output
Sampler = Callable[..., Samples]

_STRENGTH_WITHOUT_MASK = 0.5
_PAST_ALL_TIMES = 2**31  # No timestep is as large, and nor are the bits of a time.
_LAST_NOISY_TIME = 1e-3  # where `linspace` ends in a process that has no noise at t = 0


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


@dataclass(frozen=True, eq=False)
class Path:
    """What a sampler walks along. Iterating over it gives each level with the next one.

    Args:
        denoiser: The model.
        process: The one that it was trained with.
        levels: From the noisiest to the end, which is most often the clean sample.
        prediction: What the denoiser's output is.
        clip: A bound on each estimate of the clean sample.
        key: For `fresh_noise`.
        known: An edit with a mask, whose known part takes the place of the estimates.
    """

    denoiser: Denoiser
    process: Process
    levels: list[Level]
    prediction: Prediction
    clip: float | None
    key: PRNGKeyArray | None
    known: Edit | None
    _draws: Iterator[int] = field(default_factory=count, init=False, repr=False)

    def __iter__(self) -> Iterator[tuple[Level, Level]]:
        return pairwise(self.levels)

    def estimate(self, x: Samples, level: Level, **extras: Any) -> tuple[Samples, Samples]:
        """The clean sample and the noise that mix to `x`. The denoiser is called with `extras`."""
        clean, noise = self.predict(x, level, **extras)
        return clean, noise if self.clip is None else level.noise_in(x, clean)

    def between(self, now: Level, then: Level) -> Level:
        """The level halfway in time, or for a table the timestep that is nearest to it."""
        return self.process.at(
            (now.t + then.t + 1) // 2 if self.process.is_discrete else (now.t + then.t) / 2
        )

    def fresh_noise(self, x: Samples, level: Level) -> Samples:
        """Standard normal noise like `x`, which is another at each call."""
        if self.key is None:
            raise UserError("key: this sampler draws noise; pass key=")
        # One draw a step goes by its time, so that paths of any length share their noise.
        draw = next(self._draws)
        if draw >= len(self.levels) - 1 or level is not self.levels[draw]:
            return normal_like(x, self.key, np.uint32(_PAST_ALL_TIMES + draw))
        t = jnp.asarray(level.t)
        return normal_like(x, self.key, t if self.process.is_discrete else t.view(jnp.int32))

    def predict(self, x: Samples, level: Level, **extras: Any) -> tuple[Samples, Samples]:
        """As `estimate`, but the noise stays the denoiser's own where the sample is clipped."""
        output = self.denoiser(x, jnp.full(len(x), level.t), **extras)
        if output.shape != x.shape:
            raise UserError(f"the denoiser must keep the shape {x.shape}, not give {output.shape}")
        clean, noise = level.unmix(self.prediction, output, x)
        if self.clip is not None:
            clean = jnp.clip(clean, -self.clip, self.clip)
        if self.known is None:
            return clean, noise
        # Any sampler then moves the known part along the forward process of the original, which is
        # the context that the denoiser fills the rest from (Song et al. 2021, arXiv:2011.13456).
        original: Any = self.known.original
        true_noise = level.noise_in(x, original)
        return _blend(self.known, clean, original), _blend(self.known, noise, true_noise)


def sampler(
    steps: int | None, *, skips_timestep_zero: bool = False
) -> Callable[[Callable[..., Samples]], Sampler]:
    """Makes a sampler of a function that takes a `Path` and noisy samples to the path's end.

    The sampler gets the arguments that all share, with clipping, inpainting and every prediction.

    Args:
        steps: How many it takes by default. None is every timestep of a table, and else 1,000.
        skips_timestep_zero: Whether to spend no step on the last bit of a table's noise.
    """
    usual_steps = steps

    def decorate(walk: Callable[..., Samples]) -> Sampler:
        def sample(
            denoiser: Denoiser,
            process: Any,
            x: Samples,
            *,
            steps: int | None = None,
            key: PRNGKeyArray | None = None,
            spacing: Spacing = "trailing",
            prediction: Prediction = "epsilon",
            clip: float | None = None,
            to_clean: bool = True,
            edit: Edit | None = None,
            **options: Any,
        ) -> Samples:
            """Args:
                denoiser: Maps noisy samples and a time for each to the model's output. Jit it
                    yourself.
                process: The one that the model was trained with: a function from t to (alpha,
                    sigma), a table of `alphas_cumprod`, or a `Process`.
                x: Standard normal noise, in the shape of the samples.
                steps: How many are taken. Each sampler has a default of its own.
                key: For a sampler that draws noise: one key, or one for each sample, which then
                    gets the same noise in any batch.
                spacing: Which times are visited: `trailing`, `linspace` or `leading`.
                prediction: What the denoiser's output is: `epsilon`, `sample`, `v`, `velocity`,
                    `edm` or a function of your own.
                clip: A bound on each estimate of the clean sample. Give 1 for pixels in [-1, 1].
                to_clean: Whether the last step removes all noise, or stops at that of t = 0.
                edit: Samples to change or to fill in, in place of drawing new ones.
                options: The sampler's own, such as `eta`.
            """  # fmt: skip
            process = Process.of(process)
            process.check(prediction)
            if clip is not None and not (isinstance(clip, float) and clip == jnp.inf):
                POSITIVE.check("", clip=clip)
            if steps is None:
                most = len(process) if process.is_discrete else 1000
                steps = min(usual_steps or most, most)
            times = times_of(process, steps, spacing, skips_timestep_zero)
            x, levels, known = _begin(edit, x, [process.at(t) for t in times])
            levels.append(CLEAN if to_clean else process.at(0))
            x = walk(Path(denoiser, process, levels, prediction, clip, key, known), x, **options)
            return x if known is None else _blend(known, x, known.original)

        shared = inspect.cleandoc(sample.__doc__ or "").replace("\n", "\n    ")
        update_wrapper(sample, walk, ("__module__", "__name__", "__qualname__"))
        sample.__doc__ = f"{inspect.getdoc(walk) or ''}\n\n{shared}"
        del sample.__wrapped__  # type: ignore[attr-defined]  # Its signature is its own.
        return sample

    return decorate


@sampler(steps=20)
def euler(path: Path, x: Samples) -> Samples:
    """Euler's method, of first order, as flow matching and EDM use it."""
    for now, then in path:
        x = then.mix(*path.estimate(x, now))
    return x


@sampler(steps=18)
def heun(path: Path, x: Samples) -> Samples:
    """Heun's method, of second order (Karras et al. 2022). N steps take 2N - 1 calls."""
    for now, then in path:
        clean, noise = path.estimate(x, now)
        x = then.mix(clean, noise)
        if then is not CLEAN:  # No denoiser is defined where there is no noise.
            later_clean, later_noise = path.estimate(x, then)
            x += (then.alpha - now.alpha) / 2 * (later_clean - clean)
            x += (then.sigma - now.sigma) / 2 * (later_noise - noise)
    return x


@sampler(steps=20, skips_timestep_zero=True)
def dpm_solver(path: Path, x: Samples) -> Samples:
    """DPM-Solver++ 2M, of second order with one call a step (Lu et al. 2022)."""
    before, earlier = None, x
    for now, then in path:
        clean = ahead = path.estimate(x, now)[0]
        if before is not None:
            ratio = (then.log_snr - now.log_snr) / (now.log_snr - before.log_snr)
            # A step to a clean sample is infinite in log-SNR, so it is of first order.
            ahead += jnp.where(jnp.isfinite(ratio), ratio / 2, 0) * (clean - earlier)
        x, before, earlier = then.mix(ahead, now.noise_in(x, ahead)), now, clean
    return x


@sampler(steps=50)
def ddim(path: Path, x: Samples, eta: float = 0.0) -> Samples:
    """Denoising diffusion implicit models (Song et al. 2021), of first order.

    Its option `eta` runs from 0, which is deterministic, to 1, which has the variance of `ddpm`.
    """
    FRACTION.check("", eta=eta)
    for now, then in path:
        clean, noise = path.predict(x, now)
        if eta:
            noise = _renewed(noise, path.fresh_noise(x, now), eta**2 * _new_share(now, then))
        x = then.mix(clean, noise)
    return x


@sampler(steps=None)
def ddpm(path: Path, x: Samples) -> Samples:
    """Ancestral sampling with the posterior variance (Ho et al. 2020), of first order."""
    for now, then in path:
        clean, noise = path.estimate(x, now)
        x = then.mix(clean, _renewed(noise, path.fresh_noise(x, now), _new_share(now, then)))
    return x


SAMPLERS = {each.__name__: each for each in (ddpm, ddim, dpm_solver, euler, heun)}


@jax.jit
def _new_share(now: Level, then: Level) -> Array:
    """The share of the noise at `then` that the posterior draws anew: 1 - SNR now / SNR then."""
    kept = jnp.where(then.alpha > 0, now.alpha * then.sigma / (then.alpha * now.sigma), 0)
    return jnp.maximum(1 - kept**2, 0)


@jax.jit
def _renewed(noise: Samples, fresh: Samples, share: Array) -> Samples:
    return jnp.sqrt(1 - share) * noise + jnp.sqrt(share) * fresh


def times_of(process: Process, steps: int, spacing: Spacing, skips_zero: bool = False) -> list[Any]:
    """Where the steps start, from the noisiest down."""
    if spacing not in get_args(Spacing):
        raise UserError(f"spacing: not {spacing}; {suggest(spacing, get_args(Spacing))}")
    if process.is_discrete:
        if skips_zero and spacing != "trailing" and steps in range(1, len(process)):
            return _timesteps(len(process), steps + 1, spacing)[:-1]
        return _timesteps(len(process), steps, spacing)
    COUNT.check("", steps=steps)
    if spacing == "leading":
        raise UserError("spacing: leading needs a table of betas; choose trailing or linspace")
    lowest = 1 / steps if spacing == "trailing" else _LAST_NOISY_TIME * (process.sigma[0] == 0)
    return list(lowest + (1 - lowest) * np.linspace(1, 0, steps))


def _timesteps(total: int, steps: int, spacing: Spacing) -> list[int]:
    if not (isinstance(steps, int | Integral) and 1 <= steps <= total):
        raise UserError(f"steps: must be from 1 up to the schedule's {total}, not {steps!r}")
    if spacing == "leading":
        return [index * (total // steps) for index in reversed(range(steps))]
    if spacing == "trailing":
        return [round(total - index * total / steps) - 1 for index in range(steps)]
    rising = np.linspace(0, total - 1, steps) if steps > 1 else [total - 1]
    return [round(t) for t in reversed(rising)]


def _begin(
    edit: Edit | None, noise: Samples, levels: list[Level]
) -> tuple[Samples, list[Level], Edit | None]:
    """The samples to start from, the levels that are left, and the edit if a part is to stay."""
    pure_noise = noise * (levels[0].alpha ** 2 + levels[0].sigma ** 2) ** 0.5
    if edit is None:
        return pure_noise, levels, None
    strength = edit.strength
    if strength is None:
        strength = _STRENGTH_WITHOUT_MASK if edit.mask is None else 1
    FRACTION.check("", strength=strength)
    if not (taken := round(strength * len(levels))):
        raise UserError(f"strength: {strength} of {len(levels)} steps is no step; raise either")
    original = _fitted("original", edit.original, noise)
    known = Edit(original, _fitted("mask", 1 if edit.mask is None else edit.mask, noise))
    x = levels[-taken].mix(original, noise)
    if strength == 1:  # Most schedules end with a trace of the sample, which must not show through.
        x = _blend(known, pure_noise, x)
    return x, levels[-taken:], None if edit.mask is None else known


def _fitted(name: str, part: ArrayLike, x: Samples) -> Samples:
    sides = zip(np.shape(part)[::-1], x.shape[::-1], strict=False)
    if np.ndim(part) > x.ndim or any(own not in (1, wanted) for own, wanted in sides):
        raise UserError(f"edit: its {name} of shape {np.shape(part)} must fit {x.shape}")
    return jnp.broadcast_to(jnp.asarray(part, x.dtype), x.shape)


def _blend(edit: Any, inside: Samples, outside: Any) -> Samples:
    return edit.mask * inside + (1 - edit.mask) * outside


@jax.jit
def normal_like(x: Samples, key: PRNGKeyArray, number: ArrayLike) -> Samples:
    """Noise that depends on `number` and on one key, or on each sample's own."""
    key = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)

    def draw(one: PRNGKeyArray) -> Array:
        return jax.random.normal(jax.random.fold_in(one, number), x.shape[key.ndim :], x.dtype)

    return jax.vmap(draw)(key) if key.ndim else draw(key)
