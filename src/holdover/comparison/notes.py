"""The sentences under the tables: what was found, and what a reader should know about it."""

import math

from holdover.comparison.groups import Group
from holdover.comparison.repeats import repeat
from holdover.comparison.results import Result, ResultBlock
from holdover.comparison.run_log import group_by
from holdover.comparison.statistics import (
    FEWEST_A_TASK_FOR_IQM,
    FEWEST_FOR_IQM,
    LEVEL,
    MOST_RUNS,
    TEST_LEVEL,
    fewest_runs,
    runs_needed,
)

UNFINISHED, SHARED = "*", "~"
_LISTED = 4  # A sentence names this many groups, and counts the rest.


def finding(block: ResultBlock) -> str | None:
    """One sentence on a block's verdicts or, if there are none, on what would bring one."""
    others = [r for r in block.results if r.verdict and r.group not in block.withheld]
    clauses, than = [], f" than {block.baseline}"
    for verdict in ("better", "worse"):
        labels = [result.group for result in others if result.verdict == verdict]
        if labels:
            clauses.append(f"{_subject(labels, 'is', 'are')} {verdict}{than}")
            than = ""
    undecided = [result.group for result in others if result.verdict == "undecided"]
    if undecided and clauses:
        clauses.append(f"{_subject(undecided, 'is', 'are')} undecided")
    elif undecided:
        clauses = [f"no group is clearly better or worse{than}", _remedy(block, undecided)]
    where = " over all tasks" if block.tasks else f" in {block.task}" if block.task else ""
    sentences = [f"On {block.measure.name}{where}, {'; '.join(clauses)}."] * bool(clauses)
    for labels in group_by(block.withheld, block.withheld.__getitem__)[:_LISTED]:
        start = "" if sentences else f"On {block.measure.name}{where}, "
        why = block.withheld[labels[0]]
        sentences.append(f"{start}{_subject(labels, 'gets', 'get')} no verdict: {why}.")
    return " ".join(sentences) or None


def method_notes(blocks: list[ResultBlock], groups: list[Group]) -> list[str]:
    """How the numbers came about, where that is not the plain way."""
    notes = _baseline_notes(blocks) if len(groups) > 1 else []
    cells = [runs for group in groups for runs in group.by_task.values()]
    if any(len(set(map(repeat, runs))) < len(runs) for runs in cells):
        notes.append("Runs of a group that share a seed are averaged into one score.")
    if any(found.pairs for block in blocks for found in block.differences.values()):
        notes.append("Differences are paired, over the seeds or folds that both groups have.")
    if any(block.folds for block in blocks):
        notes.append("Folds share data, so their intervals have Nadeau and Bengio's correction.")
    level = min((block.level for block in blocks if block.level), default=None)
    if level:
        notes.append(
            f"The sweep looked at its scores several times, so a verdict needs p <= {level:.2g}."
        )
    if any(_is_clear_alone(r) and r.group not in b.withheld for b in blocks for r in b.results):
        notes.append(
            "A verdict allows for the number of groups and for a few lucky seeds, "
            "so it asks for more than an interval that excludes zero."
        )
    if any(b.measure.reduce == "reach" for b in blocks) and any(
        "compile_time" in run.names for runs in cells for run in runs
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


def _baseline_notes(blocks: list[ResultBlock]) -> list[str]:
    judged = [block for block in blocks if block.baseline]
    kinds = group_by(judged, lambda block: block.baseline)
    bases = []
    for same in kinds:
        tasks = list(dict.fromkeys(block.task or "all tasks" for block in same))
        bases.append(f"{same[0].baseline}" + f" in {', '.join(tasks)}" * (len(kinds) > 1))
    notes = [f"Ratios and differences are to {_some(bases)}."] * bool(bases)
    lacking = dict.fromkeys(b.task for b in blocks if b.task and b.results and not b.baseline)
    if lacking:
        notes.append(
            f"The baseline has no value in {_some([*lacking])}, so nothing is judged there."
        )
    return notes


def _remedy(block: ResultBlock, undecided: list[str]) -> str:
    level, tasks = block.level or TEST_LEVEL / len(block.differences), len(block.tasks) or 1
    two_peaks, each = not block.measure.is_speed, "group and task" if block.tasks else "group"
    if all(block.differences[label].error is None for label in undecided):
        runs, least = fewest_runs(level, two_peaks), 2
        if block.results[0].statistic == "iqm":
            runs, least = max(runs, FEWEST_FOR_IQM), FEWEST_A_TASK_FOR_IQM
        return f"a verdict needs at least {max(math.ceil(runs / tasks), least)} seeds a {each}"
    fewest = fewest_runs(level, two_peaks)
    differences = [block.differences[label] for label in undecided]
    clear = [each for each in differences if each.p_value is not None and each.p_value <= level]
    if tasks == 1 and any(max(each.runs) < fewest for each in clear):
        return f"however large the gap, a verdict here needs at least {fewest} seeds a group"
    more = {}
    for label in undecided:
        found = block.differences[label]
        if needed := runs_needed(found, level, two_peaks=two_peaks):
            more[label] = math.ceil((needed - min(found.runs)) / tasks)
    if not more:
        return f"the differences are too small to decide even with {MOST_RUNS:,} runs a group"
    label = min(more, key=more.__getitem__)
    count = math.ceil(more[label] / (block.differences[label].folds or 1))
    count = int(float(f"{count:.2g}"))
    each = "fold" if block.folds else each
    which = label if len(block.results) > 2 else "it"
    return f"about {count} more seed{'s' * (count > 1)} a {each} would probably decide {which}"


def _overall_notes(blocks: list[ResultBlock], groups: list[Group]) -> list[str]:
    notes = []
    for block in (block for block in blocks if block.tasks):
        listed = {result.group for result in block.results}
        groups = [group for group in groups if group.label in listed]
        tasks = dict.fromkeys(str(task) for group in groups for task in group.by_task)
        missing = [task for task in tasks if task not in block.tasks]
        if missing:
            notes.append(f"Not all groups ran {_some(missing)}, so all tasks means the others.")
    return notes


def _marks(blocks: list[ResultBlock], groups: list[Group]) -> list[str]:
    results = [result for block in blocks for result in block.results]
    marked = {result.group for result in results if result.unfinished}
    counts = [
        f"{sum(not run.finished for run in group.runs)} of {len(group.runs)} in {group.label}"
        for group in groups
        if group.label in marked
    ]
    notes = [f"{UNFINISHED} Unfinished runs: {_some(counts)}."] * bool(counts)
    shared = list(dict.fromkeys(result.group for result in results if result.shared))
    if shared:
        notes.append(f"{SHARED} Timed while other jobs shared the machine: {_some(shared)}.")
    return notes


def _is_clear_alone(result: Result) -> bool:
    return result.verdict == "undecided" and result.p_value is not None and result.p_value < LEVEL


def _sentence(clause: str) -> str:
    """A clause that starts with a value's name keeps that name's case."""
    starts_with_word = clause.startswith(("the ", "runs ", "some "))
    return f"{clause[0].upper() if starts_with_word else clause[0]}{clause[1:]}."


def _subject(labels: list[str], singular: str, plural: str) -> str:
    if len(labels) > _LISTED:
        return f"{', '.join(labels[:_LISTED])} and {len(labels) - _LISTED} more {plural}"
    *first, last = labels
    return f"{', '.join(first)} and {last} {plural}" if first else f"{last} {singular}"


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return "; ".join(items[:_LISTED]) + more
