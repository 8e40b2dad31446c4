"""Scoring samples by the features of a classifier that the user has trained."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.metrics import pairwise_distances_argmin_min, pairwise_distances_chunked
from sklearn.neighbors import NearestNeighbors

import holdover
from holdover.data import ImageData, Split
from holdover.errors import UserError
from holdover.tasks.classify.run import ClassifierRun

NOTE = (
    "These come from the judge's features, not Inception's: frechet_distance is not FID, and "
    "compares only under one judge and count. real_ is the same for held-out images."
)
_BY_COUNT = ("frechet_distance", "precision", "recall")
_VALUES_AT_ONCE = 2**22
Features = Float[np.ndarray, "images features"]

NEIGHBOURS = 3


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


def frechet_distance(one: Features, other: Features) -> float:
    """Between the Gaussians fitted to each, squared as in FID (Heusel et al. 2017)."""
    one, other = one.astype(float), other.astype(float)
    # With covariances A'A and B'B, the trace of the root of their product is the nuclear norm of
    # AB'. That needs no matrix root, and holds with fewer images than features.
    a, b = (np.linalg.qr((x - x.mean(0)) / np.sqrt(len(x) - 1), "r") for x in (one, other))
    spread = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    return max(float(np.square(one.mean(0) - other.mean(0)).sum() + spread), 0.0)


def coverage(queries: Features, manifold: Features) -> float:
    """The share of `queries` nearer to some point of `manifold` than its third neighbour is.

    With real images as the manifold it is the precision of Kynkäänniemi et al. 2019, and with
    generated ones their recall.
    """
    radii = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(manifold).kneighbors()[0][:, -1]
    distances = pairwise_distances_chunked(queries, manifold, working_memory=128)
    return float(np.concatenate([(rows <= radii).any(1) for rows in distances]).mean())


def nearest_distance(images: np.ndarray, others: Iterable[np.ndarray]) -> float:
    """The mean over `images` of the RMS pixel difference to the nearest of `others`."""
    flat, nearest = images.reshape(len(images), -1), np.full(len(images), np.inf)
    for batch in others:
        _, found = pairwise_distances_argmin_min(flat, batch.reshape(len(batch), -1))
        nearest = np.minimum(nearest, found)
    return float(nearest.mean() / np.sqrt(flat.shape[1]))
