"""From differences to `better`, `worse` or `undecided`, at a stated rate of false verdicts."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Literal

import numpy as np
from scipy.special import ndtri, stdtrit

from holdover.comparison.statistics import Difference, fold_correction

Verdict = Literal["better", "worse", "undecided"]

LEVEL = 0.05  # the chance of any false verdict among equal groups
# A t test is exact only for normal scores. Run at 5%, it errs in 5.5% on two peaks.
TEST_LEVEL = 0.04
MOST_RUNS = 1000  # `runs_needed` looks no further
_POWER = 0.8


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
        else max(d.p_value, d.p_at_equal_budgets, lucky_split(*d.runs) * two_peaks)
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
def lucky_split(runs: int, other_runs: int) -> float:
    """The chance that two equal groups land on opposite peaks, at the worst odds for a peak.

    A seed often either learns or does not. If all of one group's seeds do and none of the
    other's, a t test sees a huge gap and no spread, and only more runs can tell that from luck.
    """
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
        if clear and lucky_split(runs, runs) * two_peaks <= level:
            return runs
    return None


def fewest_runs(level: float, two_peaks: bool = True) -> int:
    """The runs a group without which no gap, however wide, gives a verdict."""
    return next(runs for runs in count(2) if lucky_split(runs, runs) * two_peaks <= level)
