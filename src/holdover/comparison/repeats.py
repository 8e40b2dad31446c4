"""Which runs are separate evidence: no copy, no seed that ran again, and folds only in part."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping
from statistics import fmean

from holdover.comparison.run_log import RunLog, buckets
from holdover.comparison.statistics import Sample

Scores = Mapping[RunLog, float]

# `device` may say auto, and the device that was used is part of the machine.
NO_EFFECT = re.compile(r"(run_dir|profile|device|checkpoint|hydra|data\.(path|labels|masks))(\.|$)")
_FOLDS_IF_NULL = 5  # what `data.folds: null` means in a stored config
_NO_COINCIDENCE = 5  # Two runs do not log this many different fractions alike by chance.


def is_repeat(key: str) -> bool:
    return key in ("seed", "data.fold") or key.endswith((".seed", "_seed"))


def repeat(run: RunLog) -> Hashable:
    """A run's seeds and fold. One that states neither is a repeat of its own."""
    stated = {key: v for key, v in run.settings.items() if is_repeat(key) and v != "null"}
    return frozenset(stated.items()) if stated.keys() & {"seed", "data.fold"} else run


def trial(run: RunLog) -> Hashable:
    """Runs with the same settings and seed are one trial, however often it was run."""
    return repeat(run), _effective(run)


def without_copies(runs: list[RunLog]) -> list[RunLog]:
    """One of each set of copied runs, and no attempt that another one of its seed has finished."""
    kept = set()
    for alike in buckets(runs, _effective):
        completed = {repeat(run) for run in alike if run.finished}
        alike = [run for run in alike if run.finished or repeat(run) not in completed]
        for copies in buckets(alike, _content) if len(alike) > 1 else [alike]:
            kept.add(max(copies, key=lambda run: len(run.evaluated)))
    return [run for run in runs if run in kept]


def averaged(scores: Scores, key: Callable[[RunLog], Hashable] = repeat) -> Sample:
    """One score for each seed, or each other key: the mean of the runs that share it."""
    found: dict[Hashable, list[float]] = {}
    for run, score in scores.items():
        found.setdefault(key(run), []).append(score)
    return {each: fmean(same) for each, same in found.items()}


def split_seed(run: RunLog) -> str | None:
    """The seed of a run's split, which is the run's own seed where `data.split_seed` is null."""
    seed = run.settings.get("data.split_seed", "null")
    return run.settings.get("seed") if seed == "null" else seed


def fold_of(run: RunLog) -> tuple[str | None, ...] | None:
    """Which test set a run had: the seed of its split, the number of folds, and its fold."""
    fold = run.settings.get("data.fold", "null")
    return None if fold == "null" else (split_seed(run), run.settings.get("data.folds"), fold)


def fold_count(runs: Collection[RunLog]) -> int | None:
    """The K of K-fold cross-validation, or None unless the runs are several folds of one."""
    folds = list(filter(None, map(fold_of, runs)))
    if len(folds) < len(runs) or len(set(folds)) < 2:
        return None
    seen = len({fold[-1] for fold in folds})
    unstated = seen if all(run.foreign for run in runs) else _FOLDS_IF_NULL
    count = min(int(k) if k and k.isdecimal() else unstated for _, k, _ in folds)
    return count if count > 1 else None


def common_folds(scores: Scores, baseline: Scores) -> tuple[Sample, Sample] | None:
    """The scores of two groups on the folds that both have, if there are several.

    Seeds are paired too if both groups have the same. Otherwise those of a fold are averaged.
    """
    if not fold_count(scores) or not fold_count(baseline):
        return None
    ours, theirs = averaged(scores), averaged(baseline)
    if ours.keys() != theirs.keys():
        ours, theirs = averaged(scores, fold_of), averaged(baseline, fold_of)
    common = [key for key in ours if key in theirs]
    if len(common) < 2:
        return None
    return {key: ours[key] for key in common}, {key: theirs[key] for key in common}


def _effective(run: RunLog) -> Hashable:
    return frozenset(item for item in run.settings.items() if not NO_EFFECT.match(item[0]))


def _content(run: RunLog) -> Hashable:
    """What copies share. Without a seed, only a log that is too detailed for chance shows one."""
    rows = [[item for item in row.items() if item[0] not in run.evaluated] for row in run.rows]
    fractions = {value for row in rows for _, value in row if value % 1 > 0}
    return run if repeat(run) is run and len(fractions) < _NO_COINCIDENCE else repr(rows)
