"""From a detector's candidates to the boxes that it reports, and their picture.

Arrays of boxes hold (x, y, w, h): the centre and size, as fractions of the image's sides.
"""

import colorsys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

OVERLAP = 0.45  # Of two boxes of one class that overlap by more, the weaker is dropped.


class Box(NamedTuple):
    label: str
    score: float
    xyxy: tuple[float, float, float, float]  # left, top, right and bottom, in the photo's pixels


def intersections(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    (low, high), (lows, highs) = _corners(box), _corners(others)
    return np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(-1)


def overlaps(box: np.ndarray, others: np.ndarray, power: float | None = None) -> np.ndarray:
    """IoU. With `power`, less (distance^2 / diagonal^2)^power: the DIoU of Zheng et al. 2020."""
    common = intersections(box, others)
    iou = common / np.maximum(box[..., 2:].prod(-1) + others[:, 2:].prod(-1) - common, 1e-12)
    if power is None:
        return iou
    (low, high), (lows, highs) = _corners(box), _corners(others)
    diagonal = np.square(np.maximum(high, highs) - np.minimum(low, lows)).sum(-1)
    return iou - (np.square(box[:2] - others[:, :2]).sum(-1) / np.maximum(diagonal, 1e-12)) ** power


def suppress(
    boxes: np.ndarray,
    scores: np.ndarray,
    threshold: float,
    power: float | None = None,
    most: int | None = None,
) -> list[int]:
    """Greedy non-maximum suppression: the indices that stay, strongest first.

    Args:
        boxes: The candidates of one image.
        scores: Their scores for one class.
        threshold: A box must score over this.
        power: As `overlaps` takes it.
        most: How many to keep at most.
    """
    kept: list[int] = []
    left = np.flatnonzero(scores > threshold)
    left = left[np.argsort(-scores[left], kind="stable")]
    while len(left) and len(kept) != most:
        kept.append(int(left[0]))
        left = left[1:][overlaps(boxes[left[0]], boxes[left[1:]], power) <= OVERLAP]
    return kept


def report(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: Sequence[str],
    photo: tuple[int, ...],
    threshold: float,
    power: float | None = None,
    decimals: int = 1,
) -> list[Box]:
    """Each class is suppressed apart. The boxes come strongest first, and cut to the photo."""
    corners = np.concatenate(_corners(boxes), -1).clip(0, 1) * np.tile(photo[1::-1], 2)
    found = [
        Box(classes[k], min(float(scores[i, k]), 1.0), tuple(corners[i].round(decimals).tolist()))
        for k in np.flatnonzero(scores.max(0) > threshold).tolist()
        for i in suppress(boxes, scores[:, k], threshold, power)
    ]
    return sorted(found, key=lambda box: -box.score)


def inside_image(boxes: np.ndarray, extent: ArrayLike = 1) -> np.ndarray:
    """The part of each box that lies in the photo, which is centred and has this `extent`."""
    half = np.divide(extent, 2)
    low, high = (corner.clip(0.5 - half, 0.5 + half) for corner in _corners(boxes))
    return np.concatenate([(low + high) / 2, high - low], -1)


def drawn(photo: np.ndarray, boxes: Sequence[Box], classes: Sequence[str]) -> np.ndarray:
    """`photo` is RGB in uint8, and `boxes` come strongest first.

    Labels lie on top of all outlines, and never on one another. Where a box has no free place
    left for its label, it keeps only its class's colour.
    """
    picture = Image.fromarray(photo)
    pen, line = ImageDraw.Draw(picture), max(min(picture.size) // 200, 1)
    font = ImageFont.load_default(8 + 2 * line)
    colours = {name: _colour(index) for index, name in enumerate(classes)}
    for box in reversed(boxes):
        pen.rectangle(box.xyxy, outline=colours[box.label], width=line)
    is_taken = np.zeros(photo.shape[:2], bool)
    for label, score, xyxy in boxes:
        text = f"{label} {score:.2f}"
        width, height = (round(side) + 2 for side in pen.textbbox((0, 0), text, font)[2:])
        for left, top in _label_places(xyxy, width, height, picture.size):
            area = is_taken[top : top + height, left : left + width]
            if not area.any():
                area[:] = True
                pen.rectangle((left, top, left + width - 1, top + height - 1), fill=colours[label])
                pen.text((left + 1, top), text, "black", font)
                break
    return np.asarray(picture)


def _label_places(
    xyxy: Sequence[float], width: int, height: int, picture: tuple[int, int]
) -> Iterator[tuple[int, int]]:
    """The top left corners of places that touch the box's outline, from the most usual."""
    left, top, right, bottom = map(round, xyxy)
    down_the_side = range(top + height, bottom - height, height)
    for y in (top - height, top, bottom - height, bottom, *down_the_side):
        for x in left, right - width:
            yield max(min(x, picture[0] - width), 0), max(min(y, picture[1] - height), 0)


def _colour(index: int) -> tuple[int, ...]:
    hue = index * 0.618 % 1  # The golden ratio keeps neighbouring classes apart.
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1))


def _corners(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = abs(boxes[..., 2:]) / 2
    return boxes[..., :2] - half, boxes[..., :2] + half
