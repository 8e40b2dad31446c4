"""Naming and writing the pictures that a command makes."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from holdover.report.outputs import check_outputs, is_own, writing

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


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
