"""Runs on the folds of a cross-validation, which share data and so are not independent."""

from collections.abc import Callable, Collection, Hashable, Mapping
from statistics import fmean

from holdover.comparison.run_log import RunLog, buckets

Scores = Mapping[RunLog, float]

_FOLDS_IF_NULL = 5  # what `data.folds: null` means in a stored config


def split_seed(run: RunLog) -> str | None:
    """The seed of a run's split, which is the run's own seed where `data.split_seed` is null."""
    seed = run.settings.get("data.split_seed", "null")
    return run.settings.get("seed") if seed == "null" else seed


def fold_of(run: RunLog) -> tuple[str | None, ...] | None:
    """Which test set a run had: the seed of its split, the number of folds, and its fold."""
    if (fold := run.settings.get("data.fold", "null")) == "null":
        return None
    return split_seed(run), run.settings.get("data.folds"), fold


def fold_count(runs: Collection[RunLog]) -> int | None:
    """The K of K-fold cross-validation, or None unless the runs are several folds of one."""
    folds = [fold for run in runs if (fold := fold_of(run))]
    if len(folds) < len(runs) or len(set(folds)) < 2:
        return None
    seen = len({fold[-1] for fold in folds})
    unstated = seen if all(run.foreign for run in runs) else _FOLDS_IF_NULL
    count = min(int(k) if k and k.isdecimal() else unstated for _, k, _ in folds)
    return count if count > 1 else None


def pairs(scores: Scores, baseline: Scores) -> tuple[list[float], list[float]] | None:
    """The scores of two groups on the folds that both have, in one order, if there are several.

    Seeds are paired too if both groups have the same. Otherwise those of a fold are averaged.
    """
    if not fold_count(scores) or not fold_count(baseline):
        return None

    def means(some: Scores, key: Callable[[RunLog], Hashable]) -> dict[Hashable, float]:
        return {key(same[0]): fmean(map(some.__getitem__, same)) for same in buckets(some, key)}

    def seeded(run: RunLog) -> Hashable:
        return fold_of(run), run.settings.get("seed")

    ours, theirs = means(scores, seeded), means(baseline, seeded)
    if ours.keys() != theirs.keys():
        ours, theirs = means(scores, fold_of), means(baseline, fold_of)
    common = [key for key in ours if key in theirs]
    return ([ours[k] for k in common], [theirs[k] for k in common]) if len(common) > 1 else None
