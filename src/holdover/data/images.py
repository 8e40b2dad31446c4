"""One picture, however it was saved, as an upright array [height, width, 1 or 3].

The array's type says what its values mean: uint8 is full at 255, float32 at 1, and uint16 holds a
sensor's counts, whose full scale is found from the whole data set.
"""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from holdover.data.files import PathLike
from holdover.errors import UserError

MAX_PIXELS = 80_000_000

FURTHER_CHANNEL = (
    "its arrays have 2 or 4 channels, and a model takes 1 or 3; keep those that you need, "
    "or give PIL images or files if the last one is transparency"
)

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_TOO_LARGE = f"past the limit of {MAX_PIXELS:,} pixels, so shrink or tile it"
_warning_filters = threading.Lock()


def open_image(path: PathLike) -> np.ndarray:
    """The upright picture at its own size, grey or RGB, with white behind what is transparent."""
    with _opened(path) as image:
        return pixels_of(image)


def peek(path: Path) -> tuple[int, int, int, bool]:
    """Reads from the header the upright height, width, channels, and if it has over 8 bits."""
    with _opened(path) as image:
        width, height = image.size
        # Pillow turns a TIFF itself, and a PNG's own getexif would decode the whole file.
        turn = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation)
        if turn in (5, 6, 7, 8):
            width, height = height, width
        return (
            height,
            width,
            1 if _is_grey(image) else 3,
            _is_deep_grey(image) or _is_16_bit_colour(image),
        )


def pixels_of(image: Image.Image) -> np.ndarray:
    if _is_16_bit_colour(image):
        return standardize(_read_16_bit_colour(image)[None])[0]
    if image.format == "TIFF" and _raw_mode(image) and getattr(image, "filename", ""):
        image = _reopened(image)
    image.load()  # Pillow turns a TIFF as it loads, so the orientation must be read afterwards.
    image = ImageOps.exif_transpose(image)
    if _is_deep_grey(image):
        values = np.asarray(image)
        if values.dtype.kind == "f" and 1 < values.max() < 2**16 and not (values % 1).any():
            values = values.astype(np.int32)  # These are counts that were saved as floats.
    else:
        mode = ("L" if _is_grey(image) else "RGB") + ("A" if image.has_transparency_data else "")
        values = np.asarray(image.convert(mode))
    return standardize(values[None])[0]


def raw_pixels(image: Path | Image.Image) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """The upright pixels as stored, any palette [256, 3] that they index, and if it is lossy."""
    if isinstance(image, Path):
        with _opened(image) as opened:
            return raw_pixels(opened)
    if _is_16_bit_colour(image):
        return _read_16_bit_colour(image), None, False
    is_lossy = image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))
    image.load()
    image = ImageOps.exif_transpose(image)
    if image.mode == "P":
        colours = np.reshape(image.getpalette() or [], (-1, 3))
        return np.asarray(image), np.pad(colours, ((0, 256 - len(colours)), (0, 0))), False
    if image.mode in ("PA", "CMYK", "YCbCr"):
        image = image.convert("RGBA")
    return np.asarray(image), None, is_lossy


def standardize(block: np.ndarray) -> np.ndarray:
    """Any array [n, h, w] or [n, h, w, c] as [n, h, w, 1 or 3] of uint8, uint16 or float32."""
    if block.ndim == 3:
        block = block[..., None]
    if block.ndim != 4 or block.shape[-1] > 4 or 0 in block.shape[1:]:
        raise UserError(
            f"an image has the shape {block.shape[1:]}, not (height, width) or "
            "(height, width, channels) with 1 to 4 channels"
        )
    block = _typed(block)
    if block.shape[-1] in (1, 3):
        return block
    colours, alpha = block[..., :-1], block[..., -1:]
    if block.dtype == np.uint16:  # Its full scale is unknown, so it cannot be blended with white.
        return colours
    white = 255 if block.dtype == np.uint8 else 1
    if alpha.min(initial=white) == white:
        return colours
    blend = white - (white - colours.astype(np.float32)) * alpha / white
    return blend.round().astype(np.uint8) if white == 255 else blend


def has_further_channel(block: np.ndarray) -> bool:
    """Whether an array [n, h, w, 2 or 4] has a last channel that is not simply opaque."""
    if block.ndim != 4 or block.shape[-1] not in (2, 4):
        return False
    return not any((block[..., -1] == opaque).all() for opaque in (1, 255, 65535))


def _typed(block: np.ndarray) -> np.ndarray:
    if block.dtype in (np.uint8, np.uint16):
        return block
    if block.dtype == bool:
        return block.astype(np.uint8) * 255
    if block.dtype.kind not in "iuf":
        raise UserError(f"pixels must be numbers, not {block.dtype}")
    low, high = block.min(), block.max()
    floats = block.dtype.kind == "f"
    if not 0 <= low <= high <= (1 if floats else 65535):
        raise UserError(
            f"{block.dtype.name} pixels span {low:g} to {high:g}, so rescale them to "
            "floats from 0 to 1, or to integers of 8 or 16 bits"
        )
    return block.astype(np.float32 if floats else np.uint16)


@contextmanager
def _opened(path: PathLike) -> Iterator[ImageFile.ImageFile]:
    """Opens an image. Any error, here or while decoding, becomes one line that names the file."""
    try:
        with Path(path).open("rb") as file, _open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(f"{image.width} x {image.height} is {_TOO_LARGE}")
            if _is_stack(image):
                raise UserError("a stack of several frames, so save each as its own file")
            yield image
    except MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(f"{path}: {_TOO_LARGE}") from error
    except UnidentifiedImageError as error:
        reason = "not an image that can be read" if Path(path).stat().st_size else "an empty file"
        raise UserError(f"{path}: {reason}") from error
    except Exception as error:  # Pillow's decoders raise many kinds of error.
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _open(file: Any) -> ImageFile.ImageFile:
    """Takes an open file, because Pillow memory-maps a path, which scrambles a rotated TIFF."""
    with _warning_filters, warnings.catch_warnings(action="ignore"):
        return Image.open(file, formats=_FORMATS)


def _reopened(image: Any) -> ImageFile.ImageFile:
    copy = _open(image.fp)
    copy.seek(image.tell())
    return copy


def _is_stack(image: Image.Image) -> bool:
    """Whether it has several frames. The preview in a phone's JPEG or a TIFF does not count."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return False
    size = image.size
    image.seek(1)
    same = image.size == size
    image.seek(0)
    return same


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA") and image.palette:
        entries = np.reshape(image.getpalette() or [], (-1, 3))
        return bool((entries == entries[:, :1]).all())
    return Image.getmodebase(image.mode) == "L" or _raw_mode(image) == "LA;16B"


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _is_16_bit_colour(image: Image.Image) -> bool:
    """Whether the file has 16 bits a colour, of which Pillow would keep only the upper 8."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    return bool(_raw_mode(image)) and (16 in bits or _raw_mode(image).endswith(";16B"))


def _raw_mode(image: Image.Image) -> str:
    """Pillow's name for the file's pixel layout. It is empty once the image is loaded."""
    tiles = getattr(image, "tile", None)
    arguments = tiles[0].args if tiles else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _read_16_bit_colour(image: Any) -> np.ndarray:
    """A PNG or TIFF of 16 bits a colour, upright."""
    import imagecodecs
    import tifffile

    image.fp.seek(0)
    raw = image.fp.read()
    if image.format == "TIFF":
        with tifffile.TiffFile(io.BytesIO(raw)) as tiff:
            page = tiff.pages[image.tell()]
            values = np.moveaxis(page.asarray(), page.axes.index("S"), -1)[..., :4]
        exif = image.tag_v2
    else:
        values, exif = imagecodecs.png_decode(raw), _open(io.BytesIO(raw)).getexif()
    turn = exif.get(ExifTags.Base.Orientation)
    values = values.swapaxes(0, 1) if turn in (5, 6, 7, 8) else values
    return values[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
