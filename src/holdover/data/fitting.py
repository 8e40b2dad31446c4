"""Fitting a photo to a network's input as Darknet does, and mapping boxes back."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from holdover.data.preprocessing import white_of, with_channels

Fit = Literal["letterbox", "stretch", "crop"]


@dataclass(frozen=True)
class Frame:
    """A photo is resized to `inner` and centred on `outer`. Each is (height, width)."""

    inner: tuple[int, int]
    outer: tuple[int, int]

    @classmethod
    def of(cls, photo: tuple[int, ...], outer: tuple[int, int], fit: Fit) -> Self:
        if fit == "stretch":
            return cls(outer, outer)
        (height, width), (rows, columns) = photo[:2], outer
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

    def restore(self, boxes: np.ndarray) -> np.ndarray:
        """(x, y, w, h) relative to the network's input, made relative to the photo."""
        zoom = np.divide(self.outer, self.inner)[::-1]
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
