"""The images that inpainting and image-to-image start from, read as training would read them."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from holdover.data import Preprocessing, convert_arrays
from holdover.data.preprocessing import as_pictures
from holdover.diffusion import Edit
from holdover.errors import UserError
from holdover.tasks.vision.run import expanded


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
        if not len(pixels := convert_arrays(images, like)):
            raise UserError("init_image: give one image or more")
        if masks is not None and len(masks := _read_masks(masks, like)) not in (1, len(pixels)):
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
