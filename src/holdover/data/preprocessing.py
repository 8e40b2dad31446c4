"""Converts an image to the array that a model sees, alike in training and in prediction."""

import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from PIL import Image

from holdover.data.files import each
from holdover.data.images import open_image, pixels_of, standardize
from holdover.errors import UserError

log = logging.getLogger(__name__)

_FULL_SCALES = (255, 1023, 4095, 16383, 65535)
_MOST_CLIPPED = 0.01  # of a picture's values
LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601

Fit = Literal["letterbox", "stretch", "crop"]


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Pictures are fitted to height x width. A model's input is the stored value / `peak`."""

    height: int
    width: int
    channels: int
    peak: int = 255
    fit: Fit = "stretch"

    def __post_init__(self) -> None:
        if not all(type(n) is int and n > 0 for n in (self.height, self.width)):
            raise UserError(f"data.size must be positive, not {self.height} x {self.width}")
        if self.channels not in (1, 3):
            raise UserError(f"data.channels must be 1 (grey) or 3 (colour), not {self.channels}")
        if self.peak not in _FULL_SCALES:
            raise UserError(f"the peak must be one of {_FULL_SCALES}, not {self.peak}")

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.peak == 255 else np.uint16)

    def frame(self, photo: Sequence[int]) -> "Frame":
        """Where a photo of this height and width lies in the model's input."""
        return Frame.of(photo, (self.height, self.width), self.fit)

    def to_json(self) -> dict[str, Any]:
        """Stretching goes without saying, as it does in every run that knew no other fit."""
        return {key: x for key, x in dataclasses.asdict(self).items() if x != "stretch"}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**saved)


def convert_arrays(images: Any, preprocessing: Preprocessing) -> np.ndarray:
    """Files, arrays or PIL images as training would have seen them: [n, height, width, channels].

    It takes a batch, a list or just one. Floats run from 0 to 1.
    """

    def one(numbered: tuple[int, Any]) -> tuple[np.ndarray, bool]:
        block = block_of(*numbered)
        return convert(block, preprocessing), _is_past_peak(block, preprocessing.peak)

    results = list(each(one, _numbered(images)))
    if count := sum(past for _, past in results):
        fate = "scaled down, each by its own bit depth" if preprocessing.peak == 255 else "clipped"
        log.warning(
            f"{count} of {len(results)} images have values past {preprocessing.peak}, "
            f"the full scale in training, and were {fate}"
        )
    nothing = np.empty((0, *preprocessing.shape), preprocessing.dtype)
    return np.concatenate([nothing, *(block for block, _ in results)])


def convert(block: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """A standardized block of pictures, at the channels, size and scale of `preprocessing`."""
    frame = preprocessing.frame(block.shape[1:3])
    _refuse_deeper(block, preprocessing.peak)
    gain = preprocessing.peak / white_in(block, preprocessing.peak)
    if block.dtype != np.uint8 and preprocessing.peak == 255:
        # Rounding first gives a 16-bit image the same result as its 8-bit copy.
        block, gain = (block * gain).round().astype(np.uint8), 1
    if block.shape[1:3] != frame.inner:
        block = np.stack([resized(picture, *frame.inner) for picture in block])
    block = with_channels(block, preprocessing.channels)
    if block.dtype != np.uint8 or preprocessing.peak != 255:
        block = (block * float(gain)).round().clip(0, preprocessing.peak)
    if frame.inner != frame.outer:
        grey = (preprocessing.peak + 1) // 2
        block = np.stack([centred(picture, frame.outer, grey) for picture in block])
    return np.ascontiguousarray(block, preprocessing.dtype)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.shape[-1] > channels:
        pixels = np.asarray(sum(pixels[..., i, None] * weight for i, weight in enumerate(LUMA)))
    return np.broadcast_to(pixels, (*pixels.shape[:-1], channels))


def as_pictures(images: Any) -> Iterator[np.ndarray]:
    """Decodes what `convert_arrays` takes, with no resizing. Errors come together, at the end."""
    return each(lambda numbered: block_of(*numbered)[0], _numbered(images), ahead=4)


def white_of(picture: np.ndarray) -> float:
    """Full brightness, for a picture that belongs to no data set."""
    return float(np.max(white_in(picture[None], 255)))


def full_scale(brightest: int) -> int:
    """The largest value of the smallest usual bit depth that holds `brightest`."""
    return next(scale for scale in _FULL_SCALES if scale >= brightest)


def _numbered(images: Any) -> Iterator[tuple[int, Any]]:
    is_one = isinstance(images, Image.Image | str | os.PathLike) or _is_one_array(images)
    return enumerate([images] if is_one else images)


def _is_one_array(images: Any) -> bool:
    shape: tuple[int, ...] = getattr(images, "shape", (0,))
    return len(shape) == 2 or (len(shape) == 3 and shape[-1] <= 4)


def block_of(number: int, image: Any) -> np.ndarray:
    """A path, PIL image or array as a standardized block of one. Messages give its `number`."""
    if isinstance(image, str | os.PathLike):
        return open_image(image)[None]
    try:
        if isinstance(image, Image.Image):
            return pixels_of(image)[None]
        return standardize(np.asarray(image)[None])
    except (ValueError, OSError) as error:
        raise UserError(f"image {number}: {error}") from error


def _is_past_peak(block: np.ndarray, peak: int) -> bool:
    return block.dtype == np.uint16 and int(block.max()) > peak


def _refuse_deeper(block: np.ndarray, peak: int) -> None:
    """A few hot pixels can be clipped, but a picture on another scale would turn white."""
    if peak != 255 and _is_past_peak(block, peak):
        share = (block > peak).mean((1, 2, 3)).max()
        if share > _MOST_CLIPPED:
            raise UserError(
                f"{share:.0%} of an image's values are past {peak}, the full scale in training, "
                f"and reach {block.max()}; scale the images to the range 0 to {peak}"
            )


def white_in(block: np.ndarray, peak: int) -> Any:
    """The value that means full brightness in `block`."""
    if block.dtype != np.uint16:
        return 255 if block.dtype == np.uint8 else 1.0
    if peak != 255:
        return peak
    # A run on 8-bit images has no scale for 16-bit ones, so each gets that of its own bit depth.
    return np.reshape([full_scale(picture.max()) for picture in block], (-1, 1, 1, 1))


def resized(picture: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resizes with Pillow's bilinear filter, which antialiases when it shrinks an image."""

    def by_pillow(values: np.ndarray) -> np.ndarray:
        return np.asarray(
            Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR)
        )

    if picture.dtype == np.uint8 and picture.shape[-1] == 3:
        return by_pillow(picture)
    planes = np.moveaxis(picture if picture.dtype == np.uint8 else picture.astype("f4"), -1, 0)
    return np.stack([by_pillow(plane) for plane in planes], axis=-1)


def centred(picture: np.ndarray, sides: Sequence[int], fill: float) -> np.ndarray:
    """The picture in the middle of a new height and width: cut where it is larger, or padded."""
    gaps = [new - old for new, old in zip(sides, picture.shape[:2], strict=True)]
    top, left = (max(-gap, 0) // 2 for gap in gaps)
    margins = [(gap // 2, gap - gap // 2) if gap > 0 else (0, 0) for gap in gaps]
    kept = picture[top : top + sides[0], left : left + sides[1]]
    return np.pad(kept, margins + [(0, 0)] * (picture.ndim - 2), constant_values=fill)


@dataclass(frozen=True)
class Frame:
    """A photo is resized to `inner` and centred on `outer`. Each is (height, width)."""

    inner: tuple[int, int]
    outer: tuple[int, int]

    @classmethod
    def of(cls, photo: Sequence[int], outer: tuple[int, int], fit: Fit) -> Self:
        if fit == "stretch":
            return cls(outer, outer)
        (height, width), (rows, columns) = map(int, photo[:2]), outer
        if (columns * height < rows * width) == (fit == "letterbox"):
            return cls((max(height * columns // width, 1), columns), outer)
        return cls((rows, max(width * rows // height, 1)), outer)

    def apply(self, photo: np.ndarray) -> np.ndarray:
        """Resizes bilinearly, with corners aligned and no antialiasing, and pads with grey.

        The result runs from 0 to 1.
        """
        margins, white = [(0, 0)] * 3, white_of(photo)
        for axis, (inner, outer) in enumerate(zip(self.inner, self.outer, strict=True)):
            places = np.linspace(0, photo.shape[axis] - 1, inner)
            photo = _sampled(photo, places[max(inner - outer, 0) // 2 :][:outer], axis)
            gap = max(outer - inner, 0)
            margins[axis] = gap // 2, gap - gap // 2
        return np.pad(photo / np.float32(white), margins, constant_values=0.5)

    @property
    def extent(self) -> np.ndarray:
        """The photo's width and height, in fractions of the network's input."""
        return np.divide(self.inner, self.outer)[::-1]

    def place(self, boxes: np.ndarray) -> np.ndarray:
        """(x, y, w, h) relative to the photo, made relative to the network's input."""
        return _zoomed(boxes, self.extent)

    def restore(self, boxes: np.ndarray) -> np.ndarray:
        """(x, y, w, h) relative to the network's input, made relative to the photo."""
        return _zoomed(boxes, np.divide(self.outer, self.inner)[::-1])

    def on_photo(self, plane: np.ndarray, photo: Sequence[int]) -> np.ndarray:
        """A map of the network's input, resized to the photo. It is 0 where a crop cut that."""
        whole = resized(plane[..., None], *self.outer)
        return resized(centred(whole, self.inner, 0), *photo[:2])[..., 0]


def _zoomed(boxes: np.ndarray, zoom: np.ndarray) -> np.ndarray:
    if (zoom == 1).all():
        return boxes
    return np.concatenate([(boxes[:, :2] - 0.5) * zoom + 0.5, boxes[:, 2:] * zoom], axis=1)


def as_rgb(photo: np.ndarray) -> np.ndarray:
    """The photo as three channels of uint8, to draw on."""
    return with_channels(np.round(photo * (255 / white_of(photo))), 3).astype(np.uint8)


def _sampled(photo: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
    below = places.astype(int)
    weight = np.expand_dims((places - below).astype(np.float32), (1 - axis, 2))
    return (
        photo.take(below, axis) * (1 - weight) + photo.take(below + 1, axis, mode="clip") * weight
    )
