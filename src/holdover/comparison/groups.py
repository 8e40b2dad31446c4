"""Sorts runs into groups of repeats, which may each span several tasks."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from holdover.comparison.labels import (
    choices,
    differing_code,
    differing_machines,
    differing_settings,
    drop_task_settings,
    label,
    with_own_agents,
)
from holdover.comparison.repeats import without_copies
from holdover.comparison.run_log import (
    RunLog,
    Settings,
    group_by,
    relative_paths,
    setting_key,
    step_axis,
)
from holdover.errors import UserError, printable, suggest
from holdover.formats.tables import name_key

_NEARLY_ALL = 0.9  # A run below this share of its peers' progress was cut short.
_TASK_KEYS = ("env.id", "env", "environment", "env_name", "game", "dataset")


@dataclass(frozen=True, eq=False)
class Group:
    """Repeats of one experiment, by their task. Without --per, the only task is None."""

    label: str
    by_task: dict[str | None, list[RunLog]]
    names_budget: bool = False  # whether its label shows `epochs`
    unnamed_tasks: frozenset[tuple[str, str]] = frozenset()  # such as (env.id, Ant), without --per

    @property
    def runs(self) -> list[RunLog]:
        return [run for runs in self.by_task.values() for run in runs]


def group_runs(
    runs: list[RunLog],
    by: Sequence[str] = (),
    per: Sequence[str] = (),
    *,
    with_copies: bool = False,
) -> tuple[list[Group], list[str]]:
    """The groups, and notes on what their labels do not show.

    Args:
        runs: All runs.
        by: If given, the only keys that tell groups apart, beside the machine and the code.
        per: The keys whose values are the tasks. A group spans all tasks.
        with_copies: Whether a run that is there twice stays so.
    """
    chosen = choices(runs)
    keyed = _only(chosen, by) if by else chosen
    machine = {run: dict(run.machine) for run in runs}
    code = differing_code(runs, lambda run: _frozen(chosen[run], machine[run]))
    task: dict[RunLog, str | None] = dict.fromkeys(runs)
    notes = []
    if per:
        for key in per:
            _require("--per", key, runs)
        tasks = {run: printable(" ".join(run.setting(k) or "unset" for k in per)) for run in runs}
        notes += _span_tasks([chosen, machine, *[keyed] * bool(by)], tasks)
        task |= tasks
    task_key = None if per else _unnamed_task_key(runs, by)
    members = group_by(runs, lambda r: (_frozen(keyed[r], machine[r], code[r]), r.fresh_seeds))
    settings = [_with_names(keyed[same[0]], same[0], per) for same in members]
    shown = settings if by else with_own_agents(differing_settings(settings), settings)
    machines, unshown = differing_machines([machine[same[0]] for same in members])
    members = members if with_copies else list(map(without_copies, members))
    cells = [group_by(same, task.__getitem__) for same in members]
    groups = [
        Group(
            label(differing | code[same[0]] | where, same[0]),
            {task[cell[0]]: _mark_short_runs(cell) for cell in own_cells},
            names_budget="epochs" in differing,
            unnamed_tasks=_values(task_key, same) if task_key else frozenset(),
        )
        for same, own_cells, differing, where in zip(members, cells, shown, machines, strict=True)
    ]
    if unshown:
        notes.append(f"The groups also differ in the versions of {', '.join(unshown)}.")
    return groups, notes + _pooling_notes([cell for same in cells for cell in same], chosen)


def _with_names(settings: Settings, run: RunLog, per: Sequence[str]) -> Settings:
    """The user's name for a part stands for all of it, as an option's does for its defaults."""
    named = dict(settings)
    for key, name in run.choices.items():
        if key not in per and any(f"{each}.".startswith(f"{key}.") for each in settings):
            named[key] = name
            if settings.get(key, name) != name:
                named[f"{key}.given"] = settings[key]
    return named


def tasks_of(groups: list[Group]) -> list[str | None]:
    return list(dict.fromkeys(task for group in groups for task in group.by_task))


def _frozen(*settings: Settings) -> Hashable:
    return tuple(frozenset(each.items()) for each in settings)


def _values(key: str, runs: list[RunLog]) -> frozenset[tuple[str, str]]:
    return frozenset((key, value) for value in filter(None, (run.setting(key) for run in runs)))


def _unnamed_task_key(runs: list[RunLog], by: Sequence[str]) -> str | None:
    """The key by which the runs differ in their task, unless --by asks to compare the tasks."""
    key = next((key for key in _TASK_KEYS if len(_values(key, runs)) > 1), None)
    return None if key is None or name_key(key) in map(name_key, map(setting_key, by)) else key


def _require(option: str, key: str, runs: list[RunLog]) -> None:
    if all(run.setting(key) is None for run in runs):
        valid = {name for run in runs for name in run.settings | run.machine | run.code}
        inside = [name for name in valid if name == f"{key}.id"]
        raise UserError(f"{option} {key}: no run has this key; {suggest(key, inside or valid)}")


def _span_tasks(tables: list[dict[RunLog, Settings]], task: dict[RunLog, str]) -> list[str]:
    """Takes the task, and all that follows from it, out of the settings that make a group."""
    following: dict[str, None] = {}
    for table in tables:
        for run, settings in table.items():
            if "name" in settings:  # Other tools' runs are often named after their task.
                rest = settings["name"].replace(task[run], "").strip("/_-. ")
                settings["name"] = rest or "runs"
        following |= dict.fromkeys(drop_task_settings(table, task.__getitem__))
    others = [key for key in following if any(r.setting(key) != task[r] for r in task)]
    return [f"The tasks also differ in {', '.join(others)}."] if others else []


def _only(chosen: dict[RunLog, Settings], by: Sequence[str]) -> dict[RunLog, Settings]:
    """The keys of --by alone. Another tool's run also keeps its name."""
    place = relative_paths(list(chosen))
    keys = [setting_key(key) for key in by]
    for key in keys:
        if key != "run":
            _require("--by", key, list(chosen))

    def pick(run: RunLog) -> Settings:
        found = {key: place[run] if key == "run" else run.setting(key) for key in keys}
        values = {key: value for key, value in found.items() if value is not None}
        if run.foreign and "name" in run.settings and "run" not in values:
            return {"name": run.settings["name"]} | values
        return values or dict.fromkeys(keys, "unset")

    return {run: pick(run) for run in chosen}


def _mark_short_runs(runs: list[RunLog]) -> list[RunLog]:
    """Other tools record no status, but a run that ends well before its peers is unfinished."""
    if not runs[0].foreign:
        return runs
    axis = step_axis(runs)
    ends = [max(run.values(axis), default=0) for run in runs]
    enough = _NEARLY_ALL * max(ends)
    return [
        replace(run, finished=False) if end < enough else run
        for run, end in zip(runs, ends, strict=True)
    ]


def _pooling_notes(pools: list[list[RunLog]], chosen: dict[RunLog, Settings]) -> list[str]:
    pooled: dict[str, None] = {}
    for same in pools:
        variants = group_by(same, lambda run: frozenset(chosen[run].items()))
        for differing in differing_settings([chosen[variant[0]] for variant in variants]):
            pooled |= dict.fromkeys(key for key in differing if key != "name")
    notes = [f"--by pools runs that differ in {', '.join(pooled)}."] if pooled else []
    if any(len(same) > 1 and same[0].named_by_path for same in pools):
        notes.append("Paths that differ only in a final number count as seeds; see --by run.")
    return notes
