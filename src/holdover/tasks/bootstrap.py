"""95% intervals for scores that are written as weighted sums, by the Bayesian bootstrap.

A resample is a column of random weights, one for each sample (Rubin 1981). So one function gives
both a score, with weights of 1, and the scores of many resamples at once.

Resamples alone know nothing of the mistakes that a small set happens to lack. So each gets one
more sample: the worst for the interval's lower end, and the best for its upper. That is Walley's
(1996) imprecise Dirichlet model, and for a proportion it is exactly Clopper and Pearson's interval.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

if TYPE_CHECKING:
    from holdover.tasks.vision.outcomes import ImageOutcomes

Weights = Float[np.ndarray, "samples resamples"]
# Each score by name, with the resamples on its last axis. It is NaN where it is not defined.
Scores = dict[str, np.ndarray]

# Where there is no worst case, the worst that was seen stands in for it, from this many units up.
FEWEST_UNBOUNDED = 30
_RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 2**22
# A mean over many small classes is off by more than its spread. With this limit on the sum of
# 1 / size, ten classes need ten samples each, and a hundred need a hundred.
_MOST_SPARSITY = 1.5
_FEW_CLASSES = 4


class Resamples(NamedTuple):
    """A unit is what was drawn independently: a group, or a picture with its copies."""

    weights: Weights
    extra: Float[np.ndarray, " resamples"]  # the weight of the unit that is added
    units: csr_array  # [units, samples], with a 1 where the sample belongs to the unit

    def typical_size(self, amounts: np.ndarray) -> np.ndarray:
        """How much of each column of [samples, columns] a unit holds, weighted by that amount."""
        sizes = self.units @ amounts.astype(float)
        return ratio((sizes**2).sum(0), sizes.sum(0))


class Scorer(Protocol):
    def __call__(self, weights: Weights) -> Scores: ...

    def extremes(self, resamples: Resamples) -> Scores:
        """The lowest and the highest that one more unit makes of each score, on a first axis."""


def estimates(score: Scorer, count: int) -> dict[str, Any]:
    """Each score of all `count` samples, as plain data. One that is not defined is None."""
    return {name: _plain(value[..., 0]) for name, value in score(np.ones((count, 1))).items()}


def intervals(score: Scorer, outcomes: "ImageOutcomes") -> dict[str, Any]:
    """The 95% interval of each score, as [low, high]. It is None where the set is too small."""
    drawn = _resamples(_units_of(outcomes), len(set(outcomes.folds)))
    scored = list(map(score.extremes, drawn))
    return {name: _interval(*np.concatenate([s[name] for s in scored], -1)) for name in scored[0]}


def interval_of_mean(values: np.ndarray) -> list[float] | None:
    """The 95% interval of the mean of independent values, unless they are too few or all equal."""
    if len(values) < FEWEST_UNBOUNDED or not 0 < np.ptp(values) < np.inf:
        return None
    ones, ends = np.ones(len(values)), (values.min(), values.max())
    means = [extremes_of_ratio(values, ones, each, ends) for each in _resamples(range(len(values)))]
    return _interval(*np.concatenate(means, -1))


def note_on_intervals(
    outcomes: "ImageOutcomes", found: Mapping[str, Any], names: Sequence[str]
) -> str:
    """Says what the intervals are, and which of the scores with these names have none."""
    count, noun = len(set(_units_of(outcomes))), "groups" if outcomes.groups else "different images"
    units = f"{count:,} {noun}" if outcomes.groups or count < len(outcomes.names) else "images"
    missing = [name for name in names if name in found and not found[name]]
    if not any(map(found.get, names)):
        return f"The {units} are too few for intervals."
    note = f"In brackets: 95% intervals, from {_RESAMPLES:,} bootstrap resamples of the {units}."
    return note + f" There are too few for those of {', '.join(missing)}." * bool(missing)


def extremes_of(variants: Sequence[np.ndarray]) -> np.ndarray:
    """The lowest and the highest of some arrays, entry by entry."""
    return np.stack([np.fmin.reduce(variants), np.fmax.reduce(variants)])


def extremes_of_ratio(
    part: np.ndarray, whole: np.ndarray, resamples: Resamples, ends: tuple[float, float] = (0, 1)
) -> Float[np.ndarray, "2 resamples"]:
    """Those of one sum over the samples divided by another. A unit's own is within the `ends`."""
    weights, extra = resamples.weights, resamples.typical_size(whole) * resamples.extra
    return ratio(part @ weights + np.outer(ends, extra), whole @ weights + extra)


def extremes_of_mean(
    values: Float[np.ndarray, "classes resamples"],
    extremes: Float[np.ndarray, "2 classes resamples"],
    sizes: Float[np.ndarray, " classes"],
) -> Float[np.ndarray, "2 resamples"]:
    """Those of a mean over classes: the added unit goes to the class in which it matters most.

    `sizes` says how many units each class has. It is NaN for a class without any, whose score
    could be anything, so that the mean has no interval.
    """
    if not np.sum(1 / sizes) <= _MOST_SPARSITY:
        return np.full((2, values.shape[1]), np.nan)
    # Among many classes one is too little, and a mistake does touch two: the true and the chosen.
    touched = 2 if len(values) > _FEW_CLASSES else 1
    lower, higher = np.sort(extremes - values, axis=1)
    changes = np.stack([lower[:touched].sum(0), higher[-touched:].sum(0)])
    return values.mean(0) + changes / len(values)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """The quotient, and NaN where `bottom` is 0."""
    return top / np.where(bottom == 0, np.nan, bottom)


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis, without the NaNs."""
    return ratio(np.nansum(values, axis=0), np.sum(~np.isnan(values), axis=0))


def _units_of(outcomes: "ImageOutcomes") -> Sequence[Any]:
    return outcomes.units or outcomes.groups or range(len(outcomes.names))


def _resamples(groups: Sequence[Any], folds: int = 1) -> Iterator[Resamples]:
    # Training imports this module, and has no need of the rest of that package.
    from holdover.comparison.statistics import fold_correction

    samples, unit_of = np.arange(len(groups)), np.unique(groups, return_inverse=True)[1]
    units = csr_array((np.ones(len(samples)), (unit_of, samples)))
    # The models of pooled folds were trained on each other's samples, so a unit counts for less.
    worth = 1 / fold_correction(folds, folds) if folds > 1 else 1
    # The seed is fixed, so that an evaluation gives the same intervals each time.
    rng, at_once = np.random.default_rng(0), max(_WEIGHTS_AT_ONCE // len(samples), 1)
    for done in range(0, _RESAMPLES, at_once):
        count = min(at_once, _RESAMPLES - done)
        weights = rng.gamma(worth, size=(units.shape[0], count))
        yield Resamples(weights[unit_of], rng.exponential(size=count), units)


def _interval(lowest: np.ndarray, highest: np.ndarray) -> Any:
    if lowest.ndim > 1:
        return list(map(_interval, lowest, highest))
    ends = np.percentile(lowest, 2.5), np.percentile(highest, 97.5)
    return list(map(float, ends)) if ends[0] < ends[1] else None


def _plain(values: np.ndarray) -> Any:
    return np.where(np.isnan(values), None, values.astype(object)).tolist()  # type: ignore[call-overload]
