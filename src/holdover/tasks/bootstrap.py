"""Percentile bootstrap intervals (Efron 1979) for scores that are written as weighted sums.

A resample is a column of weights that says how often each sample was drawn. So one function gives
both a score, with weights of 1, and the scores of many resamples at once.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

Weights = Float[np.ndarray, "samples resamples"]
# Each score by name, with the resamples on its last axis. It is NaN where it is not defined.
Scorer = Callable[[Weights], Mapping[str, np.ndarray]]

_RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 2**22


def estimates(score: Scorer, count: int) -> dict[str, Any]:
    """Each score of all `count` samples, as plain data. One that is not defined is None."""
    return {name: _plain(value[..., 0]) for name, value in score(np.ones((count, 1))).items()}


def intervals(score: Scorer, count: int, groups: Sequence[str] | None = None) -> dict[str, Any]:
    """The 95% interval of each score, as [low, high], over the resamples that define it.

    Samples of one group are not independent, so whole groups are drawn. One group alone gives no
    intervals.
    """
    units = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    if not units.any():
        return {}
    scored = [score(weights) for weights in _resamples(units)]
    return {name: _interval(np.concatenate([s[name] for s in scored], -1)) for name in scored[0]}


def note_on_intervals(groups: Sequence[str] | None, samples: str = "images") -> str:
    """Says what the intervals are, or why there are none."""
    if groups and len(set(groups)) == 1:
        return f"All of these {samples} are of one group, so there are no intervals."
    units = f"{len(set(groups)):,} groups" if groups else samples
    return f"In brackets: 95% intervals, from {_RESAMPLES:,} bootstrap resamples of the {units}."


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """The quotient, and NaN where `bottom` is 0."""
    return top / np.where(bottom == 0, np.nan, bottom)


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis, without the NaNs."""
    return ratio(np.nansum(values, axis=0), np.sum(~np.isnan(values), axis=0))


def _resamples(units: np.ndarray) -> Iterator[Weights]:
    # The seed is fixed, so that an evaluation gives the same intervals each time.
    rng, count = np.random.default_rng(0), units.max() + 1
    at_once = max(_WEIGHTS_AT_ONCE // len(units), 1)
    for done in range(0, _RESAMPLES, at_once):
        draws = rng.integers(count, size=(min(at_once, _RESAMPLES - done), count))
        times = np.stack([np.bincount(drawn, minlength=count) for drawn in draws], axis=1)
        yield times[units].astype(float)


def _interval(values: np.ndarray) -> Any:
    if values.ndim > 1:
        return [_interval(row) for row in values]
    defined = values[~np.isnan(values)]
    return np.percentile(defined, [2.5, 97.5]).tolist() if len(defined) else None


def _plain(values: np.ndarray) -> Any:
    return np.where(np.isnan(values), None, values.astype(object)).tolist()  # type: ignore[call-overload]
