"""Writing a picture, whole or not at all."""

import os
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


def save_picture(pixels: np.ndarray, path: Path) -> None:
    """`pixels` is [height, width, 1 or 3] in uint8."""
    (mark := PngInfo()).add_text("Software", _SOFTWARE)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    with replacing(path) as draft:
        image.save(draft, pnginfo=mark)
