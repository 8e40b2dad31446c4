"""The sentences under the tables: what was found, and what a reader should know about it."""

import math
from collections.abc import Sequence

from holdover.comparison.budgets import steps_per_epoch
from holdover.comparison.groups import Group
from holdover.comparison.results import Result, ResultBlock
from holdover.comparison.run_log import RunLog, step_axis
from holdover.comparison.verdicts import LEVEL, MOST_RUNS, fewest_runs, runs_needed

UNFINISHED, SHARED = "*", "~"
_LISTED = 4  # A sentence names this many groups, and counts the rest.
_ALIKE = 0.9  # Lengths within this ratio of each other get no note.


def finding(block: ResultBlock) -> str | None:
    """One sentence on a block's verdicts or, if there are none, on what would bring one."""
    others = [result for result in block.results if result.verdict]
    if not others:
        return None
    where = " over all tasks" if block.tasks else f" in {block.task}" if block.task else ""
    clauses, than = [], f" than {block.baseline}"
    for verdict in ("better", "worse"):
        if labels := [result.group for result in others if result.verdict == verdict]:
            clauses.append(f"{_subject(labels)} {verdict}{than}")
            than = ""
    if not clauses:
        clauses = [f"no group is clearly better or worse{than}", _remedy(block, others)]
    elif labels := [result.group for result in others if result.verdict == "undecided"]:
        clauses.append(f"{_subject(labels)} undecided")
    return f"On {block.measure.name}{where}, {'; '.join(clauses)}."


def method_notes(blocks: list[ResultBlock], groups: list[Group], baseline: Group) -> list[str]:
    """How the numbers came about, where that is not the plain way."""
    results = [result for block in blocks for result in block.results]
    notes = [f"Ratios and differences are to {baseline.label}."] if len(groups) > 1 else []
    if lacking := [b.task for b in blocks if b.task and b.results and not b.baseline]:
        notes.append(
            f"It has no value in {_some(list(dict.fromkeys(lacking)))}, so nothing is judged there."
        )
    if any(r.ratio and r.ratio != 1 and (r.mean or 0) < 0 for r in results):
        notes.append("Between negative means too, a ratio over 1 marks the higher one.")
    if any(block.folds for block in blocks):
        notes.append("Folds share data, so their intervals have Nadeau and Bengio's correction.")
    if any(block.paired for block in blocks):
        notes.append("Differences are paired, over the folds that both groups have.")
    if level := min((block.level for block in blocks if block.level), default=None):
        notes.append(
            f"The sweep looked at its scores several times, so a verdict needs p <= {level:.2g}."
        )
    if any(_is_clear_alone(r) and r.group not in b.withheld for b in blocks for r in b.results):
        notes.append(
            "A verdict allows for the number of groups and for a few lucky seeds, "
            "so it asks for more than an interval that excludes zero."
        )
    if withheld := list(dict.fromkeys(label for block in blocks for label in block.withheld)):
        notes.append(
            f"{_subject(withheld)} undecided where the side that leads had more runs left out."
        )
    if any(b.measure.reduce == "reach" for b in blocks) and any(
        "compile_time" in run.names for group in groups for run in group.runs
    ):
        notes.append("Time to a threshold is training and evaluation, without compilation.")
    return notes + _overall_notes(blocks, groups) + _marks(blocks, groups)


def caveats(blocks: list[ResultBlock], groups: list[Group]) -> list[str]:
    """What the readers had to say about each group's runs and the values shown."""
    affected: dict[str, dict[str, None]] = {}
    for group in groups:
        remarks = [remark for run in group.runs for remark in run.remarks]
        for block in (block for block in blocks if not block.tasks):
            name, runs = block.measure.source, group.by_task.get(block.task, [])
            if runs and all(result.group != group.label for result in block.results):
                remarks.append(f"{block.measure.name} is not logged")
            remarks += [f"{name} {run.caveats[name]}" for run in runs if name in run.caveats]
        for remark in remarks:
            affected.setdefault(remark, {})[group.label] = None
    return [
        f"In {_some(list(labels))}, {remark}." if len(labels) < len(groups) else _sentence(remark)
        for remark, labels in affected.items()
    ]


def length_notes(
    blocks: list[ResultBlock], groups: list[Group], *, at_one_budget: bool
) -> list[str]:
    """Warns where groups are compared after, or over, different numbers of steps."""
    notes = []
    for block in (block for block in blocks if not block.tasks):
        measure = block.measure
        cells = [group.by_task.get(block.task, []) for group in groups]
        cells = [runs for cell in cells if (runs := [r for r in cell if measure.source in r.names])]
        axis = step_axis([run for runs in cells for run in runs])
        if measure.unit == "epoch_time" and axis == "env_steps":
            lengths = [steps_per_epoch(runs[0], axis) for runs in cells if runs[0].counts_epochs]
            if span := _unequal(lengths):
                notes += [
                    f"Epochs have {span} {axis}, so epoch_time is not the time of equal work."
                ]
        elif measure.reduce == "last" and not at_one_budget and _any_foreign(cells):
            ends = [max(max(run.values(axis), default=0) for run in runs) for runs in cells]
            if span := _unequal(ends):
                notes += [f"The groups end after {span} {axis}; --at compares them at one budget."]
    return list(dict.fromkeys(notes))[:_LISTED]


def _remedy(block: ResultBlock, others: list[Result]) -> str:
    if block.withheld or not block.differences:
        return "too many runs were left out to tell"
    level, tasks = block.level or LEVEL / len(block.differences), len(block.tasks) or 1
    if all(found.error is None for found in block.differences.values()):
        return f"a verdict needs at least {fewest_runs(level, block.two_peaks)} seeds a group"
    more = {
        label: math.ceil((needed - min(found.runs)) / tasks)
        for label, found in block.differences.items()
        if (needed := runs_needed(found, level, two_peaks=block.two_peaks))
    }
    if not more:
        return f"the differences are too small to decide even with {MOST_RUNS:,} runs a group"
    label = min(more, key=more.__getitem__)
    count = math.ceil(more[label] / (block.differences[label].folds or 1))
    count = int(float(f"{count:.2g}"))
    each = "fold" if block.folds else "group and task" if block.tasks else "group"
    which = label if len(others) > 1 else "it"
    return f"about {count} more seed{'s' * (count > 1)} a {each} would decide {which}"


def _overall_notes(blocks: list[ResultBlock], groups: list[Group]) -> list[str]:
    notes = []
    for block in (block for block in blocks if block.tasks):
        listed = {result.group for result in block.results}
        groups = [group for group in groups if group.label in listed]
        tasks = dict.fromkeys(str(task) for group in groups for task in group.by_task)
        if missing := [task for task in tasks if task not in block.tasks]:
            notes.append(f"Not all groups ran {_some(missing)}, so all tasks means the others.")
        is_uneven = any(len({len(g.by_task[t]) for t in block.tasks}) > 1 for g in groups)
        if is_uneven and block.results[0].statistic == "iqm":
            notes.append("The IQM over all tasks gives more weight to tasks with more runs.")
    return notes


def _marks(blocks: list[ResultBlock], groups: list[Group]) -> list[str]:
    results = [result for block in blocks for result in block.results]
    marked = {result.group for result in results if result.unfinished}
    counts = [
        f"{sum(not run.finished for run in group.runs)} of {len(group.runs)} in {group.label}"
        for group in groups
        if group.label in marked
    ]
    notes = [f"{UNFINISHED} Unfinished runs, as far as they got: {_some(counts)}."] * bool(counts)
    if shared := list(dict.fromkeys(result.group for result in results if result.shared)):
        notes.append(f"{SHARED} Timed while other jobs shared the machine: {_some(shared)}.")
    return notes


def _is_clear_alone(result: Result) -> bool:
    return result.verdict == "undecided" and result.p_value is not None and result.p_value < LEVEL


def _any_foreign(cells: list[list[RunLog]]) -> bool:
    """Only other tools' runs need a note on length, since our own labels already show it."""
    return any(runs[0].foreign for runs in cells)


def _unequal(lengths: Sequence[float | None]) -> str | None:
    known = [length for length in lengths if length]
    is_unequal = known and min(known) < _ALIKE * max(known)
    return f"{min(known):,.0f} to {max(known):,.0f}" if is_unequal else None


def _sentence(clause: str) -> str:
    """A clause that starts with a value's name keeps that name's case."""
    starts_with_word = clause.startswith(("the ", "runs ", "some "))
    return f"{clause[0].upper() if starts_with_word else clause[0]}{clause[1:]}."


def _subject(labels: list[str]) -> str:
    if len(labels) > _LISTED:
        return f"{', '.join(labels[:_LISTED])} and {len(labels) - _LISTED} more are"
    *first, last = labels
    return f"{', '.join(first)} and {last} are" if first else f"{last} is"


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return "; ".join(items[:_LISTED]) + more
