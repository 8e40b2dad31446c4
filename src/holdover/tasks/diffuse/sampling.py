"""Drawing any number of samples from a denoising model, from noise or from given images."""

import inspect
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from holdover.config.objects import Objects
from holdover.config.parts import Part
from holdover.core.compiling import code_cache
from holdover.core.randomness import key_for
from holdover.core.task import Variables
from holdover.data import Preprocessing, convert_arrays
from holdover.data.preprocessing import as_pictures
from holdover.diffusion import Edit, Process
from holdover.diffusion.samplers import SAMPLERS, Denoiser, Sampler, normal_like
from holdover.errors import UserError, blame
from holdover.tasks.diffuse.config import Sample
from holdover.tasks.diffuse.model import Denoising, process_of
from holdover.tasks.vision.run import expanded

_PIXELS_AT_ONCE = 2**15
_VECTORS_AT_ONCE = 512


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
    fitted = partial(convert_arrays, preprocessing=replace(like, channels=1, peak=255))
    is_photo = fitted(map(np.ones_like, marked)) == 255  # A letterbox's bars stay as they are.
    resized = (fitted(marked) > 255 / 2) & is_photo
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
class Drawing:
    """A model with its sampler. Samples are images if their `shape` has three axes."""

    model: Denoising
    shape: tuple[int, ...]
    sampler: Sampler
    guidance: float

    @classmethod
    def of(
        cls, model: Denoising, shape: tuple[int, ...], section: Sample, objects: Objects
    ) -> Self:
        if isinstance(section.sampler, Part):
            sampler = section.sampler.instantiate("sample.sampler", objects)
            if not (callable(sampler) and "prediction" in inspect.signature(sampler).parameters):
                raise UserError(
                    f"sample.sampler: put @holdover.diffusion.sampler(steps=20) above "
                    f"{section.sampler.label}(path, x)"
                )
        else:
            sampler = SAMPLERS[section.sampler or "dpm_solver"]
        chosen = {key: getattr(section, key) for key in ("steps", "spacing", "eta")}
        options = {key: value for key, value in chosen.items() if value}
        options |= {"prediction": model.prediction, "clip": 1.0 if len(shape) == 3 else None}
        return cls(model, shape, partial(sampler, **options), section.guidance)

    def batches(
        self,
        variables: Variables,
        count: int,
        conditions: np.ndarray,
        seed: int,
        originals: Originals | None = None,
    ) -> Iterator[np.ndarray]:
        """Samples in the network's units, for which the conditions take turns.

        Each has its own key and every batch has one size, so a sample is the same at any count.
        """
        size, process = at_once(self.shape), process_of(variables)
        for start in range(0, count, size):
            numbers = np.arange(start, start + size)
            told = conditions[numbers % len(conditions)]
            edit = originals.edit(numbers) if originals else None
            denoiser = partial(_compiled_denoiser(self.model), variables, told, self._weight)
            x = self._sampled(denoiser, process, _keys(np.uint32(seed), numbers), edit)
            yield np.asarray(x)[: count - start]

    def check(self, shapes: Variables, process: Process) -> None:
        """Tries the sampler, so that one that cannot serve this model is found before training.

        Only the network is traced, since a sampler may look at its values, as an adaptive one does.
        """
        size = at_once(self.shape)

        def blank(variables: Variables, *arguments: Any, **extras: Any) -> Array:
            found = _compiled_denoiser(self.model).eval_shape(variables, *arguments, **extras)
            return jnp.zeros(found.shape, found.dtype)

        denoiser = partial(blank, shapes, self.model.hidden(size), self._weight)
        self._sampled(denoiser, process, _keys(np.uint32(0), np.arange(size)))

    @property
    def _weight(self) -> float | None:
        return None if self.guidance == 1 else self.guidance

    def _sampled(
        self, denoiser: Denoiser, process: Process, keys: Array, edit: Edit | None = None
    ) -> Array:
        # The first noise gets a number that no step of a sampler uses.
        noise = normal_like(jnp.zeros((len(keys), *self.shape)), keys, len(process))
        with blame("sample.sampler"):
            x = self.sampler(denoiser, process, noise, key=keys, edit=edit)
        if getattr(x, "shape", None) != noise.shape:
            raise UserError(f"sample.sampler: must return samples of the shape {noise.shape}")
        return x if len(self.shape) == 1 else jnp.clip(x, -1, 1)


def in_own_units(samples: np.ndarray, variables: Variables) -> np.ndarray:
    """Pixels from 0 to 1, or vectors in the units of the data."""
    if samples.ndim > 2:
        return (samples + 1) / 2
    scale = jax.device_get(variables["batch_stats"]["points"])
    return scale["mean"] + scale["std"] * samples.astype(float)


def classes_in_turn(model: Denoising) -> np.ndarray:
    return np.arange(max(model.num_classes, 1), dtype=np.int32)


def at_once(shape: tuple[int, ...]) -> int:
    if len(shape) == 1:
        return _VECTORS_AT_ONCE
    return min(max(_PIXELS_AT_ONCE // (shape[0] * shape[1]), 1), 40)


@jax.jit
def _keys(seed: Array, indices: Array) -> Array:
    return jax.vmap(partial(key_for, seed, "sample"))(indices)


@code_cache  # With the model as a static argument, JAX would keep the code of a whole sweep.
def _compiled_denoiser(model: Denoising) -> Any:
    return jax.jit(partial(_denoise, model))


def _denoise(
    model: Denoising,
    variables: Variables,
    told: Array,
    weight: Any,
    x: Array,
    t: Array,
    **extras: Any,
) -> Any:
    if weight is None:
        return model.apply(variables, x, t, told, **extras)
    return model.apply(variables, x, t, told, weight, method="guided", **extras)
