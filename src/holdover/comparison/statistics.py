"""The centre of a few runs, the difference between two groups, and how far each can be trusted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, stdtr, stdtrit

Array = NDArray[np.float64]


class Estimate(NamedTuple):
    """A mean or IQM with its 95% interval. What there are too few runs for is None."""

    mean: float | None
    low: float | None = None
    high: float | None = None


class Difference(NamedTuple):
    """A group's centre minus a baseline's, with its 95% interval and two-sided p-value.

    The interval, the p-value and the standard error are None if either side has only one run.
    """

    value: float
    runs: tuple[int, int]
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    error: float | None = None
    folds: int | None = None
    p_by_rank: float = 0  # Mann and Whitney's, which a verdict also needs if runs were trimmed


class Trimmed(NamedTuple):
    """A sample without its extremes, as Yuen's (1974) test needs it."""

    mean: float
    kept: int
    residuals: Array  # of all values, after the extremes were moved in to the last one kept

    @property
    def squares(self) -> float:
        return float(self.residuals @ self.residuals)

    @property
    def variance(self) -> float:
        """The variance of the mean, which is the usual s²/n when nothing was trimmed."""
        return self.squares / (self.kept * (self.kept - 1))


def trim(values: ArrayLike, iqm: bool) -> Trimmed:
    """Trims a quarter at each end for the IQM, and nothing for the mean."""
    sample = np.asarray(values, dtype=float)
    cut = len(sample) // 4 if iqm else 0
    kept = np.sort(sample)[cut : len(sample) - cut]
    if kept[0] == kept[-1]:  # Rounding must not give equal scores a spread or a difference.
        return Trimmed(float(kept[0]), len(kept), np.zeros(len(sample)))
    winsorized = sample.clip(kept[0], kept[-1])
    return Trimmed(float(kept.mean()), len(kept), winsorized - winsorized.mean())


def estimate(values: Sequence[float], *, iqm: bool = False, folds: int | None = None) -> Estimate:
    """The centre of some runs, with Student's interval from two runs up.

    A bootstrap would be far too narrow on three seeds.

    Args:
        values: One score for each run.
        iqm: Whether to take the mean of the middle half.
        folds: The K of K-fold cross-validation, if the runs are such folds.
    """
    if not len(values):
        return Estimate(None)
    sample = trim(values, iqm)
    if sample.kept < 2:
        return Estimate(sample.mean)
    error = math.sqrt(sample.variance * fold_correction(len(values), folds))
    margin = float(stdtrit(sample.kept - 1, 0.975)) * error
    return Estimate(sample.mean, sample.mean - margin, sample.mean + margin)


def difference(
    values: Sequence[float],
    baseline: Sequence[float],
    *,
    iqm: bool = False,
    paired: bool = False,
    folds: int | None = None,
) -> Difference:
    """Welch's t test of two groups (Yuen's for the IQM), or the paired t test.

    Between groups of unequal size, Student's test stands in where it is the more cautious.
    Welch's alone trusts a small group whose seeds all happened to land on one peak.

    Args:
        values: One finite score for each run of the group, at least one.
        baseline: The same for the baseline.
        iqm: Whether to compare the means of the middle halves.
        paired: Whether the two lists hold the same folds in the same order.
        folds: The K of K-fold cross-validation, if the runs are such folds.
    """
    a, b = trim(values, iqm), trim(baseline, iqm)
    plain = Difference(a.mean - b.mean, (len(values), len(baseline)), folds=folds)
    if min(a.kept, b.kept) < 2:
        return plain
    scale_a, scale_b = (fold_correction(runs, folds) for runs in plain.runs)
    if paired:
        gaps = Trimmed(plain.value, a.kept, a.residuals - b.residuals)
        return t_test(plain, gaps.variance * scale_a, gaps.kept - 1)
    if (a.kept, b.kept) != plain.runs:
        # Trimming can hide a second peak on each side, and leave a wide gap with no spread.
        plain = plain._replace(p_by_rank=rank_test(values, baseline))
    parts = [a.variance * scale_a, b.variance * scale_b]
    welch = t_test(plain, sum(parts), welch_freedom(parts, [a.kept - 1, b.kept - 1]))
    freedom = a.kept + b.kept - 2
    pooled = (a.squares + b.squares) / freedom * (scale_a / a.kept + scale_b / b.kept)
    return max(welch, t_test(plain, pooled, freedom), key=lambda test: test.p_value or 0)


def t_test(plain: Difference, variance: float, freedom: float) -> Difference:
    """Adds the interval and the p-value to a difference whose variance has been estimated."""
    error = math.sqrt(variance)
    margin = float(stdtrit(freedom, 0.975)) * error
    p_value = 2 * stdtr(freedom, -abs(plain.value) / error) if error else plain.value == 0
    return plain._replace(
        low=plain.value - margin, high=plain.value + margin, p_value=float(p_value), error=error
    )


def welch_freedom(variances: Sequence[float], freedoms: Sequence[float]) -> float:
    """Welch and Satterthwaite's degrees of freedom for a sum of estimated variances."""
    if not 0 < (total := sum(variances)) < math.inf:
        return sum(freedoms)
    return 1 / sum((v / total) ** 2 / f for v, f in zip(variances, freedoms, strict=True))


def fold_correction(runs: float, folds: int | None) -> float:
    """Nadeau and Bengio's (2003) factor on the variance of a mean over folds that share data."""
    return 1 + runs / (folds - 1) if folds else 1.0


def rank_test(values: Sequence[float], baseline: Sequence[float]) -> float:
    """Mann and Whitney's two-sided p-value, by the normal approximation."""
    n, m = len(values), len(baseline)
    error = math.sqrt((n + m + 1) / (12 * n * m))
    return float(2 * ndtr(-abs(probability_higher(values, baseline) - 0.5) / error))


def probability_higher(
    values: Sequence[float], baseline: Sequence[float], *, paired: bool = False
) -> float:
    """How often one run of the group scores above one of the baseline. A tie counts half."""
    if paired:
        return float(np.sign(np.subtract(values, baseline)).mean() + 1) / 2
    ordered = np.sort(baseline)
    beaten = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return float(beaten.mean()) / (2 * len(baseline))
