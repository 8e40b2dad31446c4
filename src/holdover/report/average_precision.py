"""A detector's average precision, as COCO and as PASCAL VOC define it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from holdover.report.boxes import inside_image, overlaps, suppress

LEAST_SCORE = 0.001
_MOST_BOXES = 100  # of one class in one image, as in COCO
_IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)


class Matches(NamedTuple):
    """The boxes that a detector reports in one image, checked against the true ones."""

    labels: np.ndarray  # [boxes]
    boxes: np.ndarray  # [boxes, 4]
    scores: np.ndarray  # [boxes]
    hits: np.ndarray  # [boxes, IoU thresholds]: whether it found a true box
    true_labels: np.ndarray  # [true boxes]


def match(
    boxes: np.ndarray, scores: np.ndarray, truth: np.ndarray, power: float | None = None
) -> Matches:
    """Suppresses and cuts one image's candidates as `predict` does, and matches those that stay.

    Args:
        boxes: The candidates, as (x, y, w, h) in fractions of the image.
        scores: Each candidate's score for each class.
        truth: Rows of (class, x, y, w, h). Those of class -1 are padding.
        power: As `suppress` takes it.
    """
    truth, cut = truth[truth[:, 0] >= 0].astype(float), inside_image(boxes.astype(float))
    labels, kept, hits = [], [], [np.zeros((0, len(_IOUS)), bool)]
    for label in np.flatnonzero(scores.max(0) > LEAST_SCORE).tolist():
        own = suppress(boxes, scores[:, label], LEAST_SCORE, power, _MOST_BOXES)
        hits.append(_hits(cut[own], truth[truth[:, 0] == label, 1:]))
        labels += [label] * len(own)
        kept += own
    found = np.array(labels, int), cut[kept], scores[kept, labels]
    return Matches(*found, np.concatenate(hits), truth[:, 0].astype(int))


def precision_curves(images: Sequence[Matches]) -> dict[int, np.ndarray]:
    """For each class that has a true box, its precision: [IoU from 0.5 to 0.95, RECALLS].

    The mean of a row is COCO's average precision at that IoU.
    """
    labels, _, scores, hits, true_labels = map(np.concatenate, zip(*images, strict=True))
    order = np.argsort(-scores, kind="stable")
    labels, hits = labels[order], hits[order]
    return {
        int(label): np.array([_at_recalls(own, count) for own in hits[labels == label].T])
        for label, count in zip(*np.unique(true_labels, return_counts=True), strict=True)
    }


def coco_means(curves: dict[int, np.ndarray]) -> dict[str, float]:
    """`map50` and `map`, which is mAP50-95. Both are 0 where there is no true box."""
    mean = np.mean([*curves.values()] or [np.zeros((1, 1))], axis=0)
    return {"map50": float(mean[0].mean()), "map": float(mean.mean())}


def voc_precision(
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
    return float(_best_precision_ahead(hits)[hits].sum() / max(sum(map(len, truths)), 1))


def _hits(boxes: np.ndarray, truths: np.ndarray) -> np.ndarray:
    """Each box, from the strongest, takes the free true box that it overlaps most."""
    hits = np.zeros((len(boxes), len(_IOUS)), bool)
    if not len(truths):
        return hits
    ious = overlaps(boxes[:, None], truths[::-1])  # Of equal overlaps, COCO takes the last.
    is_free = np.ones((len(_IOUS), len(truths)), bool)
    for row in np.flatnonzero(ious.max(1) >= _IOUS[0]):
        offered = ious[row] * is_free
        hits[row] = offered.max(1) >= _IOUS
        is_free[hits[row], offered.argmax(1)[hits[row]]] = False
    return hits


def _at_recalls(hits: np.ndarray, true_count: int) -> np.ndarray:
    reached = np.searchsorted(np.cumsum(hits) / true_count, RECALLS)
    return np.append(_best_precision_ahead(hits), 0)[reached]


def _best_precision_ahead(hits: np.ndarray) -> np.ndarray:
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.maximum.accumulate(precision[::-1])[::-1]
