"""A regressor's scores, as scikit-learn defines them, for many weightings of the images at once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from holdover.tasks.bootstrap import (
    FEWEST_UNBOUNDED,
    Resamples,
    Scores,
    Weights,
    mean_of_defined,
    ratio,
)

OVERALL = ("mae", "rmse", "r2")
BY_TARGET = (*OVERALL, "bias", "pearson")
# Rare large errors decide the scores that square them, which therefore need more images or groups.
_FEWEST = dict.fromkeys(BY_TARGET, 100) | dict.fromkeys(("mae", "bias"), FEWEST_UNBOUNDED)


@dataclass(frozen=True, eq=False)
class RegressionScores:
    """A `Scorer` of each of BY_TARGET as `target_NAME`, and of the OVERALL means over the targets.

    Attributes:
        targets, predicted: Each is [images, targets].
    """

    targets: np.ndarray
    predicted: np.ndarray

    def __call__(self, weights: Weights) -> Scores:
        by_target = _by_target(self._terms @ weights)
        overall = {name: mean_of_defined(by_target[name]) for name in OVERALL}
        return overall | {f"target_{name}": values for name, values in by_target.items()}

    def extremes(self, resamples: Resamples) -> Scores:
        """The unit that is added is a copy of the one that lowers, or raises, a score the most."""
        sums = self._terms @ resamples.weights
        of_units = np.stack([term @ resamples.units.T for term in self._terms])
        with_a_copy = _by_target(of_units.sum(-1, keepdims=True) + of_units)
        by_target = {}
        for name, values in with_a_copy.items():
            chosen = np.stack([values.argmin(-1), values.argmax(-1)], -1)
            copies = np.moveaxis(np.take_along_axis(of_units, chosen[None], -1), -1, 0)
            ends = [_by_target(sums + copy[..., None] * resamples.extra)[name] for copy in copies]
            by_target[name] = np.where(values.shape[-1] >= _FEWEST[name], ends, np.nan)
        overall = {name: mean_of_defined(by_target[name].swapaxes(0, 1)) for name in OVERALL}
        return overall | {f"target_{name}": values for name, values in by_target.items()}

    @cached_property
    def _terms(self) -> np.ndarray:
        """What the scores need the sums of, as [terms, targets, images]."""
        errors = self.predicted.astype(float) - self.targets
        # Both are centred first, so that a large offset does not cancel the variance's digits.
        x, y = (v - v.mean(0, dtype=float) for v in (self.targets, self.predicted.astype(float)))
        terms = np.ones_like(x), errors, abs(errors), errors**2, x, y, x**2, y**2, x * y
        return np.stack(terms).swapaxes(1, 2)


def _by_target(sums: np.ndarray) -> Scores:
    error, absolute, squared, x, y, xx, yy, xy = sums[1:] / sums[0]
    variance_x, variance_y = _variance(x, xx), _variance(y, yy)
    return {
        "mae": absolute,
        "rmse": np.sqrt(squared),
        "r2": 1 - ratio(squared, variance_x),
        "bias": error,
        "pearson": ratio(xy - x * y, np.sqrt(variance_x * variance_y)),
    }


def _variance(mean: np.ndarray, mean_square: np.ndarray) -> np.ndarray:
    spread = mean_square - mean**2
    # A variance this far below the mean square is only a rounding error.
    return np.where(spread > 1e-12 * mean_square, spread, 0)
