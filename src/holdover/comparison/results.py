"""Pools each group's runs, and judges the group against the baseline where that is fair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from holdover.comparison import budgets
from holdover.comparison.budgets import ALIKE, steps_per_epoch
from holdover.comparison.groups import Group
from holdover.comparison.measures import Measure
from holdover.comparison.options import Scale
from holdover.comparison.repeats import Scores, averaged, common_folds, fold_count, trial
from holdover.comparison.run_log import RunLog
from holdover.comparison.statistics import (
    TEST_LEVEL,
    Difference,
    Sample,
    Verdict,
    decide,
    difference_over_tasks,
    estimate_over_tasks,
    probability_higher,
)
from holdover.errors import UserError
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
    tasks: tuple[str, ...]  # those that it spans, if it is over all tasks
    results: list[Result]
    samples: Mapping[str, list[Sample]]  # by group: what was pooled on each task
    baseline: str | None = None  # None if it does not log the value
    differences: Mapping[str, Difference] = field(default_factory=dict)  # by group, if judged
    withheld: Mapping[str, str] = field(default_factory=dict)  # by group: why it has no verdict
    level: float | None = None  # for each difference, if a sweep's sequential test sets it
    folds: bool = False


class _Side(NamedTuple):
    """A group within one block. Each list has an entry for each task."""

    group: Group
    cells: list[list[RunLog]]
    scores: list[Scores]

    @property
    def runs(self) -> list[RunLog]:
        return [run for cell in self.cells for run in cell]

    @property
    def scored(self) -> list[RunLog]:
        return [run for scores in self.scores for run in scores]

    @property
    def folds(self) -> int | None:
        return min(filter(None, map(fold_count, self.scores)), default=None)


@dataclass(frozen=True)
class _Pooling:
    """How the runs of one block become its numbers."""

    measure: Measure
    tasks: Sequence[str | None]
    scale: Scale | None
    iqm: bool

    def side(self, group: Group, cells: list[list[RunLog]]) -> _Side:
        return _Side(group, cells, list(map(self._scores, self.tasks, cells)))

    def sample(self, scores: Scores) -> Sample:
        """A speed does not depend on the seed, so each timing counts, and none is paired."""
        return scores if self.measure.is_speed else averaged(scores)

    def result(self, side: _Side, task: str | None) -> Result:
        samples = list(map(self.sample, side.scores))
        centre, low, high = estimate_over_tasks(samples, iqm=self.iqm, folds=side.folds)
        scored, runs = (self._count(some) for some in (side.scored, side.runs))
        return Result(
            side.group.label,
            self.measure.name,
            scored,
            centre,
            *((None, None) if self._is_censored(side) else (low, high)),
            ratio=None,
            statistic="iqm" if self.iqm else "mean",
            reduce=self.measure.reduce,
            left_out=runs - scored,
            unfinished=sum(not run.finished for run in side.runs),
            shared=sum(map(self.measure.is_shared, side.scored)),
            per=task,
        )

    def contrast(self, side: _Side, base: _Side) -> tuple[Difference, float] | None:
        """The difference, and the chance that a run scores higher than one of the baseline."""
        if not all(side.scores) or not all(base.scores):
            return None
        ours, theirs, higher = [], [], []
        for scores in zip(side.scores, base.scores, strict=True):
            matched = common_folds(*scores)
            a, b = matched or map(self.sample, scores)
            ours.append(a)
            theirs.append(b)
            higher.append(probability_higher(a, b, paired=bool(matched)))
        found = difference_over_tasks(ours, theirs, iqm=self.iqm, folds=side.folds or base.folds)
        if self._is_censored(side) or self._is_censored(base):
            found = found._replace(low=None, high=None)
        return found, fmean(higher)

    def have_equal_steps(self, side: _Side, base: _Side) -> bool:
        """Whether both groups' values come from the same budget and the same logged steps."""
        ratio = min(self._budget_ratios(side, base))
        return ratio >= budgets.EQUAL and not self._rates_differ(side, base)

    def budget_objection(self, side: _Side, base: _Side) -> str | None:
        """Why their steps are too far apart for any verdict, if they are."""
        if min(self._budget_ratios(side, base)) < budgets.ALIKE:
            return self.budget_advice(side, base)
        if self._rates_differ(side, base):
            return "they share too few logged steps; compare their last values instead"
        return None

    def budget_advice(self, side: _Side, base: _Side) -> str | None:
        """What to do about the first task on which their budgets differ, if there is one."""
        ratios = self._budget_ratios(side, base)
        for ours, theirs, ratio in zip(side.cells, base.cells, ratios, strict=True):
            if ratio < budgets.EQUAL or budgets.has_short_runs(self.measure, [*ours, *theirs]):
                return budgets.advice(self.measure, ours, theirs)
        return None

    def p_at_equal_budgets(self, found: Difference, side: _Side, base: _Side) -> float:
        """The p-value of the same lead at a budget that all runs reached, or 1 if there is none."""
        pairs = zip(side.cells, base.cells, strict=True)
        ours, theirs = zip(
            *(budgets.at_common_budget(self.measure, *pair) for pair in pairs), strict=True
        )
        again = self.contrast(self.side(side.group, [*ours]), self.side(base.group, [*theirs]))
        if again is None or again[0].p_value is None or again[0].value * found.value <= 0:
            return 1
        return again[0].p_value

    def _budget_ratios(self, side: _Side, base: _Side) -> list[float]:
        is_named = side.group.names_budget and base.group.names_budget
        return [
            budgets.budget_ratio(self.measure, [*ours], [*theirs], is_named=is_named)
            for ours, theirs in zip(side.scores, base.scores, strict=True)
        ]

    def _rates_differ(self, side: _Side, base: _Side) -> bool:
        pairs = zip(side.cells, base.cells, strict=True)
        return any(budgets.rates_differ(self.measure, *pair) for pair in pairs)

    def _scores(self, task: str | None, runs: list[RunLog]) -> Scores:
        scores = {run: self.measure.of_run(run) for run in runs}
        return {
            run: self.scale(str(task), score) if self.scale else score
            for run, score in scores.items()
            if score is not None
        }

    def _count(self, runs: list[RunLog]) -> int:
        return len(runs if self.measure.is_speed else set(map(trial, runs)))

    def _is_censored(self, side: _Side) -> bool:
        """No interval holds the mean of all runs while the slowest, or the best, may be missing."""
        if self.measure.reduce == "reach":
            return len(side.scored) < len(side.runs)
        return budgets.has_short_runs(self.measure, side.runs)


def task_block(
    measure: Measure, groups: list[Group], baseline: Group, task: str | None, *, iqm: bool
) -> ResultBlock:
    """One row for each group that logs the value on this task."""
    groups = [group for group in groups if _logs(measure, group.by_task.get(task, []))]
    # Only groups that never meet the baseline get one of their own, or two rows of a table would
    # be judged against different groups without showing it.
    if groups and not any(group.by_task.keys() & baseline.by_task.keys() for group in groups):
        baseline = groups[0]
    return _block(_Pooling(measure, [task], None, iqm), groups, baseline)


def overall_block(
    measure: Measure, groups: list[Group], baseline: Group, scale: Scale, *, iqm: bool
) -> ResultBlock:
    """One row for each group, over the scaled scores of the tasks that all groups have run."""
    groups = [group for group in groups if _logs(measure, group.runs)]
    tasks = [task for task in scale.bounds if all(task in group.by_task for group in groups)]
    if not tasks:
        raise UserError(
            "--scale: no task was run by all groups; --select fewer groups, "
            "or say with --by which settings make a group"
        )
    if scale.reverses and measure.higher_is_better is not None:
        measure = replace(measure, higher_is_better=not measure.higher_is_better)
    return _block(_Pooling(measure, tasks, scale, iqm), groups, baseline)


def _logs(measure: Measure, runs: list[RunLog]) -> bool:
    """Whether a group gets a row: it logs the value, or all its runs failed before logging."""
    is_empty = bool(runs) and not any(run.rows for run in runs)
    return is_empty or any({measure.source, measure.unit} <= run.names for run in runs)


def _block(pooling: _Pooling, groups: list[Group], baseline: Group) -> ResultBlock:
    measure = pooling.measure
    equalized = [
        budgets.equalize(measure, [g.by_task[task] for g in groups]) for task in pooling.tasks
    ]
    thinned = [budgets.at_shared_steps(measure, cells) for cells, _ in equalized]
    sides = [pooling.side(g, [cells[at] for cells in thinned]) for at, g in enumerate(groups)]
    cuts = list(dict.fromkeys(budget for _, budget in equalized))
    if any(cuts):
        measure = measure.at(cuts[0] if cuts[0] and len(cuts) == 1 else "one budget a task")
    if thinned != [cells for cells, _ in equalized]:
        measure = replace(measure, how=f"{measure.how}, at the steps that all logged")
    task = None if pooling.scale else pooling.tasks[0]
    block = ResultBlock(
        measure,
        task,
        tuple(map(str, pooling.tasks)) if pooling.scale else (),
        [pooling.result(side, task) for side in sides],
        {side.group.label: list(map(pooling.sample, side.scores)) for side in sides},
        folds=any(side.folds for side in sides),
    )
    if baseline not in groups:
        return block
    return _judged(block, pooling, sides, sides[groups.index(baseline)])


def _judged(block: ResultBlock, pooling: _Pooling, sides: list[_Side], base: _Side) -> ResultBlock:
    """Adds the ratios, differences and verdicts."""
    measure = block.measure
    rows = {result.group: result for result in block.results}
    base_row = rows[base.group.label]
    alone = dict(rows)  # Values from other budgets get neither a ratio nor a difference.
    differences, withheld, unequal = {}, {}, []
    for side in sides:
        label = side.group.label
        rows[label] = replace(rows[label], ratio=_ratio(rows[label], base_row, side, base))
        if side is base:
            continue
        contrast = pooling.contrast(side, base)
        if contrast:
            rows[label] = _with_difference(rows[label], *contrast, measure.higher_is_better)
        if not pooling.have_equal_steps(side, base):
            unequal.append(label)
        why = _objection(measure, (side.group, base.group), side.scored, base.scored)
        why = why or pooling.budget_objection(side, base)
        if why:
            withheld[label] = why
            continue
        rows[label] = replace(rows[label], verdict="undecided")
        advice = pooling.budget_advice(side, base)
        if advice or not contrast:
            withheld[label] = advice or "too many runs were left out to tell"
        if contrast:
            found = contrast[0]
            p_value = pooling.p_at_equal_budgets(found, side, base) if advice else 0
            differences[label] = found._replace(p_at_equal_budgets=p_value)

    level, verdicts = _verdicts(measure, differences, [run for s in sides for run in s.runs])
    for label, verdict in verdicts.items():
        if _has_survivor_bias(verdict, rows[label], base_row):
            withheld[label] = "the side that leads had more runs left out"
        elif verdict != "undecided":
            rows[label] = replace(rows[label], verdict=verdict)
            withheld.pop(label, None)
    rows |= {label: alone[label] for label in unequal if label in withheld}
    return replace(
        block,
        results=list(rows.values()),
        baseline=base.group.label,
        differences=differences,
        withheld=withheld,
        level=level,
    )


def _verdicts(
    measure: Measure, differences: Mapping[str, Difference], runs: list[RunLog]
) -> tuple[float | None, dict[str, Verdict]]:
    """The level of a sweep that decided by itself, if any, and each group's verdict."""
    tests = {run.sequential for run in runs}
    level = min((test.level for test in tests if test), default=None)
    # Such a sweep has already corrected its level for the number of groups.
    families = [[each] for each in differences] if level and len(tests) == 1 else [[*differences]]
    verdicts: dict[str, Verdict] = {}
    for labels in families:
        decided = decide(
            [differences[label] for label in labels],
            higher_is_better=bool(measure.higher_is_better),
            level=level or TEST_LEVEL,
            two_peaks=not measure.is_speed,
        )
        verdicts |= zip(labels, decided, strict=True)
    return level, verdicts


def _with_difference(
    result: Result, found: Difference, higher: float, higher_is_better: bool | None
) -> Result:
    return replace(
        result,
        difference=found.value,
        difference_low=found.low,
        difference_high=found.high,
        p_value=found.p_value,
        probability_better={True: higher, False: 1 - higher, None: None}[higher_is_better],
    )


def _ratio(result: Result, base: Result, *sides: _Side) -> float | None:
    """Only an amount that cannot fall below zero can be twice another."""
    is_signed = any(score < 0 for side in sides for each in side.scores for score in each.values())
    return None if is_signed or result.mean is None or not base.mean else result.mean / base.mean


def _has_survivor_bias(verdict: Verdict, result: Result, base: Result) -> bool:
    """Whether the winner lost a larger share of its runs, and so may only show its lucky ones."""
    if verdict == "undecided":
        return False
    winner, loser = (result, base) if verdict == "better" else (base, result)
    return winner.left_out * loser.runs > loser.left_out * winner.runs


def _objection(
    measure: Measure, groups: tuple[Group, Group], ours: list[RunLog], theirs: list[RunLog]
) -> str | None:
    """The reason for giving no verdict and the way out, as a clause. None if there is no reason.

    Args:
        measure: What is compared.
        groups: A group and its baseline.
        ours: The group's runs that have a value.
        theirs: The baseline's.
    """
    name, runs = measure.source, [*ours, *theirs]
    if measure.higher_is_better is None:
        return f"no run says which way it is better; add --lower {name} or --higher {name}"
    if any(map(measure.is_shared, runs)):
        return "other jobs shared the machine; time the runs one after the other"
    a, b = (group.unnamed_tasks for group in groups)
    if a and b and a != b and not measure.is_speed:
        key = next(iter(a))[0]
        return f"they ran other tasks; add --per {key}, or --by {key} to compare the tasks"
    if any(map(measure.is_optimistic, runs)):
        checkpoint = " --checkpoint best" * (measure.reduce == "best")
        return f"its episodes chose the model; `holdover eval SWEEP{checkpoint}` plays others"
    if ours and theirs and _methods(ours, measure) != _methods(theirs, measure):
        return "it was not measured in the same way for both"
    if measure.unit == "epoch_time" and _epochs_differ(ours, theirs):
        return "their epochs have other numbers of env_steps; compare total_time --at one budget"
    return None


def _methods(runs: list[RunLog], measure: Measure) -> set[object]:
    """A stored evaluation's caveat has its overrides, and another tool's marks a stand-in."""
    name = measure.source
    if is_time(name) and name != "epoch_time":
        return set()
    return {run.caveats[name] if name in run.evaluated else name in run.caveats for run in runs}


def _epochs_differ(*sides: list[RunLog]) -> bool:
    lengths = [
        [steps_per_epoch(run, "env_steps") or 0 for run in runs if run.counts_epochs]
        for runs in sides
    ]
    if not all(each and all(each) for each in lengths):
        return False
    shorter, longer = sorted(sum(each) / len(each) for each in lengths)
    return shorter < ALIKE * longer
