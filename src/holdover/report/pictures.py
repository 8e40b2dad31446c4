"""Naming the pictures that a command writes, and writing each whole or not at all."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from holdover.errors import UserError
from holdover.runs.files import replacing

_SOFTWARE = "Holdover"
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def check_writable(path: Path, option: str, suffixes: tuple[str, ...] = _SUFFIXES) -> None:
    """Refuses a `path` that cannot be written. Call it before the slow work of making a picture."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(
            f"{option}: {path} must be a file whose name ends in {' or '.join(suffixes[:2])}"
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"{option}: cannot write in {folder}; choose another folder")


def is_ours(path: Path) -> bool:
    """Whether `save_picture` wrote this PNG, so that nothing is lost if it is drawn again."""
    with suppress(OSError), Image.open(path) as image:
        return image.info.get("Software") == _SOFTWARE
    return False


def without_own_pictures(paths: Sequence[Path], *folders: str | None) -> list[Path]:
    """Leaves out what an earlier call wrote, since an output folder may lie among the photos."""
    outputs = [Path(folder).expanduser().resolve() for folder in folders if folder]

    def is_output(path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder) for folder in outputs) and is_ours(path)

    return [path for path in paths if not is_output(path)] or list(paths)


def picture_paths(paths: Sequence[Path], folder: str | None, option: str) -> dict[Path, Path]:
    """For each photo, a PNG in `folder` with the photo's own name and subfolders.

    It is empty without a folder. A picture that would replace a file of the user's is refused, in
    a message that names the `option`.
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
    for picture in pictures:
        if picture.exists() and not is_ours(picture):
            raise UserError(f"{option}: it would replace {picture}; choose another folder")
    check_writable(pictures[0], option)
    return dict(zip(paths, pictures, strict=True))


def save_picture(pixels: np.ndarray, path: Path) -> None:
    """`pixels` is [height, width, 1 or 3] in uint8."""
    (mark := PngInfo()).add_text("Software", _SOFTWARE)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    with replacing(path) as draft:
        image.save(draft, pnginfo=mark)
