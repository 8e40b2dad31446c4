"""Naming, drawing and writing the pictures that a command makes."""

import colorsys
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from holdover.report.outputs import check_outputs, is_own, writing

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")

_TINT = 0.2  # The inside of a region is tinted lightly, so that the photo still shows.
_HEAT = 0.45  # the opacity of a heat map
_PIXELS_PER_LINE_WIDTH = 300


def without_own_pictures(paths: Sequence[Path], *folders: str | None) -> list[Path]:
    """Leaves out what an earlier call wrote, since an output folder may lie among the photos."""
    outputs = [Path(folder).expanduser().resolve() for folder in folders if folder]

    def is_output(path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder) for folder in outputs) and is_own(path)

    return [path for path in paths if not is_output(path)] or list(paths)


def picture_paths(
    paths: Sequence[Path], folder: str | None, option: str, named: Sequence[str] = ()
) -> dict[Path, Path]:
    """For each photo, a PNG in `folder` with the photo's own name and subfolders.

    It is empty without a folder. A picture that would replace a photo, a file that the command
    `named` or any file of the user's is refused, in a message that names the `option`.
    """
    if not folder:
        return {}
    root = Path(folder).expanduser()
    # Unlike Path.resolve, abspath keeps the name of a link.
    photos = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    top = os.path.commonpath([photo.parent for photo in photos])
    pictures = [root / photo.relative_to(top).with_suffix(".png") for photo in photos]
    if len(set(pictures)) < len(set(photos)):  # Two photos differ only in their extension.
        pictures = [root / f"{photo.relative_to(top)}.png" for photo in photos]
    check_outputs(pictures, option, PICTURE_SUFFIXES, [*paths, *named])
    return dict(zip(paths, pictures, strict=True))


def as_image(pixels: np.ndarray) -> Image.Image:
    """`pixels` is [height, width, 1 or 3] in uint8."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def save_picture(pixels: np.ndarray, path: Path) -> None:
    with writing(path) as draft:
        as_image(pixels).save(draft)


def class_colours(count: int) -> np.ndarray:
    """[count, 3] in uint8. Steps of the golden ratio keep neighbours' hues apart."""
    hues = (0.75 + 0.618 * np.arange(count)) % 1
    return (255 * np.array([colorsys.hsv_to_rgb(hue, 0.9, 1) for hue in hues])).astype(np.uint8)


def overlay(photo: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Tints and outlines every class but the first, and darkens the pixels that have no label.

    Args:
        photo: RGB in uint8.
        mask: The class number of each pixel, or -1 where it has none.
    """
    from scipy import ndimage

    window = 2 * max(min(mask.shape) // _PIXELS_PER_LINE_WIDTH, 1) + 1
    # An edge between two classes is drawn once, on the side of the later one.
    is_edge = ndimage.minimum_filter(np.where(mask < 0, mask.max(), mask), window) < mask
    colours = np.concatenate([class_colours(max(int(mask.max()), 0) + 1), np.zeros((1, 3), "u1")])
    opacity = np.select([is_edge, mask > 0, mask < 0], [1, _TINT, 0.6])[..., None]
    return (photo * (1 - opacity) + colours[mask] * opacity).round().astype(np.uint8)


def with_heat(photo: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The RGB photo under a map from 0 to 1, which runs from dark blue through green to red."""
    from matplotlib import colormaps

    colours = 255 * colormaps["turbo"](heat)[..., :3]
    return (photo * (1 - _HEAT) + colours * _HEAT).round().astype(np.uint8)
