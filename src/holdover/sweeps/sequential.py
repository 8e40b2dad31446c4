"""The stopping rule of `until_decided`: a group sequential test with successive elimination."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from holdover.comparison.statistics import difference
from holdover.comparison.verdicts import decide

Scores = Sequence[Sequence[float]]  # for each choice, one score a seed; NaN where a run has none

# Only this share of the error rate is spent, because Pocock's level is exact only for normal
# scores with a known spread.
_MARGIN = 0.8


def looks(min_seeds: int, seeds_per_round: int, max_seeds: int) -> list[int]:
    """How many seeds a choice that never loses has at each look."""
    return [*range(min_seeds, max_seeds, seeds_per_round), max_seeds]


def level_of_a_look(sizes: Sequence[int], rivals: int, error_rate: float) -> float:
    """The p-value from which a difference counts, so that the whole sweep errs at most so often.

    The rate is divided among the `rivals`: all choices of all tasks, but for each task's leader.
    """
    return pocock_level(sizes, _MARGIN * error_rate / rivals)


def pocock_level(sizes: Sequence[int], error_rate: float) -> float:
    """Pocock's (1977) one level for every look, such that all looks together err at this rate."""

    def crossed(bound: float) -> float:
        # Follows the density of a sum of normal scores that has not crossed the bound so far.
        sums, mass, before = np.zeros(1), np.ones(1), 0
        for size in sizes:
            edges = bound * math.sqrt(size) * np.linspace(-1, 1, 201)
            mass = mass @ np.diff(ndtr((edges - sums[:, None]) / math.sqrt(size - before)))
            sums, before = (edges[:-1] + edges[1:]) / 2, size
        return 1 - mass.sum()

    return float(2 * ndtr(-brentq(lambda bound: crossed(bound) - error_rate, 0.1, 8, xtol=1e-4)))


@dataclass(frozen=True)
class Standing:
    """What the scores say so far. Choices are known by their positions."""

    leader: int | None
    contenders: list[int]  # the leader, and every choice that it has not beaten
    beaten: list[int]

    @property
    def winner(self) -> int | None:
        return self.leader if len(self.contenders) == 1 and self.beaten else None


def standing(scores: Scores, level: float, *, higher_is_better: bool) -> Standing:
    """Tests each choice against the leader on all their runs, exactly as `compare` would.

    So a choice that was dropped comes back if the leader's later seeds no longer beat it.

    The runs that have a score flatter a choice whose others diverged. So it takes no part unless
    most have one, and it beats no choice that has kept a larger share of its runs.
    """
    finite = [{seed: x for seed, x in enumerate(runs) if math.isfinite(x)} for runs in scores]
    kept = [len(own) / len(runs) for own, runs in zip(finite, scores, strict=True)]
    scored = [i for i, share in enumerate(kept) if share > 0.5]
    if not scored:
        return Standing(None, [], [])
    leader = (max if higher_is_better else min)(scored, key=lambda i: fmean(finite[i].values()))

    def is_beaten(choice: int) -> bool:
        gap = difference(finite[choice], finite[leader])
        (verdict,) = decide([gap], higher_is_better=higher_is_better, level=level)
        return verdict == "worse" and kept[leader] >= kept[choice]

    beaten = [i for i in scored if i != leader and is_beaten(i)]
    return Standing(leader, [i for i in scored if i not in beaten], beaten)


def next_counts(
    counts: Sequence[int], contenders: Sequence[int], sizes: Sequence[int]
) -> list[int]:
    """How many seeds each choice has after the next round. They stay the same once it is over."""
    if len(contenders) < 2:
        return list(counts)
    return [
        next((size for size in sizes if size > count), count) if choice in contenders else count
        for choice, count in enumerate(counts)
    ]
