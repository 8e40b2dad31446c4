"""The centre of a few runs, and how far it can be trusted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit


class Estimate(NamedTuple):
    mean: float | None
    low: float | None
    high: float | None


def estimate(values: Sequence[float], *, iqm: bool = False) -> Estimate:
    """The mean, or the mean of the middle half, with a 95% interval from two values up.

    The interval is Student's t with Yuen's (1974) standard error of a trimmed mean, which is
    the usual one when nothing is trimmed. A bootstrap would be far too narrow on three seeds.
    """
    if not values:
        return Estimate(None, None, None)
    ordered = np.sort(values)
    cut = len(ordered) // 4 if iqm else 0
    kept = ordered[cut : len(ordered) - cut]
    mean, count = float(kept.mean()), len(kept)
    if count < 2:
        return Estimate(mean, None, None)
    winsorized = ordered.clip(kept[0], kept[-1])
    squares = np.square(winsorized - winsorized.mean()).sum()
    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(squares / (count * (count - 1)))
    return Estimate(mean, mean - margin, mean + margin)
