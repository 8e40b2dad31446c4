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
    strata: Strata, baseline: Strata, *, iqm: bool, folds: int | None = None
) -> Difference:
    """Welch's test (Yuen's for the IQM), with the variance taken within each task.

    A bootstrap would be too narrow on a few seeds, and so give too many false verdicts.
    """
    sides = [[np.asarray(scores, dtype=float) for scores in side] for side in (strata, baseline)]
    ours, theirs = (float(_centre(side, iqm)) for side in sides)
    plain = Difference(ours - theirs, (sum(map(len, strata)), sum(map(len, baseline))))
    sizes = [len(scores) for side in sides for scores in side]
    if min(sizes) < 2:
        return plain
    variances = [part for side in sides for part in _variances(side, iqm)]
    variances = [v * fold_correction(n, folds) for v, n in zip(variances, sizes, strict=True)]
    freedoms = [freedom for side in sides for freedom in _freedoms(side, iqm)]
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


def _variances(tasks: list[Array], iqm: bool) -> list[float]:
    """What each task adds to the variance of the centre."""
    if not iqm:
        return [trim(scores, iqm).variance / len(tasks) ** 2 for scores in tasks]
    pooled = trim(np.concatenate(tasks), iqm)
    parts = np.split(pooled.residuals, np.cumsum([len(scores) for scores in tasks])[:-1])
    runs = len(pooled.residuals)
    weight = (runs - 1) / (runs * pooled.kept * (pooled.kept - 1))
    return [weight * len(part) * float(part.var(ddof=1)) for part in parts]
