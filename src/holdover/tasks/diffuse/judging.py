"""Scoring samples by the features of a classifier that the user has trained."""

from typing import Any

import numpy as np

import holdover
from holdover.data import ImageData, Split
from holdover.errors import UserError
from holdover.tasks.classify.run import ClassifierRun
from holdover.tasks.diffuse.sample_quality import (
    NEIGHBOURS,
    coverage,
    frechet_distance,
    nearest_distance,
)

NOTE = (
    "These come from the judge's features, not Inception's: frechet_distance is not FID, and "
    "compares only under one judge and count. real_ is the same for held-out images."
)
_BY_COUNT = ("frechet_distance", "precision", "recall")
_VALUES_AT_ONCE = 2**22


def open_judge(path: str, *, trust: bool) -> ClassifierRun:
    run = holdover.load(path, trust=trust)
    if not isinstance(run, ClassifierRun):
        raise UserError(f"judge: {path} is not an image classifier; train one on the same data")
    return run


def judge(
    classifier: ClassifierRun,
    samples: np.ndarray,
    asked: np.ndarray | None,
    data: ImageData,
    held_out: Split,
) -> dict[str, Any]:
    """The samples, and as many held-out images, each against as many training images."""
    if min(len(data.train), len(held_out)) <= NEIGHBOURS:
        raise UserError(f"judge: needs more than {NEIGHBOURS} training and held-out images each")
    peak = np.float32(data.preprocessing.peak)
    reference = classifier.features(data.train.take(_some(data.train, len(samples))) / peak)
    knows_classes = asked is not None and set(data.classes) <= set(classifier.classes)

    def scores(images: np.ndarray, labels: Any) -> dict[str, float]:
        features, step = classifier.features(images), max(_VALUES_AT_ONCE // images[0].size, 1)
        starts = range(0, len(data.train), step)
        found = {
            "samples": len(images),
            "frechet_distance": frechet_distance(features, reference),
            "precision": coverage(features, reference),
            "recall": coverage(reference, features),
            "nearest_train_distance": nearest_distance(
                images, (data.train.take(slice(i, i + step)) / peak for i in starts)
            ),
        }
        if knows_classes:
            seen = np.array(classifier.classes)[classifier.predict(images).argmax(-1)]
            found["label_accuracy"] = float(np.mean(seen == np.array(data.classes)[labels]))
        return found

    rows = _some(held_out, len(samples))
    real = scores(held_out.take(rows) / peak, held_out.labels[rows])
    if len(rows) < len(samples):  # These change with the count, so they would be no yardstick.
        real = {name: value for name, value in real.items() if name not in _BY_COUNT}
    return scores(samples, asked) | {f"real_{n}": v for n, v in real.items()} | {"note": NOTE}


def _some(split: Split, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(len(split))[:count])
