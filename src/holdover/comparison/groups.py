"""Sorts runs into groups of repeats, and names each group by the choices that set it apart."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from holdover.comparison.repeats import NO_EFFECT, is_repeat, split_seed, without_copies
from holdover.comparison.run_log import (
    OBJECT,
    RunLog,
    Settings,
    buckets,
    places,
    setting_key,
    step_axis,
)
from holdover.errors import UserError, printable, suggest
from holdover.formats.tables import fold

_NEARLY_ALL = 0.9  # A run below this share of its peers' progress was cut short.
_TASK_KEYS = ("env.id", "env", "environment", "env_name", "game", "dataset")

HORIZON = "schedule.horizon"

_OFF = ("null", "[]")  # A run that is older than a key behaved as if the key were off.

_PRESETS = ("name", "experiment", "task")  # Each of these brings a whole config with it.
_HARDWARE = ("device", "cpu", "threads", "commit", "source")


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
    members = buckets(runs, lambda r: (_frozen(keyed[r], machine[r], code[r]), r.fresh_seeds))
    settings = [_with_names(keyed[same[0]], same[0], per) for same in members]
    shown = settings if by else differing_settings(settings)
    machines, unshown = differing_machines([machine[same[0]] for same in members])
    members = members if with_copies else list(map(without_copies, members))
    cells = [buckets(same, task.__getitem__) for same in members]
    groups = [
        Group(
            _label(differing | code[same[0]] | where, same[0]),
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
    """A name in a sweep stands for all of its object, as an option's does for its defaults."""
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
    return None if key is None or fold(key) in map(fold, map(setting_key, by)) else key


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
    place = places(list(chosen))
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
        variants = buckets(same, lambda run: frozenset(chosen[run].items()))
        for differing in differing_settings([chosen[variant[0]] for variant in variants]):
            pooled |= dict.fromkeys(key for key in differing if key != "name")
    notes = [f"--by pools runs that differ in {', '.join(pooled)}."] if pooled else []
    if any(len(same) > 1 and same[0].named_by_path for same in pools):
        notes.append("Paths that differ only in a final number count as seeds; see --by run.")
    return notes


def choices(runs: list[RunLog]) -> dict[RunLog, Settings]:
    """Runs with equal choices on one machine are repeats of one experiment."""
    keys = {key for run in runs for key in run.settings}
    repeats = set(filter(is_repeat, keys))
    idle = repeats | set(filter(NO_EFFECT.match, keys))
    chosen = {}
    for run in runs:
        ignored = repeats if run.foreign else idle
        chosen[run] = {key: value for key, value in run.settings.items() if key not in ignored}
    _fill_newer_keys([chosen[run] for run in runs if not run.foreign])
    _tell_data_apart(chosen)
    _ignore_fold_sizes(chosen)
    for settings in chosen.values():
        # Only a changing rate and the priorities' beta follow the horizon.
        if settings.get("schedule") == "fixed" and settings.get("replay.prioritized") != "true":
            settings.pop(HORIZON, None)
    return chosen


def drop_task_settings(chosen: dict[RunLog, Settings], task: Callable[[RunLog], str]) -> list[str]:
    """Removes the keys that differ between tasks and never within one, and returns them."""
    tasks = buckets(chosen, task)
    keys = dict.fromkeys(key for settings in chosen.values() for key in settings)
    others = {run: (task(run), _part(chosen[run], _is_typed)) for run in chosen}
    following = []
    for key in keys if len(tasks) > 1 else ():
        value = {run: settings[key] for run, settings in chosen.items() if key in settings}
        cause = others.__getitem__ if may_be_derived(key) else task
        spread = {task(run) for run in value}
        differs = len(set(value.values())) > 1 and len(spread) > 1
        is_absent_elsewhere = len(spread) < len(tasks) and all(
            run in value for run in chosen if task(run) in spread
        )
        if (differs or is_absent_elsewhere) and _determines(value, cause, value.__getitem__):
            following.append(key)
            for run in value:
                del chosen[run][key]
                if len(value) < len(chosen) and not is_absent_elsewhere:
                    chosen[run][key] = "per task"  # Having the key at all is still a choice.
    return following


def differing_code(
    runs: list[RunLog], setup: Callable[[RunLog], Hashable]
) -> dict[RunLog, Settings]:
    """For each run, the digests of the user's files that tell it from another run.

    A file that a run lacks because its `setup` chose another part tells nothing.
    """
    versions = {item for run in runs for item in run.code.items()}
    edited = {file for file, count in Counter(file for file, _ in versions).items() if count > 1}
    differing: dict[RunLog, Settings] = {}
    for alike in buckets(runs, setup):
        files = dict.fromkeys(file for run in alike for file in run.code)
        shown = [f for f in files if f in edited or any(f not in run.code for run in alike)]
        differing |= {run: {f: run.code.get(f, "unset") for f in shown} for run in alike}
    return differing


def may_be_derived(key: str) -> bool:
    """A schedule's lengths and rates of decay default to fractions of the run's length."""
    return key.startswith("schedule.") and key != "schedule.base_lr"


def _is_typed(key: str) -> bool:
    return not may_be_derived(key)


def _fill_newer_keys(configs: list[Settings]) -> None:
    """Gives older runs the keys that newer runs have, where those are off."""
    kinds = buckets(configs, frozenset)
    if len(kinds) < 2:
        return
    neutral = {
        (key, _owner(config, key)): value
        for config in configs
        for key, value in config.items()
        if value in _OFF
    }
    for config in configs:
        for (key, owner), value in neutral.items():
            if owner and key not in config and _owner(config, key) == owner:
                config[key] = value


def _owner(config: Settings, key: str) -> tuple[str | None, ...] | None:
    """The task and the built-in part that a key belongs to, or None for a user's own argument."""
    section = key.rpartition(".")[0]
    part = config.get(section)
    if "." in section or (part and ("." in part or part.endswith(OBJECT))):
        return None
    return config.get("task"), part


def _determines(
    runs: Iterable[RunLog],
    cause: Callable[[RunLog], Hashable],
    effect: Callable[[RunLog], Hashable],
) -> bool:
    return all(len(set(map(effect, same))) == 1 for same in buckets(runs, cause))


def _part(settings: Settings, keep: Callable[[str], bool]) -> Hashable:
    return frozenset(item for item in settings.items() if keep(item[0]))


def _tell_data_apart(chosen: dict[RunLog, Settings]) -> None:
    """Makes the data's path a choice only where runs on one split saw different data."""
    with_data = [run for run in chosen if run.fingerprint and "data" in run.settings]

    def source(run: RunLog) -> Hashable:
        keys = _part(chosen[run], lambda key: key.startswith(("data", "task")))
        return keys, run.settings.get("data.fold"), split_seed(run)

    def ambiguous() -> bool:
        return not _determines(with_data, source, lambda run: run.fingerprint)

    for key in ("data.path", "data.labels", "data.masks"):
        if ambiguous():
            first_home: dict[str, str] = {}  # Copies of one data set take the first one's path.
            for copies in buckets(with_data, lambda run: run.fingerprint):
                homes = [run.settings.get(key, "null") for run in copies]
                home = next((first_home[h] for h in homes if h in first_home), homes[0])
                for run, own_home in zip(copies, homes, strict=True):
                    chosen[run][key] = first_home.setdefault(own_home, home)
    for same in buckets(with_data, source):
        if len({run.fingerprint for run in same}) > 1:  # The files changed in place.
            for run in same:
                chosen[run]["fingerprint"] = str(run.fingerprint)[:12]


def _ignore_fold_sizes(chosen: dict[RunLog, Settings]) -> None:
    """Gives all folds the first one's schedule, since only their sizes made theirs differ."""
    scheduled = [run for run in chosen if HORIZON in chosen[run]]

    def all_else(run: RunLog) -> Hashable:
        return _part(chosen[run], _is_typed)

    def data(run: RunLog) -> Hashable:
        return run.settings.get("data.fold"), run.fingerprint

    for family in buckets(scheduled, all_else):
        if len({chosen[run][HORIZON] for run in family}) == 1:
            continue
        if _determines(family, data, lambda run: chosen[run][HORIZON]):
            typed = _pick(chosen, _independent_keys(family, chosen))
            for first, *others in buckets(family, typed):
                for run in others:
                    chosen[run] = dict(chosen[first])


def _independent_keys(family: list[RunLog], chosen: dict[RunLog, Settings]) -> set[str]:
    """The schedule's keys that the horizon and the remaining keys do not explain."""
    keys = {key for run in family for key in chosen[run] if may_be_derived(key)} - {HORIZON}
    variety = {key: len({chosen[run].get(key) for run in family}) for key in sorted(keys)}
    for key in sorted(variety, key=variety.__getitem__, reverse=True):
        if _determines(family, _pick(chosen, keys - {key} | {HORIZON}), _pick(chosen, {key})):
            keys.remove(key)
    return keys


def _pick(chosen: dict[RunLog, Settings], keys: set[str]) -> Callable[[RunLog], Hashable]:
    return lambda run: _part(chosen[run], keys.__contains__)


def _label(shown: Settings, run: RunLog) -> str:
    """The words for a group's differing settings. `run` names a group that has none."""
    if not shown:
        keys = ("experiment", "task", "agent", "model", *(run.settings if run.foreign else ()))
        named = [key for key in keys if run.settings.get(key, "null") != "null" and key != "seed"]
        shown = {key: run.settings[key] for key in named[:1]} or {"name": "holdover"}
    words = [value if key == "name" else f"{key}={value}" for key, value in shown.items()]
    text = " ".join(words) + " (fresh seeds)" * run.fresh_seeds
    return printable(re.sub(r"(?<=commit=[0-9a-f]{8})[0-9a-f]+", "", text))


def differing_settings(settings: list[Settings]) -> list[Settings]:
    """For each group, the keys that vary among the groups that made the same wider choices.

    So agent.gamma is shown where it varies for one agent, and not where two agents merely have
    different defaults. An object from Python has no defaults that its name could stand for, so
    beside one, every key of its section that differs is shown.
    """
    keys = list(dict.fromkeys(key for one in settings for key in one))
    spellings = {key: {one.get(key) for one in settings} for key in keys}
    objects = {key for key in keys if any(v and v.endswith(OBJECT) for v in spellings[key])}

    def order(key: str) -> tuple[int, int]:
        if key in _PRESETS:
            return 0, _PRESETS.index(key)
        if not may_be_derived(key):
            return 1, key not in objects
        # A value that someone typed is shorter than one that was computed from it.
        return 2, 0 if key == HORIZON else max(len(value or "") for value in spellings[key])

    shown: list[Settings] = [{"name": one["name"]} if "name" in one else {} for one in settings]
    varying = (key for key in keys if len(spellings[key]) > 1 and key != "name")
    for key in sorted(varying, key=order):
        parts = key.split(".")
        presets = _PRESETS[: _PRESETS.index(key)] if key in _PRESETS else _PRESETS
        wider = [*presets, *(".".join(parts[:end]) for end in range(1, len(parts)))]
        contexts = [
            (*map(one.get, wider), *(differing.items() if may_be_derived(key) else ()))
            for one, differing in zip(settings, shown, strict=True)
        ]
        peers = buckets(range(len(settings)), contexts.__getitem__)
        if objects.intersection(wider):
            holders = [index for index, one in enumerate(settings) if key in one]
            peers += buckets(holders, lambda index: tuple(map(settings[index].get, _PRESETS)))
        for same in peers:
            if len({settings[index].get(key) for index in same}) > 1:
                for index in same:
                    shown[index][key] = settings[index].get(key, _stand_in(key, objects))
    return shown


def differing_machines(machines: list[Settings]) -> tuple[list[Settings], list[str]]:
    """What each label shows of its machine, and the differing versions that no label shows.

    A label shows all hardware that differs, and as few versions as tell the machines apart.
    """
    recorded = [machine for machine in machines if machine]
    keys = dict.fromkeys(key for machine in recorded for key in machine)

    def variety(some: list[str]) -> int:
        return len({tuple(map(machine.get, some)) for machine in recorded})

    varying = [key for key in keys if variety([key]) > 1]
    versions: list[str] = []
    for key in varying:
        if key not in _HARDWARE and variety([*versions, key]) > variety(versions):
            versions.append(key)
    shown = [key for key in varying if key in _HARDWARE or key in versions]
    differing = [{key: m.get(key, "unset") for key in shown} if m else {} for m in machines]
    return differing, [key for key in varying if key not in shown]


def _stand_in(key: str, objects: set[str]) -> str:
    """The word for a key that a group lacks. A section that was no object came from the config."""
    return "configured" if key in objects else "unset"
