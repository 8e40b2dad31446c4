"""One result over several tasks, as Agarwal et al. (2021) form it from scaled scores."""

import math
from collections.abc import Sequence

import numpy as np

from holdover.comparison.statistics import (
    Array,
    Difference,
    Estimate,
    fold_correction,
    t_test,
    trim,
    welch_freedom,
)

Strata = Sequence[Sequence[float]]  # for each task, one score for each run


def stratified_estimate(
    strata: Strata, *, iqm: bool, folds: int | None = None, resamples: int = 10_000
) -> Estimate:
    """The mean of the tasks' means, or the IQM of all runs, with a percentile bootstrap interval.

    Runs are resampled within each task, from a fixed seed, so that a table repeats.
    """
    tasks = [np.sort(np.asarray(scores, dtype=float)) for scores in strata]
    centre = float(_centre(tasks, iqm))
    if min(map(len, tasks)) < 2:
        return Estimate(centre)
    draw = np.random.default_rng(0).choice
    resampled = _centre([draw(scores, (resamples, len(scores))) for scores in tasks], iqm)
    widening = math.sqrt(fold_correction(max(map(len, tasks)), folds))
    low, high = centre + widening * (np.quantile(resampled, [0.025, 0.975]) - centre)
    return Estimate(centre, float(low), float(high))


def stratified_difference(
    strata: Strata, baseline: Strata, *, iqm: bool, folds: int | None = None, paired: bool = False
) -> Difference:
    """Welch's test (Yuen's for the IQM), with the variance taken within each task.

    A bootstrap would be too narrow on a few seeds, and so give too many false verdicts.
    If `paired`, both sides hold the same folds of each task, in the same order.
    """
    sides = [[np.asarray(scores, dtype=float) for scores in side] for side in (strata, baseline)]
    ours, theirs = (float(_centre(side, iqm)) for side in sides)
    plain = Difference(ours - theirs, (sum(map(len, strata)), sum(map(len, baseline))))
    sizes = [len(scores) for side in sides for scores in side]
    if min(sizes) < 2:
        return plain
    spreads = [_residuals(side, iqm) for side in sides]
    if paired:
        spreads = [[a - b for a, b in zip(*spreads, strict=True)]]
    variances = [variance for side in spreads for variance in _variances(side, iqm, folds)]
    freedoms = [freedom for side in spreads for freedom in _freedoms(side, iqm)]
    return t_test(plain, sum(variances), welch_freedom(variances, freedoms))


def profile(strata: Strata, thresholds: Array) -> Array:
    """The performance profile: the share of runs above each threshold, averaged over tasks."""
    above = [np.greater.outer(scores, thresholds).mean(axis=0) for scores in strata]
    return np.asarray(np.mean(above, axis=0))


def _centre(tasks: list[Array], iqm: bool) -> Array:
    """Runs lie along the last axis, so that many resamples can be done at once."""
    if not iqm:
        return np.asarray(np.mean([scores.mean(axis=-1) for scores in tasks], axis=0))
    ordered = np.sort(np.concatenate(tasks, axis=-1))
    runs = ordered.shape[-1]
    return np.asarray(ordered[..., runs // 4 : runs - runs // 4].mean(axis=-1))


def _freedoms(tasks: list[Array], iqm: bool) -> list[float]:
    """The degrees of freedom of each task's variance. Trimmed runs take their share with them."""
    runs = sum(map(len, tasks))
    share = (trim(np.concatenate(tasks), iqm).kept - 1) / (runs - 1)
    return [share * (len(scores) - 1) for scores in tasks]


def _residuals(tasks: list[Array], iqm: bool) -> list[Array]:
    """Each task's scores round a common centre. For the IQM, the extremes are moved in."""
    ends = np.cumsum([len(scores) for scores in tasks])
    return np.split(trim(np.concatenate(tasks), iqm).residuals, ends[:-1])


def _variances(residuals: list[Array], iqm: bool, folds: int | None) -> list[float]:
    """What each task adds to the variance of the centre."""
    runs = sum(map(len, residuals))
    kept = runs - 2 * (runs // 4)

    def weight(size: int) -> float:
        if iqm:
            return size * (runs - 1) / (runs * kept * (kept - 1))
        return 1 / (size * len(residuals) ** 2)

    return [
        weight(len(own)) * fold_correction(len(own), folds) * float(own.var(ddof=1))
        for own in residuals
    ]
