"""Which runs are separate evidence: no copy, no seed that ran again, and folds only in part."""

import math
import re
from collections.abc import Callable, Collection, Hashable, Mapping
from itertools import pairwise
from statistics import fmean

from holdover.comparison.run_log import STEP_AXES, RunLog, group_by
from holdover.comparison.statistics import Sample

Scores = Mapping[RunLog, float]

# `device` may say auto, and the device that was used is part of the machine.
NO_EFFECT = re.compile(
    r"(run_dir|profile|device|distributed|checkpoint|hydra|data\.(path|labels|masks))(\.|$)"
)
_FOLDS_IF_NULL = 5  # what `data.folds: null` means in a stored config
# Two runs do not log this many different values, or this many ups and downs, alike by chance.
_MANY_VALUES, _MANY_CHANGES = 5, 10
# Independent runs agree in what follows a schedule.
_SCHEDULED = re.compile(r"(?<![a-z])(lr|learning.?rate|eps(ilon)?|exploration|clip.range)(?![a-z])")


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
    for alike in group_by(runs, _effective):
        completed = {repeat(run) for run in alike if run.finished}
        alike = [run for run in alike if run.finished or repeat(run) not in completed]
        kept.update(_originals(alike) if len(alike) > 1 else alike)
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


def _originals(runs: list[RunLog]) -> list[RunLog]:
    """The runs whose log is neither another's nor its beginning, as a copy taken early would be."""
    logs: dict[RunLog, str] = {}
    for run in sorted(runs, key=lambda run: (len(run.rows), len(run.evaluated)), reverse=True):
        rows = ([item for item in row.items() if item[0] not in run.evaluated] for row in run.rows)
        log = "".join(map(repr, rows))
        is_repeated = any(other.startswith(log) for other in logs.values())
        if not is_repeated or (repeat(run) is run and not _is_distinctive(run)):
            logs[run] = log
    return list(logs)


def _is_distinctive(run: RunLog) -> bool:
    """Whether a log is too detailed for chance, so that it shows a copy without a stated seed."""
    seen: set[float] = set()
    changes = 0
    for name in run.names - {*STEP_AXES}:
        values = [value for value in run.values(name) if math.isfinite(value)]
        is_count = values == sorted(values) and not any(value % 1 for value in values)
        if _SCHEDULED.search(name.lower()) or (is_count and name not in run.main_metrics):
            continue
        moves = sum(a != b for a, b in pairwise(values))
        seen.update(values if moves else (value for value in values if value % 1))
        changes = max(changes, moves)
    return len(seen) >= _MANY_VALUES or changes >= _MANY_CHANGES
