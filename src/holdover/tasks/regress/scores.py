"""A regressor's scores, as scikit-learn defines them, for many weightings of the images at once."""

from dataclasses import dataclass

import numpy as np

from holdover.tasks.bootstrap import Weights, mean_of_defined, ratio

OVERALL = ("mae", "rmse", "r2")
BY_TARGET = (*OVERALL, "bias", "pearson")


@dataclass(frozen=True, eq=False)
class RegressionScores:
    """A `Scorer` of each of BY_TARGET as `target_NAME`, and of the OVERALL means over the targets.

    Attributes:
        targets, predicted: Each is [images, targets].
    """

    targets: np.ndarray
    predicted: np.ndarray

    def __call__(self, weights: Weights) -> dict[str, np.ndarray]:
        def mean(values: np.ndarray) -> np.ndarray:
            return values.T @ weights / weights.sum(0)

        def variance(values: np.ndarray) -> np.ndarray:
            spread = mean(values**2) - mean(values) ** 2
            # A variance this far below the mean square is only a rounding error.
            return np.where(spread > 1e-12 * mean(values**2), spread, 0)

        errors = self.predicted.astype(float) - self.targets
        # Both are centred first, so that a large offset does not cancel the variance's digits.
        x, y = (v - v.mean(0, dtype=float) for v in (self.targets, self.predicted.astype(float)))
        covariance = mean(x * y) - mean(x) * mean(y)
        by_target = {
            "mae": mean(abs(errors)),
            "rmse": np.sqrt(mean(errors**2)),
            "r2": 1 - ratio(mean(errors**2), variance(x)),
            "bias": mean(errors),
            "pearson": ratio(covariance, np.sqrt(variance(x) * variance(y))),
        }
        overall = {name: mean_of_defined(by_target[name]) for name in OVERALL}
        return overall | {f"target_{name}": values for name, values in by_target.items()}
