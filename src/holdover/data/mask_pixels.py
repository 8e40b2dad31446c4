"""One mask, however it was saved, as one number a pixel: an index, a grey level or a colour."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from holdover.data.images import raw_pixels
from holdover.errors import UserError

# A code is an index or a grey level as it stands, or a colour as _COLOUR + 0xRRGGBB.
_COLOUR = 2**24
TRANSPARENT = 2 * _COLOUR
Value = int | str  # a code as users write it: 128, "#ff0000" or "transparent"


class MaskPixels(NamedTuple):
    codes: np.ndarray  # [height, width]
    palette: np.ndarray | None = None  # If the codes are indices, the code of each one's colour.
    is_lossy: bool = False
    is_invisible: bool = False  # whether it has an alpha channel that is 0 everywhere

    def cleared(self) -> "MaskPixels":
        return MaskPixels(np.full_like(self.codes, TRANSPARENT))

    def by_colour(self) -> "MaskPixels":
        return self if self.palette is None else MaskPixels(self.palette[self.codes])


def read_mask(mask: Any, name: str) -> MaskPixels:
    """From a path, a PIL image or an array. Messages call it `name`."""
    if isinstance(mask, Path | Image.Image):
        pixels, palette, is_lossy = raw_pixels(mask)
    else:
        pixels, palette, is_lossy = np.asarray(mask), None, False
    with about(name):
        codes = _codes(pixels)
    is_invisible = pixels.shape[2:] in ((2,), (4,)) and not pixels[..., -1].any()
    return MaskPixels(codes, None if palette is None else _packed(palette), is_lossy, is_invisible)


@contextmanager
def about(name: str) -> Iterator[None]:
    """Puts a mask's name before any refusal inside the block."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _codes(pixels: np.ndarray) -> np.ndarray:
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or pixels.shape[-1] > 4 or not pixels.size:
        raise UserError(f"a mask has the shape (height, width), not {pixels.shape}")
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    if pixels.dtype.kind not in "iuf" or (pixels.dtype.kind == "f" and (pixels % 1).any()):
        raise UserError("a mask holds whole numbers; round it, or apply a threshold to it")
    if max(-int(pixels.min()), int(pixels.max())) >= _COLOUR:
        raise UserError(f"a mask's values must be under {_COLOUR:,}")
    has_alpha = pixels.shape[-1] in (2, 4)
    colours = (pixels[..., :-1] if has_alpha else pixels).astype(np.int32)
    if (colours == colours[..., :1]).all():
        codes = colours[..., 0]
    elif colours.min() < 0 or (pixels.dtype != np.uint16 and colours.max() > 255):
        raise UserError("the channels of a mask in colour run from 0 to 255")
    else:
        codes = _packed(colours >> 8 if colours.max() > 255 else colours)
    if not has_alpha:
        return codes
    # A layer may be translucent as a whole, and some tools leave the alpha of every pixel at 0.
    alpha = pixels[..., -1]
    return np.where(alpha < alpha.max() / 2, np.int32(TRANSPARENT), codes)


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return np.where(
        (red == green) & (green == blue), red, _COLOUR + (red << 16 | green << 8 | blue)
    )


def is_colour(codes: Any) -> Any:
    return codes >= _COLOUR


def channels_of(codes: Any) -> np.ndarray:
    """Red, green and blue on a new last axis. An index or a grey level is repeated in all three."""
    codes = np.asarray(codes, np.int32)[..., None]
    return np.where(is_colour(codes), codes >> np.array([16, 8, 0], np.int32) & 255, codes)


def value_of(code: int) -> Value:
    if code == TRANSPARENT:
        return "transparent"
    return f"#{code - _COLOUR:06x}" if is_colour(code) else int(code)


def code_of(value: Any) -> int:
    """The inverse of `value_of`. It also takes colours by their names in CSS, such as red."""
    from PIL import ImageColor

    if type(value) is int or re.fullmatch(r"-?\d+", str(value)):
        return int(value)
    if str(value).lower() == "transparent":
        return TRANSPARENT
    try:
        return int(_packed(np.array(ImageColor.getrgb(str(value))[:3])))
    except ValueError:
        raise ValueError(
            f"{value!r} is neither a whole number nor a colour such as '#ff0000'"
        ) from None


def painted(mask: np.ndarray, values: list[Value]) -> np.ndarray:
    """A mask of class numbers as a picture [height, width, channels] that holds their values."""
    codes = np.array([code_of(value) for value in values])
    if not is_colour(codes).any():
        return codes.clip(0).astype(np.uint8 if codes.max() < 256 else np.uint16)[mask][..., None]
    colours = np.column_stack([channels_of(codes), 255 * (codes != TRANSPARENT)])
    return colours[:, : 4 if TRANSPARENT in codes else 3].astype(np.uint8)[mask]
