"""The runs and groups that --select, --exclude, --baseline and --rename name."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from holdover.comparison.groups import Group, group_runs
from holdover.comparison.measures import held_out
from holdover.comparison.run_log import RunLog, places
from holdover.errors import UserError, printable
from holdover.runs.metrics import main_metric


def filter_runs(runs: list[RunLog], select: Sequence[str], exclude: Sequence[str]) -> list[RunLog]:
    """Keeps the runs that match any of `select` and none of `exclude`."""
    if not select and not exclude:
        return runs
    groups, _ = group_runs(runs, with_copies=True)
    label = {run.path: group.label for group in groups for run in group.runs}
    place = places(runs)

    def matching(option: str, text: str) -> set[RunLog]:
        found = {run for run in runs if _matches(text, run, f"{label[run.path]} {place[run]}")}
        if not found:
            raise UserError(f"{option} {text} matches no run; the groups are {_listed(groups)}")
        return found

    kept = set().union(*(matching("--select", text) for text in select)) or set(runs)
    kept = kept.difference(*(matching("--exclude", text) for text in exclude))
    if not kept:
        raise UserError("--exclude leaves no run; exclude less")
    return [run for run in runs if run in kept]


def find_baseline(groups: list[Group], text: str | None, new_names: Mapping[str, str]) -> Group:
    """The one group that `text` names: by its whole label, a whole value in it, or any part.

    By default it is the first with a finished run, or else with a log.
    """
    if text is None:
        return max(groups, key=lambda g: max((run.finished, bool(run.rows)) for run in g.runs))
    matches = (
        [group for group in groups if text in (group.label, new_names.get(group.label))]
        or [group for group in groups if text in re.split("[ =]", group.label)]
        or [g for g in groups if all(_matches(text, run, g.label) for run in g.runs)]
    )
    if len(matches) != 1:
        fault = "several groups" if matches else "no group"
        raise UserError(
            f"--baseline {text} matches {fault}; choose from {_listed(matches or groups)}"
        )
    return matches[0]


def renaming(rules: Sequence[Sequence[tuple[str, str]]], names: Collection[str]) -> dict[str, str]:
    """The new name of each label, task and value, after the rules of --rename.

    OLD is a whole name, one key=value of a label, or that value alone. Since OLD and NEW may both
    hold an equals sign, a rule comes as all of its readings, and the first that fits is taken.
    """
    replacements = {}
    for readings in rules:
        fitting = (rule for rule in readings if any(map(_words(rule[0]).search, names)))
        if not (rule := next(fitting, None)):
            listed = ", ".join(f"'{name}'" for name in names)
            raise UserError(f"--rename {'='.join(readings[0])} matches nothing among {listed}")
        replacements[rule[0]] = printable(rule[1])
    if not replacements:
        return {name: name for name in names}
    # All rules apply in one pass, so that none of them renames the result of another.
    olds = sorted(replacements, key=len, reverse=True)
    pattern = re.compile("|".join(f"({_words(old).pattern})" for old in olds))
    news = [replacements[old] for old in olds]
    return {name: pattern.sub(lambda hit: news[(hit.lastindex or 1) - 1], name) for name in names}


def leader(groups: list[Group], task: str | None) -> Group | None:
    """The group against which `until_decided` has tested the others, by that sweeper's rule."""
    means = {}
    for group in groups:
        scores = [_signed_score(run) for run in group.by_task.get(task, []) if run.sequential]
        finite = list(filter(math.isfinite, scores))
        if 2 * len(finite) > len(scores):
            means[group] = fmean(finite)
    return max(means, key=means.__getitem__, default=None)


def _signed_score(run: RunLog) -> float:
    name = main_metric([name for name in run.main_metrics if name not in run.evaluated], run.rows)
    if name is None or run.failed:
        return math.nan
    return run.values(held_out(run, name))[-1] * (1 if run.directions.get(name, True) else -1)


def _words(old: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\S)(?:[^\s=]+=)?{re.escape(old)}(?!\S)")


def _matches(text: str, run: RunLog, description: str) -> bool:
    """Every word must match. A key=value matches exactly, so that sac is not sac_auto."""

    def fits(word: str) -> bool:
        key, equals, value = word.partition("=")
        if equals and (setting := run.setting(key)) is not None:
            return value in (setting, setting.partition(" ")[0])
        return word.casefold() in description.casefold()

    return all(map(fits, text.split()))


def _listed(groups: list[Group]) -> str:
    return ", ".join(f"'{group.label}'" for group in groups)
