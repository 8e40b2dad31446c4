"""Drawing any number of images from a denoising model, from noise or from given images."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from holdover.core.compiling import code_cache
from holdover.core.randomness import key_for
from holdover.core.task import Variables
from holdover.data import Preprocessing, convert_arrays
from holdover.data.preprocessing import as_pictures
from holdover.diffusion import Edit, ddim, ddpm, dpm_solver
from holdover.diffusion.samplers import Spacing, normal_like
from holdover.errors import UserError
from holdover.models.unet import Denoising, levels_of
from holdover.tasks.vision.run import expanded

Sampler = Literal["ddpm", "ddim", "dpm_solver"]

_PIXELS_AT_ONCE = 2**15


@dataclass(frozen=True, eq=False)
class Originals:
    """Images and their masks, which the samples take in turn."""

    pixels: np.ndarray  # [images, height, width, channels], as stored values
    peak: int
    masks: np.ndarray | None  # [images or 1, height, width, 1], and true where it is drawn anew
    strength: float | None
    names: list[str]  # those of the images' files, or none if they came as arrays
    files: list[Path]  # those of the images and of the masks

    @classmethod
    def read(
        cls, images: Any, masks: Any, strength: float | None, like: Preprocessing
    ) -> Self | None:
        """It is None without `images`."""
        if images is None:
            if masks is not None or strength is not None:
                key = "strength" if masks is None else "mask"
                raise UserError(
                    f"{key}: it needs an image to change; give init_image (--init-image)"
                )
            return None
        images, masks = expanded(images), expanded(masks)
        names, mask_files = [file.stem for file in _files(images)], _files(masks)
        if names and len(mask_files) > 1:
            masks = _paired(names, mask_files)
        pixels = convert_arrays(images, like)
        if not len(pixels):
            raise UserError("init_image: give one image or more")
        masks = None if masks is None else _read_masks(masks, like)
        if masks is not None and len(masks) not in (1, len(pixels)):
            raise UserError(
                f"mask: give one, or one for each of the {len(pixels)} images, not {len(masks)}"
            )
        return cls(pixels, like.peak, masks, strength, names, [*_files(images), *mask_files])

    def edit(self, samples: np.ndarray) -> Edit:
        """For the samples with these numbers, with pixels from -1 to 1."""
        mask = None if self.masks is None else self.masks[samples % len(self.masks)]
        pixels = self.pixels[samples % len(self.pixels)].astype(np.float32)
        return Edit(2 * pixels / self.peak - 1, mask, self.strength)


def _files(images: Any) -> list[Path]:
    is_files = isinstance(images, list) and all(isinstance(x, str | os.PathLike) for x in images)
    return [Path(image) for image in images] if is_files else []


def _paired(names: list[str], masks: list[Path]) -> list[Path]:
    """For each name, the mask that is called NAME, NAME_mask or NAME-mask, in any letter case."""
    by_name = defaultdict(list)
    for mask in masks:
        stem = mask.stem.casefold()
        for name in {stem, stem.removesuffix("_mask"), stem.removesuffix("-mask")}:
            by_name[name].append(mask)
    for name in names:
        if len(by_name[name.casefold()]) != 1:
            raise UserError(f"mask: give exactly one that is called {name} or {name}_mask")
    return [by_name[name.casefold()][0] for name in names]


def _read_masks(masks: Any, like: Preprocessing) -> np.ndarray:
    """Each mask is cut at half of its own brightest value, so that 1 serves as well as 255."""
    marked = [own.max(-1, keepdims=True) > own.max() / 2 for own in as_pictures(masks)]
    resized = convert_arrays(marked, Preprocessing(like.height, like.width, 1)) > 255 / 2
    if not resized.any():
        raise UserError(
            f"mask: it marks nothing at the run's {like.width} x {like.height} pixels; "
            "paint white what is to be drawn anew"
        )
    if resized.all():
        raise UserError(
            "mask: it marks everything; paint black what is to stay (transparent counts as white)"
        )
    return resized


@dataclass(frozen=True)
class Sampling:
    sampler: Sampler
    steps: int
    spacing: Spacing
    eta: float = 0.0
    guidance: float = 1.0


def draw(
    model: Denoising,
    variables: Variables,
    shape: tuple[int, ...],
    how: Sampling,
    labels: np.ndarray,
    seed: int,
    originals: Originals | None = None,
) -> Iterator[np.ndarray]:
    """One image for each label, in batches, with pixels from 0 to 1.

    Each has its own key and every batch has one size, so an image is the same at any count.
    """
    size, levels = at_once(shape), levels_of(variables)
    for start in range(0, len(labels), size):
        wanted = labels[start : start + size]
        numbers = np.arange(start, start + size)
        keys, edit = _keys(np.uint32(seed), numbers), originals and originals.edit(numbers)
        weight = None if how.guidance == 1 else how.guidance
        denoiser = partial(_compiled_denoiser(model), variables, np.resize(wanted, size), weight)
        sampler: Any = {
            "ddpm": partial(ddpm, key=keys),
            "ddim": partial(ddim, key=keys, eta=how.eta),
            "dpm_solver": dpm_solver,
        }[how.sampler]
        # The first noise is drawn as step T's, a number that no step of a sampler uses.
        x = normal_like(jnp.zeros((size, *shape)), keys, len(levels))
        options = {"steps": how.steps, "spacing": how.spacing, "prediction": model.prediction}
        x = np.asarray(sampler(denoiser, levels, x, clip=1.0, edit=edit, **options))
        yield np.clip((x[: len(wanted)] + 1) / 2, 0, 1)


def labels_in_turn(count: int, num_classes: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32) % max(num_classes, 1)


def at_once(shape: tuple[int, ...]) -> int:
    return min(max(_PIXELS_AT_ONCE // (shape[0] * shape[1]), 1), 40)


@jax.jit
def _keys(seed: Array, indices: Array) -> Array:
    return jax.vmap(partial(key_for, seed, "sample"))(indices)


@code_cache  # With the model as a static argument, JAX would keep the code of a whole sweep.
def _compiled_denoiser(model: Denoising) -> Any:
    return jax.jit(partial(_denoise, model))


def _denoise(
    model: Denoising, variables: Variables, labels: Array, weight: Array | None, x: Array, t: Array
) -> Any:
    if weight is None:
        return model.apply(variables, x, t, labels)
    return model.apply(variables, x, t, labels, weight, method="guided")
