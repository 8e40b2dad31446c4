"""Starting a sampler from given samples: image-to-image, and inpainting."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from holdover.core.ranges import FRACTION
from holdover.diffusion.predictions import Samples, mix, unmix
from holdover.errors import UserError

_STRENGTH_WITHOUT_MASK = 0.5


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
