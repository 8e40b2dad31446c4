"""The quality of samples, by a measure that needs nothing but the data.

It is the unbiased squared maximum mean discrepancy (Gretton et al. 2012) between samples and
held-out data, on which KID rests too. Its features and its kernel follow from the training set
alone, so it is the same measure for every run on that data, and at any count of samples.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from holdover.core.randomness import seed_for
from holdover.core.task import Variables
from holdover.data import Split
from holdover.tasks.diffuse.losses import Examples
from holdover.tasks.diffuse.sampling import Drawing, at_once

_FEWEST_DRAWN, _MOST_DRAWN = 40, 1000
_CHEAP_VALUES = 2**15  # Small samples cost little, so at least this many values are drawn.
_MOST_HELD, _MOST_FOR_SCALE = 2000, 500
_BANDWIDTHS = (1, 1 / 4, 1 / 16, 1 / 64)  # squared, as shares of the mean squared distance
_FILTERS, _CELLS = 32, 4
_ROWS_AT_ONCE = 1024
_STILL = 1e-4  # A feature that deviates by less does so only through rounding.


def sample_quality(
    drawing: Drawing,
    variables: Variables,
    examples: Examples,
    train: Split,
    held_out: Split,
    count: int | None,
    seed: int,
) -> dict[str, float]:
    """Classes come from training samples, so that each is as frequent as it is.

    A vector or an image may single out its sample, which a model could recite. So those conditions
    come from the held-out samples.
    """
    if len(held_out) < 2:
        return {}
    cheap = _CHEAP_VALUES // math.prod(drawing.shape)
    count = count or min(max(len(held_out), cheap, _FEWEST_DRAWN), _MOST_DRAWN)
    rng, held = np.random.default_rng(seed_for(seed, "conditions")), _spread(held_out, _MOST_HELD)
    if drawing.model.condition_shape:
        order = rng.permutation(len(held))[:count]
        origins, batches = np.resize(order, count), _batches(held_out, held[order], examples)
    else:
        origins, batches = None, _batches(train, rng.integers(len(train), size=count), examples)
    told = np.concatenate([conditions for _, conditions in batches])
    drawn = features_of(drawing.batches(variables, count, told, seed))
    real, scale = (
        features_of(clean for clean, _ in _batches(split, rows, examples))
        for split, rows in ((held_out, held), (train, _spread(train, _MOST_FOR_SCALE)))
    )
    distances = [kernel_distance(drawn, real, scale, origins)]
    if real.ndim == 3:  # An image's cells show its layout, and their mean shows its texture.
        distances.append(kernel_distance(drawn.mean(1), real.mean(1), scale.mean(1), origins))
    return {"kernel_distance": 1000 * float(np.mean(distances))}


def kernel_distance(
    one: np.ndarray, other: np.ndarray, like: np.ndarray, origins: np.ndarray | None = None
) -> float:
    """Under a mean of Gaussian kernels, with each last axis of the features scaled as in `like`.

    `origins` has the row of `other` whose condition each of `one` was drawn for. A pair with one
    origin is not independent, and is left out.
    """
    axes = tuple(range(like.ndim - 1))
    mean, std = like.mean(axes), like.std(axes)
    one, other, like = (
        ((x - mean) / np.where(std > _STILL, std, 1)).reshape(len(x), -1).astype(float)
        for x in (one, other, like)
    )
    spread = max(2 * like.var(0).sum(), 1.0)
    drawn = one, -1 - np.arange(len(one)) if origins is None else origins
    real = other, np.arange(len(other))
    within = sum(_mean_kernel(*x, *x, spread) for x in (drawn, real))
    return float(within - 2 * _mean_kernel(*drawn, *real, spread))


def features_of(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Vectors are their own features."""
    return np.concatenate([x if x.ndim == 2 else _image_features(x) for x in batches])


def _image_features(images: np.ndarray) -> np.ndarray:
    """The responses of fixed random filters at each scale, by cell: [images, cells, responses].

    Half of the filters sum to zero, and so see only edges.
    """
    rng, scales = np.random.RandomState(0), []  # Unlike a Generator's, its draws never change.
    cells = [min(side, _CELLS) for side in images.shape[1:3]]
    while True:
        filters = rng.normal(size=(9 * images.shape[-1], _FILTERS)).astype(np.float32)
        filters[:, ::2] -= filters[:, ::2].mean(0)
        padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
        patches = sliding_window_view(padded, (3, 3), (1, 2)).reshape(-1, len(filters))
        responses = np.maximum(patches @ filters, 0).reshape(*images.shape[:3], -1)
        scales.append(np.sqrt(_pooled(responses, cells)).reshape(len(images), -1, _FILTERS))
        halves = [side // 2 for side in images.shape[1:3]]
        if min(halves) < _CELLS:
            return np.concatenate(scales, -1)
        images = _pooled(images, halves)


def _pooled(images: np.ndarray, sides: list[int]) -> np.ndarray:
    """The means of so many rows and columns of cells."""
    for axis, side in enumerate(sides, start=1):
        images = np.stack([x.mean(axis) for x in np.array_split(images, side, axis)], axis)
    return images


def _mean_kernel(
    one: np.ndarray, origins: np.ndarray, other: np.ndarray, theirs: np.ndarray, spread: float
) -> float:
    """Over the pairs whose origins differ."""
    total, pairs, lengths = 0.0, 0, np.square(other).sum(1)
    for start in range(0, len(one), _ROWS_AT_ONCE):
        rows, ours = (x[start : start + _ROWS_AT_ONCE] for x in (one, origins))
        squares = np.square(rows).sum(1)[:, None] + lengths - 2 * rows @ other.T
        squares = squares[ours[:, None] != theirs]
        total += sum(np.exp(-squares / (share * spread)).sum() for share in _BANDWIDTHS)
        pairs += len(squares)
    return total / (pairs * len(_BANDWIDTHS))


def _spread(split: Split, most: int) -> np.ndarray:
    return np.sort(np.random.RandomState(0).permutation(len(split))[:most])


def _batches(split: Split, rows: np.ndarray, examples: Examples) -> Iterator[tuple]:
    size = at_once(split.take([0]).shape[1:])
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        yield examples(split.take(some), split.labels[some])
