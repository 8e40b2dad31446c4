"""From a detector's candidates to the boxes that it reports, their score, and their picture.

Arrays of boxes hold (x, y, w, h): the centre and size, as shares of the image's sides.
"""

import colorsys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

OVERLAP = 0.45  # of two boxes of one class that overlap by more, the weaker is dropped


class Box(NamedTuple):
    label: str
    score: float
    xyxy: tuple[float, float, float, float]  # left, top, right and bottom, in the photo's pixels


def overlaps(box: np.ndarray, others: np.ndarray, power: float | None = None) -> np.ndarray:
    """IoU. With `power`, less (distance^2 / diagonal^2)^power: the DIoU of Zheng et al. 2020."""
    (low, high), (lows, highs) = _corners(box), _corners(others)
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(-1)
    iou = shared / np.maximum(box[2:].prod() + others[:, 2:].prod(-1) - shared, 1e-12)
    if power is None:
        return iou
    diagonal = np.square(np.maximum(high, highs) - np.minimum(low, lows)).sum(-1)
    return iou - (np.square(box[:2] - others[:, :2]).sum(-1) / np.maximum(diagonal, 1e-12)) ** power


def suppress(
    boxes: np.ndarray, scores: np.ndarray, threshold: float, power: float | None = None
) -> list[int]:
    """Greedy non-maximum suppression: the indices that stay, strongest first."""
    left, kept = np.flatnonzero(scores > threshold), []
    left = left[np.argsort(-scores[left], kind="stable")]
    while len(left):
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
) -> list[Box]:
    """Each class is suppressed apart. The boxes come strongest first, and cut to the photo."""
    corners = np.concatenate(_corners(boxes), -1).clip(0, 1) * np.tile(photo[1::-1], 2)
    found = [
        Box(classes[k], min(float(scores[i, k]), 1.0), tuple(corners[i].round(1).tolist()))
        for k in np.flatnonzero(scores.max(0) > threshold).tolist()
        for i in suppress(boxes, scores[:, k], threshold, power)
    ]
    return sorted(found, key=lambda box: -box.score)


def average_precision(
    boxes: Sequence[np.ndarray], scores: Sequence[np.ndarray], truths: Sequence[np.ndarray]
) -> float:
    """At IoU 0.5, over every point of the curve, as in PASCAL VOC from 2010. One entry an image."""
    ranked = []
    for guesses, strengths, truth in zip(boxes, scores, truths, strict=True):
        taken: set[int] = set()
        for index in suppress(guesses, strengths, threshold=0):
            overlap = np.append(overlaps(guesses[index], truth), 0)
            is_hit = overlap.max() >= 0.5 and overlap.argmax() not in taken
            taken |= {int(overlap.argmax())} if is_hit else set()
            ranked.append((strengths[index], is_hit))
    hits = np.array([hit for _, hit in sorted(ranked, key=lambda pair: -pair[0])], bool)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    best_ahead = np.maximum.accumulate(precision[::-1])[::-1]
    return float(best_ahead[hits].sum() / max(sum(map(len, truths)), 1))


def drawn(photo: np.ndarray, boxes: Sequence[Box], classes: Sequence[str]) -> np.ndarray:
    """`photo` is RGB in uint8. The strongest box lies on top."""
    picture = Image.fromarray(photo)
    pen, line = ImageDraw.Draw(picture), max(min(picture.size) // 200, 1)
    font = ImageFont.load_default(8 + 3 * line)
    for label, score, xyxy in reversed(boxes):
        hue = classes.index(label) * 0.618 % 1  # the golden ratio keeps neighbours apart
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.7, 1))
        pen.rectangle(xyxy, outline=colour, width=line)
        text = f"{label} {score:.2f}"
        _, _, width, height = pen.textbbox((0, 0), text, font)
        left, top = max(min(xyxy[0], picture.width - width - 2), 0), max(xyxy[1] - height - 1, 0)
        pen.rectangle((left, top, left + width + 2, top + height + 1), fill=colour)
        pen.text((left + 1, top), text, "black", font)
    return np.asarray(picture)


def _corners(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = abs(boxes[..., 2:]) / 2
    return boxes[..., :2] - half, boxes[..., :2] + half
