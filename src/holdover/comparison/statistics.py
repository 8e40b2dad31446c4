"""The centre of a few runs, the difference between two groups, and the verdict on that difference.

A group is a sample for each of its tasks. Its centre is the mean of the tasks' means, or the mean
of the middle half of all its scores (the IQM), as Agarwal et al. (2021) define them.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit

Array = NDArray[np.float64]
Sample = Mapping[Any, float]  # A score for each seed. Two samples are paired where keys are equal.

# With fewer runs, trimming hides a second peak too often for any interval of the IQM to hold.
FEWEST_FOR_IQM, FEWEST_A_TASK_FOR_IQM = 5, 3
_RESAMPLES = 2000
_ROUNDING = 1e-12  # What is left of a number below this share of it is an error of rounding.

Verdict = Literal["better", "worse", "undecided"]

LEVEL = 0.05  # the chance of any false verdict among equal groups
# A t test is exact only for normal scores. Run at 5%, it errs in 5.5% on two peaks.
TEST_LEVEL = 0.04
MOST_RUNS = 1000  # `runs_needed` looks no further
_POWER = 0.8


class Estimate(NamedTuple):
    """A mean or IQM with its 95% interval. What the runs cannot tell is None."""

    mean: float | None
    low: float | None = None
    high: float | None = None


class Difference(NamedTuple):
    """A group's centre minus a baseline's, with its 95% interval and two-sided p-value."""

    value: float
    runs: tuple[int, int]
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    error: float | None = None
    folds: int | None = None
    pairs: int = 0
    p_at_equal_budgets: float = 0  # A verdict needs this too, if the runs had other budgets.


class _Variance(NamedTuple):
    value: float
    freedom: float


class _Stratum(NamedTuple):
    """The scores of one task, as they enter the variance of a centre."""

    scores: Sample  # For the IQM, those beyond the middle half are moved in to its ends.
    spread: float  # their variance
    weight: float  # what that is multiplied by
    freedom: float

    @property
    def variance(self) -> _Variance:
        return _Variance(self.weight * self.spread, self.freedom)


class _Bootstrap(NamedTuple):
    """Resampled centres. Their percentiles are widened from the normal law to Student's."""

    centres: Array
    freedom: int

    @property
    def interval(self) -> Array:
        tail = float(ndtr(stdtrit(self.freedom, 0.025)))
        return np.quantile(self.centres, [tail, 1 - tail])

    @property
    def p_value(self) -> float:
        tail = min(np.mean(self.centres <= 0), np.mean(self.centres >= 0), 0.5)
        return float(2 * stdtr(self.freedom, ndtri(tail)))


def estimate(
    values: Sample | Sequence[float], *, iqm: bool = False, folds: int | None = None
) -> Estimate:
    """`estimate_over_tasks` for one task."""
    return estimate_over_tasks([_keyed(values)], iqm=iqm, folds=folds)


def difference(
    values: Sample | Sequence[float],
    baseline: Sample | Sequence[float],
    *,
    iqm: bool = False,
    folds: int | None = None,
) -> Difference:
    """`difference_over_tasks` for one task. Lists hold independent runs."""
    return difference_over_tasks([_keyed(values)], [_keyed(baseline)], iqm=iqm, folds=folds)


def estimate_over_tasks(
    tasks: Sequence[Sample], *, iqm: bool = False, folds: int | None = None
) -> Estimate:
    """A group's centre with Student's interval, or Yuen's (1974) for the IQM.

    Over several tasks, the degrees of freedom are Satterthwaite's (1946). Yuen's interval never
    sees the trimmed runs, which may be a second peak, so it is extended to hold a bootstrap's.

    Args:
        tasks: The scores on each task.
        iqm: Whether to take the mean of the middle half.
        folds: The K of K-fold cross-validation, if the runs are such folds.
    """
    if not tasks or not all(tasks):
        return Estimate(None)
    centre = _centre(tasks, iqm)
    if not _has_enough_runs(tasks, iqm):
        return Estimate(centre)
    variance = _sum([stratum.variance for stratum in _strata(tasks, iqm, folds)])
    bootstrap = _bootstrap([tasks]) if iqm else None
    return Estimate(centre, *_interval(centre, variance, bootstrap, _resolution(tasks)))


def difference_over_tasks(
    tasks: Sequence[Sample],
    baseline: Sequence[Sample],
    *,
    iqm: bool = False,
    folds: int | None = None,
) -> Difference:
    """The partially overlapping samples t test of Derrick et al. (2017), or Yuen's for the IQM.

    It is the paired t test where all seeds are shared, and Welch's where none is. Between groups
    of unequal size, the test with a pooled variance stands in where it is the more cautious,
    since Welch's trusts a small group whose seeds all happened to land on one peak.

    Args:
        tasks: The group's finite scores on each task, at least one a task.
        baseline: The same for the baseline.
        iqm: Whether to compare the means of the middle halves.
        folds: The K of K-fold cross-validation, if the runs are such folds.
    """
    gap = _centre(tasks, iqm) - _centre(baseline, iqm)
    pairs = sum(len(_shared(a, b)) for a, b in zip(tasks, baseline, strict=True))
    found = Difference(gap, (_count(tasks), _count(baseline)), folds=folds, pairs=pairs)
    if not (_has_enough_runs(tasks, iqm) and _has_enough_runs(baseline, iqm)):
        return found
    strata = list(zip(_strata(tasks, iqm, folds), _strata(baseline, iqm, folds), strict=True))
    variances = [_sum([_gap_variance(a, b, pool) for a, b in strata]) for pool in (False, True)]
    variance = max(variances, key=_margin)
    error = math.sqrt(variance.value)
    resolution = max(_resolution(tasks), _resolution(baseline))
    if error > resolution:
        p_value = float(2 * stdtr(variance.freedom, -abs(gap) / error))
    else:
        p_value = float(abs(gap) <= resolution)
    bootstrap = _bootstrap([tasks, baseline]) if iqm else None
    low, high = _interval(gap, variance, bootstrap, resolution)
    p_value = max(p_value, bootstrap.p_value) if bootstrap else p_value
    return found._replace(low=low, high=high, p_value=p_value, error=error)


def fold_correction(runs: float, folds: int | None) -> float:
    """Nadeau and Bengio's (2003) factor on the variance of a mean over folds that share data."""
    return 1 + runs / (folds - 1) if folds else 1.0


def probability_higher(values: Sample, baseline: Sample, *, paired: bool = False) -> float:
    """How often one run of the group scores above one of the baseline. A tie counts half."""
    if paired:
        return float(np.mean([np.sign(values[key] - baseline[key]) for key in values]) + 1) / 2
    ordered, scores = np.sort(_array(baseline)), _array(values)
    beaten = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return float(beaten.mean()) / (2 * len(baseline))


def _keyed(values: Sample | Sequence[float]) -> Sample:
    return values if isinstance(values, Mapping) else {object(): value for value in values}


def _array(*samples: Sample) -> Array:
    return np.array([score for sample in samples for score in sample.values()], dtype=float)


def _count(tasks: Sequence[Sample]) -> int:
    return sum(map(len, tasks))


def _shared(one: Sample, other: Sample) -> list[Hashable]:
    """The seeds that both have, if they are enough to show a correlation."""
    shared = [seed for seed in one if seed in other]
    return shared if len(shared) > 1 else []


def _middle(tasks: Sequence[Sample], iqm: bool) -> tuple[Array, Array]:
    """The scores in order and their weights, for the IQM without a quarter at each end.

    Every task weighs the same, or a group would gain by having more runs of an easy task.
    """
    sizes, scores = np.array([len(task) for task in tasks]), _array(*tasks)
    order = scores.argsort()
    below = np.repeat(sizes.max() / sizes, sizes)[order].cumsum()
    cut = below[-1] * (len(scores) // 4 * iqm) / len(scores)
    weights = np.diff(below.clip(cut, below[-1] - cut), prepend=cut)
    is_kept = weights > _ROUNDING * below[-1]
    return scores[order][is_kept], weights[is_kept]


def _centre(tasks: Sequence[Sample], iqm: bool) -> float:
    scores, weights = _middle(tasks, iqm)
    if scores[0] == scores[-1]:  # Rounding must not give equal scores a difference.
        return float(scores[0])
    return float((scores * weights).sum() / weights.sum())


def _has_enough_runs(tasks: Sequence[Sample], iqm: bool) -> bool:
    fewest = min(map(len, tasks))
    return (
        fewest >= FEWEST_A_TASK_FOR_IQM and _count(tasks) >= FEWEST_FOR_IQM if iqm else fewest > 1
    )


def _strata(tasks: Sequence[Sample], iqm: bool, folds: int | None) -> list[_Stratum]:
    (middle, _), runs = _middle(tasks, iqm), _count(tasks)
    kept = runs - 2 * (runs // 4) * iqm
    trimming = runs * (runs - 1) / (kept * (kept - 1))  # Yuen's factor, which is 1 for the mean
    strata = []
    for task in tasks:
        size, scores = len(task), _array(task).clip(middle[0], middle[-1])
        strata.append(
            _Stratum(
                dict(zip(task, scores, strict=True)),
                spread=float(scores.var(ddof=1)),
                weight=trimming * fold_correction(size, folds) / (size * len(tasks) ** 2),
                freedom=(size - 1) * (kept - 1) / (runs - 1),
            )
        )
    return strata


def _gap_variance(a: _Stratum, b: _Stratum, pool: bool) -> _Variance:
    """What one task adds to the variance of a difference."""
    n, m = len(a.scores), len(b.scores)
    if pool and n != m:
        spread = (a.freedom * a.spread + b.freedom * b.spread) / (a.freedom + b.freedom)
        parts = [a.weight * spread, b.weight * spread]
        independent = _Variance(sum(parts), a.freedom + b.freedom)
    else:
        parts = [a.variance.value, b.variance.value]
        independent = _sum([a.variance, b.variance])
        if min(n, m) == 2 < max(n, m):  # Welch's degrees of freedom fail here, and Hsu's hold.
            independent = independent._replace(freedom=1)
    shared = _shared(a.scores, b.scores)
    if not shared:
        return independent
    x, y = (np.array([side.scores[seed] for seed in shared]) for side in (a, b))
    x, y = x - x.mean(), y - y.mean()
    norms = math.sqrt(x @ x) * math.sqrt(y @ y)
    correlation = float(x @ y) / norms if norms else 0.0
    covariance = correlation * math.sqrt(parts[0]) * math.sqrt(parts[1])
    covariance *= len(shared) / math.sqrt(n * m)
    paired_freedom = (len(shared) - 1) * min(a.freedom / (n - 1), b.freedom / (m - 1))
    unpaired = 1 - 2 * len(shared) / (n + m)
    left = independent.value - 2 * covariance
    return _Variance(
        left if left > _ROUNDING * independent.value else 0,
        paired_freedom + unpaired * (independent.freedom - paired_freedom),
    )


def _sum(variances: Sequence[_Variance]) -> _Variance:
    """With Welch and Satterthwaite's degrees of freedom."""
    total = sum(each.value for each in variances)
    if not 0 < total < math.inf:
        return _Variance(total, sum(each.freedom for each in variances))
    return _Variance(total, 1 / sum((v / total) ** 2 / freedom for v, freedom in variances))


def _margin(variance: _Variance) -> float:
    return float(stdtrit(variance.freedom, 0.975)) * math.sqrt(variance.value)


def _resolution(tasks: Sequence[Sample]) -> float:
    """The least spread that is more than an error of rounding."""
    return _ROUNDING * float(min(map(abs, tasks[0].values())))


def _interval(
    centre: float, variance: _Variance, bootstrap: _Bootstrap | None, resolution: float
) -> tuple[float, float] | tuple[None, None]:
    """Runs that all agree give none: they do not show how far the next one may be off."""
    low, high = centre - _margin(variance), centre + _margin(variance)
    if bootstrap:
        lowest, highest = bootstrap.interval.tolist()
        low, high = min(low, lowest), max(high, highest)
    return (low, high) if high - low > resolution else (None, None)


def _bootstrap(groups: Sequence[Sequence[Sample]]) -> _Bootstrap:
    """Rubin's (1981) Bayesian bootstrap of one group's IQM, or of its lead over a second's.

    Each seed of a task gets a random weight, which is the same in both groups. The weights come
    from a fixed seed, so that a table repeats.
    """
    weights: dict[Hashable, Array] = {}
    draw = np.random.default_rng(0).exponential
    centres = []
    for tasks in groups:
        shares = []
        for at, task in enumerate(tasks):
            for seed in sorted(task, key=task.__getitem__):
                if (at, seed) not in weights:
                    weights[at, seed] = draw(size=_RESAMPLES)
            drawn = np.array([weights[at, seed] for seed in task])
            shares.append(drawn / drawn.sum(axis=0) / len(tasks))
        scores = _array(*tasks)
        order = scores.argsort()
        below = np.concatenate(shares)[order].cumsum(axis=0).clip(0.25, 0.75)
        centres.append(2 * scores[order] @ np.diff(below, axis=0, prepend=0.25))
    freedom = sum(_count(tasks) - len(tasks) for tasks in groups)
    return _Bootstrap(centres[0] - sum(centres[1:]), freedom)


def decide(
    differences: Sequence[Difference],
    *,
    higher_is_better: bool = True,
    level: float = TEST_LEVEL,
    two_peaks: bool = True,
) -> list[Verdict]:
    """A verdict for each difference, with Holm's correction for their number.

    Args:
        differences: Each group against its baseline.
        higher_is_better: The direction of the score.
        level: The accepted chance that any of the verdicts is false.
        two_peaks: Whether to ask for enough runs to rule out a `lucky_split`.
    """
    chances = [
        1.0
        if d.p_value is None
        else max(d.p_value, d.p_at_equal_budgets, lucky_split(*d.runs, d.folds) * two_peaks)
        for d in differences
    ]
    return [
        ("better" if (d.value > 0) == higher_is_better else "worse")
        if chance <= level
        else "undecided"
        for d, chance in zip(differences, holm(chances), strict=True)
    ]


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) adjusted p-values, in the order given."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(highest, 1.0)
    return adjusted


@cache
def lucky_split(runs: int, other_runs: int, folds: int | None = None) -> float:
    """The chance that two equal groups land on opposite peaks, at the worst odds for a peak.

    A seed often either learns or does not. If all of one group's seeds do and none of the
    other's, a t test sees a huge gap and no spread, and only more runs can tell that from luck.
    Folds share their training data, and with it some of their luck, so they count as one run fewer.
    """
    if folds:
        runs, other_runs = runs - 1, other_runs - 1
    odds = np.linspace(0, 0.5, 51)
    split = odds**runs * (1 - odds) ** other_runs + odds**other_runs * (1 - odds) ** runs
    return float(split.max())


def runs_needed(found: Difference, level: float, *, two_peaks: bool = True) -> int | None:
    """The runs a group that would decide four times in five, if the gap and spread are as found.

    Returns:
        None if the spread is unknown, or if `MOST_RUNS` would not be enough.
    """
    if found.error is None or not found.value:
        return None
    now = 2 / sum(1 / runs for runs in found.runs)
    spread = found.error / math.sqrt(fold_correction(now, found.folds) / now)
    for runs in range(min(found.runs) + 1, MOST_RUNS + 1):
        error = spread * math.sqrt(fold_correction(runs, found.folds) / runs)
        freedom = runs - 1 if found.folds or found.pairs else 2 * runs - 2
        clear = abs(found.value) >= error * (stdtrit(freedom, 1 - level / 2) + ndtri(_POWER))
        if clear and lucky_split(runs, runs, found.folds) * two_peaks <= level:
            return runs
    return None


def fewest_runs(level: float, two_peaks: bool = True) -> int:
    """The runs a group without which no gap, however wide, gives a verdict."""
    return next(runs for runs in count(2) if lucky_split(runs, runs) * two_peaks <= level)
