"""Sorts runs into groups that can be pooled, and names each by what sets it apart."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from holdover.comparison.choices import HORIZON, choices, may_be_derived, repeat
from holdover.comparison.run import Run, Settings, buckets, places, setting_key, step_axis
from holdover.errors import UserError, suggest

_PRESETS = ("name", "experiment", "task")  # each brings a whole config with it
_HARDWARE = ("device", "cpu", "threads", "commit")
_NEARLY_ALL = 0.9  # the share of its group's progress below which a run was cut short


@dataclass(frozen=True, eq=False)
class Group:
    label: str
    runs: list[Run]


def group_runs(runs: list[Run], by: Sequence[str] = ()) -> tuple[list[Group], list[str]]:
    """The groups, and notes on what their labels do not show."""
    chosen = choices(runs)
    keyed = _only(chosen, by) if by else chosen
    members = buckets(
        runs, lambda run: (frozenset(keyed[run].items()), frozenset(run.machine.items()))
    )
    settings = [keyed[same[0]] for same in members]
    shown = settings if by else _telling_settings(settings)
    machines, unshown = _telling_machines([same[0].machine for same in members])
    groups = [
        Group(_label(told | machine) or _title(same[0]), _mark_short_runs(same))
        for same, told, machine in zip(members, shown, machines, strict=True)
    ]
    notes = [f"The groups also differ in the versions of {', '.join(unshown)}."] if unshown else []
    return groups, notes + _pooling_notes(members, chosen)


def _only(chosen: dict[Run, Settings], by: Sequence[str]) -> dict[Run, Settings]:
    """The keys of --by alone. Another tool's run keeps its name, which is all that it has."""
    place = places(list(chosen))
    known = {run: run.settings | run.machine | {"run": place[run]} for run in chosen}
    keys = [setting_key(key) for key in by]
    valid = set().union(*known.values())
    for key in keys:
        if key not in valid:
            raise UserError(f"--by {key}: no run has this key; {suggest(key, valid)}")

    def pick(run: Run) -> Settings:
        values = {key: known[run][key] for key in keys if key in known[run]}
        if run.foreign:
            return values if "run" in values else {"name": run.settings["name"]} | values
        return values or dict.fromkeys(keys, "unset")

    return {run: pick(run) for run in chosen}


def _telling_settings(settings: list[Settings]) -> list[Settings]:
    """For each group, the keys that vary among the groups that made the same wider choices.

    agent.gamma is shown where it varies for one agent, not where agents merely differ in it.
    """
    keys = list(dict.fromkeys(key for one in settings for key in one))
    spelling = {key: {one.get(key) for one in settings} for key in keys}

    def order(key: str) -> tuple[int, int]:
        if key in _PRESETS:
            return 0, _PRESETS.index(key)
        if not may_be_derived(key):
            return 1, 0
        # A value that someone typed is shorter than one that was computed from it.
        return 2, 0 if key == HORIZON else max(len(value or "") for value in spelling[key])

    shown: list[Settings] = [{"name": one["name"]} if "name" in one else {} for one in settings]
    for key in sorted((key for key in keys if len(spelling[key]) > 1), key=order):
        parts = key.split(".")
        presets = _PRESETS[: _PRESETS.index(key)] if key in _PRESETS else _PRESETS
        wider = [*presets, *(".".join(parts[:end]) for end in range(1, len(parts)))]
        contexts = [
            (*map(one.get, wider), *(told.items() if may_be_derived(key) else ()))
            for one, told in zip(settings, shown, strict=True)
        ]
        for peers in buckets(range(len(settings)), contexts.__getitem__):
            if len({settings[index].get(key) for index in peers}) > 1:
                for index in peers:
                    if key != "name":
                        shown[index][key] = settings[index].get(key, "unset")
    return shown


def _telling_machines(machines: list[Settings]) -> tuple[list[Settings], list[str]]:
    """Whatever hardware differs, and as few versions as tell the rest apart."""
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
    told = [{key: m.get(key, "unset") for key in shown} if m else {} for m in machines]
    return told, [key for key in varying if key not in shown]


def _label(settings: Settings) -> str:
    words = (value if key == "name" else f"{key}={value}" for key, value in settings.items())
    return re.sub(r"(?<=commit=[0-9a-f]{8})[0-9a-f]+", "", " ".join(words))


def _title(run: Run) -> str:
    """For a group that nothing sets apart from Holdover's other runs."""
    keys = [key for key in ("experiment", "task", "agent", "model") if key in run.settings]
    named = [key for key in keys if run.settings[key] != "null"]
    return _label({key: run.settings[key] for key in named[:1]}) or "holdover"


def _mark_short_runs(runs: list[Run]) -> list[Run]:
    """Other tools record no status, but a run that ends well before its peers is unfinished."""
    if not runs[0].foreign:
        return runs
    axis = step_axis(runs)
    ends = [max(run.values(axis), default=0) for run in runs]
    return [
        replace(run, finished=False) if end < _NEARLY_ALL * max(ends) else run
        for run, end in zip(runs, ends, strict=True)
    ]


def _pooling_notes(members: list[list[Run]], chosen: dict[Run, Settings]) -> list[str]:
    pooled: dict[str, None] = {}
    repeated = False
    for same in members:
        variants = buckets(same, lambda run: frozenset(chosen[run].items()))
        for told in _telling_settings([chosen[variant[0]] for variant in variants]):
            pooled |= dict.fromkeys(key for key in told if key != "name")
        for variant in variants:
            seeded = [repeat(run) for run in variant if repeat(run)]
            repeated |= len(set(seeded)) < len(seeded)
    notes = [f"--by pools runs that differ in {', '.join(pooled)}."] if pooled else []
    if repeated:
        notes.append("Some runs repeat a seed, so intervals understate the spread over seeds.")
    if any(len(same) > 1 and same[0].named_by_path for same in members):
        notes.append("Paths that differ only in a final number count as seeds; see --by run.")
    return notes
