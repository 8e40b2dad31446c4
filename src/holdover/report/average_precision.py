"""A detector's average precision, as COCO and as PASCAL VOC define it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from holdover.report.boxes import inside_image, intersections, overlaps, suppress

LEAST_SCORE = 0.001
_MOST_BOXES = 100  # of one class in one image, as in COCO
_IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
NONE_IGNORED = np.zeros((0, 6))


class Matches(NamedTuple):
    """The boxes that a detector reports in one image, checked against the true ones."""

    labels: np.ndarray  # [boxes]
    boxes: np.ndarray  # [boxes, 4]
    scores: np.ndarray  # [boxes]
    hits: np.ndarray  # [boxes, IoU thresholds]: whether it found a true box
    is_excused: np.ndarray  # [boxes, IoU thresholds]: whether it found only an ignored one
    true_labels: np.ndarray  # [true boxes]


def match(
    boxes: np.ndarray,
    scores: np.ndarray,
    truth: np.ndarray,
    ignored: np.ndarray = NONE_IGNORED,
    power: float | None = None,
    extent: ArrayLike = 1,
) -> Matches:
    """Suppresses and cuts one image's candidates as `predict` does, and matches those that stay.

    Args:
        boxes: The candidates, as (x, y, w, h) in fractions of the image.
        scores: Each candidate's score for each class.
        truth: Rows of (class, x, y, w, h). Those of class -1 are padding.
        ignored: Rows of (class, x, y, w, h, whether it is a crowd), for crowds and difficult
            objects. A box that finds nothing but one of these is neither right nor wrong.
        power: As `suppress` takes it.
        extent: The photo's width and height in those fractions, if it was letterboxed or cropped.
    """
    truth, cut = truth[truth[:, 0] >= 0].astype(float), inside_image(boxes.astype(float), extent)
    labels, kept, verdicts = [], [], [np.zeros((2, 0, len(_IOUS)), bool)]
    for label in np.flatnonzero(scores.max(0) > LEAST_SCORE).tolist():
        own = suppress(boxes, scores[:, label], LEAST_SCORE, power, _MOST_BOXES)
        true, excuses = (rows[rows[:, 0] == label, 1:] for rows in (truth, ignored))
        verdicts.append(_verdicts(cut[own], true, excuses))
        labels += [label] * len(own)
        kept += own
    hits, is_excused = np.concatenate(verdicts, axis=1)
    found = np.array(labels, int), cut[kept], scores[kept, labels]
    return Matches(*found, hits, is_excused, truth[:, 0].astype(int))


def precision_curves(images: Sequence[Matches]) -> dict[int, np.ndarray]:
    """For each class that has a true box, its precision: [IoU from 0.5 to 0.95, RECALLS].

    The mean of a row is COCO's average precision at that IoU.
    """
    labels, _, scores, hits, is_excused, true = map(np.concatenate, zip(*images, strict=True))
    order, curves = np.argsort(-scores, kind="stable"), {}
    for label, count in zip(*np.unique(true, return_counts=True), strict=True):
        rows = order[labels[order] == label]
        by_iou = zip(hits[rows].T, is_excused[rows].T, strict=True)
        curves[int(label)] = np.array([_at_recalls(own[~skip], count) for own, skip in by_iou])
    return curves


def coco_means(curves: dict[int, np.ndarray]) -> dict[str, float]:
    """`map50` and `map`, which is mAP50-95. Both are 0 where there is no true box."""
    mean = np.mean([*curves.values()] or [np.zeros((1, 1))], axis=0)
    return {"map50": float(mean[0].mean()), "map": float(mean.mean())}


def voc_precision(
    boxes: Sequence[np.ndarray],
    scores: Sequence[np.ndarray],
    truths: Sequence[np.ndarray],
    ignored: Sequence[np.ndarray] = (),
) -> float:
    """At IoU 0.5, over every point of the curve, as in PASCAL VOC from 2010. One entry an image.

    All classes count as one. `ignored` has rows as `match` takes them.
    """
    ranked = []
    ignored = ignored or [NONE_IGNORED] * len(truths)
    for guesses, strengths, truth, excuses in zip(boxes, scores, truths, ignored, strict=True):
        taken: set[int] = set()
        for index in suppress(guesses, strengths, threshold=0):
            overlap = np.append(overlaps(guesses[index], truth), 0)
            is_hit = overlap.max() >= 0.5 and overlap.argmax() not in taken
            on_crowd, on_difficult = _on_ignored(guesses[index][None], excuses[:, 1:])
            if on_difficult >= 0.5 and on_difficult > overlap.max():
                continue
            taken |= {int(overlap.argmax())} if is_hit else set()
            if is_hit or on_crowd < 0.5:
                ranked.append((strengths[index], is_hit))
    hits = np.array([hit for _, hit in sorted(ranked, key=lambda pair: -pair[0])], bool)
    return float(_best_precision_ahead(hits)[hits].sum() / max(sum(map(len, truths)), 1))


def _verdicts(boxes: np.ndarray, truths: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Which boxes hit, and which are excused: [2, boxes, IoU thresholds].

    Each box, from the strongest, takes the free true box that it overlaps most. As in VOC, one
    that fits a difficult object best takes none. As in COCO, one that took none may lie in a crowd.
    """
    ious = overlaps(boxes[:, None], truths[::-1])  # Of equal overlaps, COCO takes the last.
    best, (on_crowd, on_difficult) = ious.max(1, initial=0), _on_ignored(boxes, ignored)
    hits = np.zeros((len(boxes), len(_IOUS)), bool)
    is_free = np.ones((len(_IOUS), len(truths)), bool)
    for row in np.flatnonzero((best >= _IOUS[0]) & (best >= on_difficult)):
        offered = ious[row] * is_free
        hits[row] = offered.max(1) >= _IOUS
        is_free[hits[row], offered.argmax(1)[hits[row]]] = False
    excuse = np.maximum(on_crowd, on_difficult * (on_difficult > best))
    return np.stack([hits, ~hits & (excuse[:, None] >= _IOUS)])


def _on_ignored(boxes: np.ndarray, ignored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much of each box lies in one crowd, and its best IoU with a difficult object."""
    crowds, difficult = ignored[ignored[:, 4] > 0, :4], ignored[ignored[:, 4] == 0, :4]
    inside = intersections(boxes[:, None], crowds).max(1, initial=0)
    on_difficult = overlaps(boxes[:, None], difficult).max(1, initial=0)
    return inside / np.maximum(boxes[:, 2:].prod(-1), 1e-12), on_difficult


def _at_recalls(hits: np.ndarray, true_count: int) -> np.ndarray:
    reached = np.searchsorted(np.cumsum(hits) / true_count, RECALLS)
    return np.append(_best_precision_ahead(hits), 0)[reached]


def _best_precision_ahead(hits: np.ndarray) -> np.ndarray:
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return np.maximum.accumulate(precision[::-1])[::-1]
