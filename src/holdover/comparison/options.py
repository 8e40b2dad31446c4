"""The arguments of `holdover.compare`: their checks, and the runs, groups and scale they name."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from statistics import fmean

from holdover.comparison.groups import Group, group_runs
from holdover.comparison.measures import held_out
from holdover.comparison.run_log import RunLog, relative_paths
from holdover.errors import UserError, printable, suggest
from holdover.formats.tables import name_key, read_table
from holdover.runs.metrics import main_metric

RESTARTS = ("add", "replace")


@dataclass(frozen=True)
class Reading:
    """The options that settle how another tool's log is read, where there are two ways."""

    by: Sequence[str] = ()
    per: str | None = None
    value: Sequence[str] = ()
    step: str | None = None
    restart: str | None = None

    def __post_init__(self) -> None:
        text("--step", self.step)
        if self.restart is not None:
            one_of("--restart", self.restart, RESTARTS)


def path(option: str, given: object) -> Path:
    """A path, or the folder of a run that `holdover.train` returned."""
    found = given if isinstance(given, str | PathLike) else getattr(given, "path", None)
    if not isinstance(found, str | PathLike) or found == "":
        hint = "; unpack a list with *" if isinstance(given, list | tuple | set) else ""
        raise UserError(f"{option}: expected a path, not {given!r}{hint}")
    return Path(found).expanduser()


def text(option: str, given: object) -> str | None:
    if given is not None and not (isinstance(given, str) and given.strip()):
        raise UserError(f"{option}: expected a name, not {given!r}")
    return given


def texts(option: str, given: object) -> list[str]:
    """One text or several."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        given = [given]
    return list(filter(None, (text(option, item) for item in given)))


def one_of(option: str, given: object, valid: Iterable[str]) -> str:
    if not isinstance(given, str) or given not in valid:
        raise UserError(f"{option} {given} is unknown; choose from {', '.join(valid)}")
    return given


def flag(option: str, given: object) -> bool:
    if given not in (True, False):
        raise UserError(f"{option}: expected True or False, not {given!r}")
    return bool(given)


def thresholds(option: str, given: object, example: str) -> list[tuple[str, str]]:
    """Each NAME=VALUE as the name and the number, the latter as it was typed."""
    if isinstance(given, Mapping):
        given = [f"{name}={number}" for name, number in given.items()]
    pairs = []
    for goal in texts(option, given):
        name, _, number = (part.strip() for part in goal.rpartition("="))
        try:
            is_valid = bool(name) and math.isfinite(float(number))
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UserError(f"{option} {goal}: write NAME=VALUE, such as {example}")
        pairs.append((name, number))
    return pairs


def rename_rules(given: object) -> list[list[tuple[str, str]]]:
    """For each OLD=NEW, all the ways to cut it at an equals sign, the longest OLD first."""
    if isinstance(given, Mapping):
        olds, news = texts("--rename", given.keys()), texts("--rename", given.values())
        if len(olds) != len(news):
            raise UserError(f"--rename: expected names, not {given!r}")
        return [[pair] for pair in zip(olds, news, strict=True)]
    rules = []
    for rule in texts("--rename", given):
        cuts = [at for at in range(len(rule) - 2, 0, -1) if rule[at] == "="]
        if not cuts:
            raise UserError(f"--rename {rule}: write OLD=NEW, such as td3=TD3")
        rules.append([(rule[:at], rule[at + 1 :]) for at in cuts])
    return rules


@dataclass(frozen=True)
class Scale:
    bounds: dict[str, tuple[float, float]]  # (low, high) by task

    def __call__(self, task: str, score: float) -> float:
        low, high = self.bounds[task]
        return (score - low) / (high - low)

    @property
    def reverses(self) -> bool:
        """Whether `high` lies below `low`, as it may for an error."""
        return any(high < low for low, high in self.bounds.values())


def read_scale(path: Path, per: str, tasks: Collection[str]) -> Scale:
    """Reads a table with the columns `low`, `high`, and one that names the task.

    Args:
        path: The file.
        per: The key of --per, which may be the heading of the tasks' column.
        tasks: Those that need a row. Other rows are ignored.
    """
    table = read_table(
        path, lambda cell: name_key(cell) in ("low", "high", name_key(per)), key="--scale"
    )
    folded = [name_key(heading) for heading in table.headings]
    if folded.count("low") != 1 or folded.count("high") != 1 or len(folded) < 3:
        raise UserError(f"--scale: {path} needs the columns {per}, low and high")
    wanted = {_plain(task): task for task in tasks}
    candidates = [at for at, name in enumerate(folded) if name not in ("low", "high")]
    column = max(candidates, key=lambda at: sum(_plain(r.cell(at)) in wanted for r in table.rows))
    headings = [table.headings[folded.index(name)] for name in ("low", "high")]
    bounds: dict[str, tuple[float, float]] = {}
    for row, numbers in zip(table.rows, table.numbers(headings), strict=True):
        if task := wanted.get(_plain(row.cell(column))):
            low, high = (numbers.get(heading, math.nan) for heading in headings)
            where = f"--scale: {path}, line {row.line}: {task}"
            if not math.isfinite(high - low) or high == low:
                raise UserError(f"{where} needs two different numbers as low and high")
            if bounds.setdefault(task, (low, high)) != (low, high):
                raise UserError(f"{where} has an earlier row with other numbers; delete one")
    missing = [task for task in tasks if task not in bounds]
    if missing:
        listed = [row.cell(column) for row in table.rows if _plain(row.cell(column)) not in wanted]
        hint = suggest(missing[0], listed) if listed else "add one"
        raise UserError(f"--scale: {path} has no row for {missing[0]}; {hint}")
    if len({high > low for low, high in bounds.values()}) > 1:
        raise UserError(f"--scale: in {path}, high lies above low for some tasks but not for all")
    return Scale(bounds)


def _plain(task: str) -> str:
    return " ".join(printable(task).casefold().split())


def filter_runs(runs: list[RunLog], select: Sequence[str], exclude: Sequence[str]) -> list[RunLog]:
    """Keeps the runs that match any of `select` and none of `exclude`."""
    if not select and not exclude:
        return runs
    groups, _ = group_runs(runs, with_copies=True)
    label = {run.path: group.label for group in groups for run in group.runs}
    place = relative_paths(runs)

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
        rule = next(fitting, None)
        if not rule:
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
        setting = run.setting(key) if equals else None
        if setting is not None:
            return value in (setting, setting.partition(" ")[0])
        return word.casefold() in description.casefold()

    return all(map(fits, text.split()))


def _listed(groups: list[Group]) -> str:
    return ", ".join(f"'{group.label}'" for group in groups)
