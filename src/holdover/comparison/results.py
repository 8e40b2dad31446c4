"""Pools each group's runs, and judges the group against the baseline."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean

from holdover.comparison.choices import trial
from holdover.comparison.folds import Scores, fold_count, pairs
from holdover.comparison.groups import Group
from holdover.comparison.measures import Measure
from holdover.comparison.run_log import RunLog
from holdover.comparison.scale import Scale
from holdover.comparison.statistics import (
    Difference,
    Estimate,
    difference,
    estimate,
    probability_higher,
)
from holdover.comparison.stratified import stratified_difference, stratified_estimate
from holdover.comparison.verdicts import LEVEL, Verdict, decide
from holdover.runs.metrics import is_time


@dataclass(frozen=True)
class Result:
    """One row of the table. Its fields are the columns of the JSON, the CSV and the DataFrame."""

    group: str
    value: str
    runs: int
    mean: float | None
    low: float | None
    high: float | None
    ratio: float | None
    statistic: str
    reduce: str
    left_out: int  # runs that never reached the threshold or the budget, or have no finite value
    unfinished: int
    shared: int
    per: str | None = None
    difference: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None
    p_value: float | None = None
    probability_better: float | None = None
    verdict: Verdict | None = None


@dataclass(frozen=True)
class ResultBlock:
    """The rows of one value on one task, or on all tasks together, and how they were judged."""

    measure: Measure
    task: str | None
    results: list[Result]
    baseline: str | None  # None if it does not log the value
    differences: Mapping[str, Difference] = field(default_factory=dict)  # by group
    withheld: tuple[str, ...] = ()  # groups that are undecided because runs were left out
    level: float | None = None  # for each difference, if a sweep's sequential test sets it
    tasks: tuple[str, ...] = ()  # those that it spans, if it is over all tasks
    folds: bool = False
    paired: bool = False

    @property
    def two_peaks(self) -> bool:
        """Whether a run's number can hang on the luck of its seed, as a mean time does not."""
        return self.measure.reduce == "reach" or not is_time(self.measure.unit)


def task_block(
    measure: Measure, groups: list[Group], baseline: Group, task: str | None, *, iqm: bool
) -> ResultBlock:
    """One row for each group that logs the value on this task."""
    members = {g.label: runs for g in groups if _logs(measure, runs := g.by_task.get(task, []))}
    scores = {label: _scores(measure, runs) for label, runs in members.items()}
    results = [
        _result(measure, label, members[label], found, iqm, _estimate(found, iqm), task)
        for label, found in scores.items()
    ]
    # Only groups that never meet the baseline get one of their own, or two rows of a table would
    # be judged against different groups without showing it.
    rivals = (group for group in groups if group.label in members)
    meets = any(group.by_task.keys() & baseline.by_task.keys() for group in rivals)
    base = baseline.label if meets or task in baseline.by_task else next(iter(members), "")
    if base not in members:
        return ResultBlock(measure, task, results, None)
    contrasts, paired = {}, False
    for label, found in scores.items():
        if label != base and found and scores[base]:
            matched = pairs(found, scores[base])
            a, b = matched or (_distinct(found), _distinct(scores[base]))
            folds = fold_count(found) or fold_count(scores[base])
            contrasts[label] = (
                difference(a, b, iqm=iqm, paired=bool(matched), folds=folds),
                probability_higher(a, b, paired=bool(matched)),
            )
            paired |= bool(matched)
    has_folds = any(map(fold_count, scores.values()))
    block = ResultBlock(measure, task, results, base, folds=has_folds, paired=paired)
    return _judged(block, contrasts, members)


def overall_block(
    measure: Measure, groups: list[Group], baseline: Group, scale: Scale, *, iqm: bool
) -> ResultBlock:
    """One row for each group, over the scaled scores of the tasks that all groups have run."""
    groups = [group for group in groups if _logs(measure, group.runs)]
    tasks = tuple(task for task in scale.bounds if all(task in g.by_task for g in groups))
    members = {g.label: [run for task in tasks for run in g.by_task[task]] for g in groups}
    scores = {g.label: [_scores(measure, g.by_task[task]) for task in tasks] for g in groups}

    def scaled(by_task: Iterable[Iterable[float]]) -> list[list[float]]:
        return [[scale(t, v) for v in values] for t, values in zip(tasks, by_task, strict=True)]

    strata = {
        label: scaled(found.values() for found in each)
        for label, each in scores.items()
        if each and all(each)  # Leaving out a task on which all runs failed would flatter a group.
    }
    counts = (fold_count(found) for each in scores.values() for found in each)
    folds = min(filter(None, counts), default=None)
    measure = replace(measure, higher_is_better=measure.higher_is_better != scale.reverses)
    results = []
    for label, each in scores.items():
        centre = Estimate(None)
        if label in strata:
            centre = stratified_estimate(strata[label], iqm=iqm, folds=folds)
        found = {run: score for some in each for run, score in some.items()}
        results.append(_result(measure, label, members[label], found, iqm, centre, None))
    if (base := baseline.label) not in members:
        return ResultBlock(measure, None, results, None, tasks=tasks)
    contrasts = {}
    for label in (label for label in strata if label != base and base in strata):
        ours, theirs = strata[label], strata[base]
        matched = list(filter(None, map(pairs, scores[label], scores[base])))
        if paired := len(matched) == len(tasks):
            ours, theirs = (scaled(side) for side in zip(*matched, strict=True))
        contrasts[label] = (
            stratified_difference(ours, theirs, iqm=iqm, folds=folds, paired=paired),
            fmean(map(partial(probability_higher, paired=paired), ours, theirs)),
        )
    block = ResultBlock(measure, None, results, base, tasks=tasks, folds=bool(folds))
    return _judged(block, contrasts, members)


def ratio(mean: float | None, base: float | None) -> float | None:
    """Above 1 where the mean is the higher one, also if both are negative. None across zero."""
    if mean is None or not base or mean / base < 0:
        return None
    if base > 0:
        return abs(mean / base)
    return base / mean if mean else None


def _logs(measure: Measure, runs: list[RunLog]) -> bool:
    """Whether a group gets a row: it logs the value, or all its runs failed before logging."""
    is_empty = bool(runs) and not any(run.rows for run in runs)
    return is_empty or any({measure.source, measure.unit} <= run.names for run in runs)


def _scores(measure: Measure, runs: list[RunLog]) -> Scores:
    return {run: score for run in runs if (score := measure.of_run(run)) is not None}


def _estimate(scores: Scores, iqm: bool) -> Estimate:
    return estimate(list(scores.values()), iqm=iqm, folds=fold_count(scores))


def _distinct(scores: Scores) -> list[float]:
    """The scores, with a seed that ran twice to one score counted once: it is no new evidence."""
    counts = Counter(scores.values())
    keyed = {(counts[score] > 1 and trial(run), score): score for run, score in scores.items()}
    return list(keyed.values())


def _result(
    measure: Measure,
    label: str,
    runs: list[RunLog],
    scores: Scores,
    iqm: bool,
    centre: Estimate,
    task: str | None,
) -> Result:
    return Result(
        label,
        measure.name,
        len(scores),
        *centre,
        ratio=None,
        statistic="iqm" if iqm else "mean",
        reduce=measure.reduce,
        left_out=len(runs) - len(scores),
        unfinished=sum(not run.finished for run in runs),
        shared=sum(run.shared for run in scores) if is_time(measure.unit) else 0,
        per=task,
    )


def _judged(
    block: ResultBlock,
    contrasts: Mapping[str, tuple[Difference, float]],
    members: Mapping[str, list[RunLog]],
) -> ResultBlock:
    """Adds ratios and verdicts, from each group's difference and its chance to score higher."""
    tests = {run.sequential for runs in members.values() for run in runs}
    level = min((test.level for test in tests if test), default=None)
    differences = {label: found for label, (found, _) in contrasts.items()}
    is_one_sweep = bool(level) and len(tests) == 1
    # Such a sweep has already corrected its level for the number of groups.
    families = [[label] for label in differences] if is_one_sweep else [list(differences)]
    verdicts: dict[str, Verdict] = {}
    for labels in families:
        decided = decide(
            [differences[label] for label in labels],
            higher_is_better=block.measure.higher_is_better,
            level=level or LEVEL,
            two_peaks=block.two_peaks,
        )
        verdicts |= zip(labels, decided, strict=True)
    base = next(result for result in block.results if result.group == block.baseline)
    results, withheld = [], []
    for result in block.results:
        result = replace(result, ratio=ratio(result.mean, base.mean))
        if result.group != base.group:
            verdict = verdicts.get(result.group, "undecided")
            was_dropped = is_one_sweep and verdict == "worse"  # The sweep's own verdict stands.
            if not was_dropped and _rests_on_survivors(verdict, result, base):
                verdict = "undecided"
                withheld.append(result.group)
            result = replace(result, verdict=verdict)
        if result.group in contrasts:
            found, higher = contrasts[result.group]
            result = replace(
                result,
                difference=found.value,
                difference_low=found.low,
                difference_high=found.high,
                p_value=found.p_value,
                probability_better=higher if block.measure.higher_is_better else 1 - higher,
            )
        results.append(result)
    return replace(
        block, results=results, differences=differences, withheld=tuple(withheld), level=level
    )


def _rests_on_survivors(verdict: Verdict, result: Result, base: Result) -> bool:
    """Whether the winner lost a larger share of its runs, and so may only show its lucky ones."""
    if verdict == "undecided":
        return False
    winner, loser = (result, base) if verdict == "better" else (base, result)
    return winner.left_out * loser.runs > loser.left_out * winner.runs
