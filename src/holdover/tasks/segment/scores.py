"""IoU and Dice from counts of pixels, which are taken at each mask's own size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax

from holdover.core.task import Variables
from holdover.data import Split
from holdover.data.mask_values import IGNORED
from holdover.data.masks import masks_of
from holdover.data.preprocessing import Frame
from holdover.models.classifier import Normalized
from holdover.tasks.bootstrap import (
    Resamples,
    Scores,
    Weights,
    extremes_of,
    extremes_of_mean,
    extremes_of_ratio,
    mean_of_defined,
    ratio,
)
from holdover.tasks.vision.forward import compiled_forward, in_batches

OVERALL = ("miou", "dice", "pixel_accuracy", "loss")
BY_CLASS = ("iou", "dice", "precision", "recall")


@dataclass(frozen=True)
class PixelCounts:
    """For each image and class, the pixels that are of it, that were given it, and both."""

    true: Int[np.ndarray, "images classes"]
    predicted: Int[np.ndarray, "images classes"]
    right: Int[np.ndarray, "images classes"]
    losses: Float[np.ndarray, " images"]  # the mean cross-entropy, at the network's size

    @classmethod
    def of(cls, images: Iterable[tuple[Any, ...]]) -> Self:
        """From what `count_pixels` gives for each image."""
        return cls(*map(np.array, zip(*images, strict=True)))

    def __call__(self, weights: Weights) -> Scores:
        """All images count as one, and means cover the classes that occur or are predicted."""
        true, predicted, right = (counts.T @ weights for counts in self._counts)
        by_class = _by_class(true, predicted, right)
        return by_class | {
            "miou": mean_of_defined(by_class["class_iou"]),
            "dice": mean_of_defined(by_class["class_dice"]),
            "pixel_accuracy": ratio(right.sum(0), true.sum(0)),
            "loss": self.losses @ weights / weights.sum(0),
        }

    def extremes(self, resamples: Resamples) -> Scores:
        """In one more image a class, at its typical size, is missed, made up or found."""
        true, predicted, right = (counts.T @ resamples.weights for counts in self._counts)
        sizes = resamples.typical_size(self.true)
        extra, as_drawn = np.outer(sizes, resamples.extra), _by_class(true, predicted, right)
        cases = [
            _by_class(true + extra * has, predicted + extra * gets, right + extra * has * gets)
            for has, gets in ((1, 0), (0, 1), (1, 1))
        ]
        by_class = {name: extremes_of([case[name] for case in cases]) for name in as_drawn}
        units, pixels = self.true.sum(0) / sizes, self.true.sum(1)
        # The largest class is the background, which no model misses as a whole.
        least = 1 - np.sort(np.nan_to_num(sizes))[-2] / resamples.typical_size(pixels)
        return by_class | {
            "miou": extremes_of_mean(as_drawn["class_iou"], by_class["class_iou"], units),
            "dice": extremes_of_mean(as_drawn["class_dice"], by_class["class_dice"], units),
            "pixel_accuracy": extremes_of_ratio(self.right.sum(1), pixels, resamples, (least, 1)),
        }

    @property
    def _counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.true, self.predicted, self.right


def _by_class(true: np.ndarray, predicted: np.ndarray, right: np.ndarray) -> Scores:
    return {
        "class_iou": ratio(right, true + predicted - right),
        "class_dice": ratio(2 * right, true + predicted),
        "class_precision": ratio(right, predicted),
        "class_recall": ratio(right, true),
    }


def logits_of(
    model: Normalized, variables: Variables, split: Split, peak: int, batch_size: int
) -> Iterator[np.ndarray]:
    """The logits of one image after another, since those of a whole split may not fit in memory."""
    forward = compiled_forward(model, "__call__", peak)
    for batch in in_batches(forward, variables, split.take, len(split), batch_size):
        yield from batch


def count_pixels(
    logits: np.ndarray, split: Split, row: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """One image's entry in each field of PixelCounts."""
    masks, classes = masks_of(split), logits.shape[-1]
    original, resized = masks.originals[row].unpacked(), masks.resized[row].unpacked()
    is_labelled = original != IGNORED
    true = original[is_labelled]
    predicted = mask_from(logits, masks.frames[row], original.shape)[is_labelled]
    chosen = np.take_along_axis(log_softmax(logits, -1), resized[..., None], -1)[resized != IGNORED]
    return (
        np.bincount(true, minlength=classes),
        np.bincount(predicted, minlength=classes),
        np.bincount(true[true == predicted], minlength=classes),
        -chosen.sum(dtype=float) / max(len(chosen), 1),
    )


def mask_from(logits: np.ndarray, frame: Frame, shape: tuple[int, ...]) -> np.ndarray:
    """The most likely class of each pixel, after the logits are resized to (height, width).

    What a crop has cut off gets the first class.
    """
    height, width = shape[:2]
    mask, best = np.zeros((height, width), np.uint8), np.full((height, width), -np.inf, np.float32)
    for number, plane in enumerate(np.moveaxis(logits, -1, 0)):
        resized = frame.on_photo(plane, shape)
        mask[resized > best] = number
        np.maximum(best, resized, out=best)
    return mask
