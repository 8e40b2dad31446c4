"""Names each group by what sets it apart, and by nothing that merely follows from that."""

import re

from holdover.comparison.choices import HORIZON, may_be_derived
from holdover.comparison.run_log import RunLog, buckets
from holdover.comparison.settings import OBJECT, Settings
from holdover.errors import printable

_PRESETS = ("name", "experiment", "task")  # Each of these brings a whole config with it.
_HARDWARE = ("device", "cpu", "threads", "commit", "source")


def label(shown: Settings, run: RunLog) -> str:
    """The words for a group's telling settings. `run` names a group that has none."""
    if not shown:
        keys = ("experiment", "task", "agent", "model", *(run.settings if run.foreign else ()))
        named = [key for key in keys if run.settings.get(key, "null") != "null" and key != "seed"]
        shown = {key: run.settings[key] for key in named[:1]} or {"name": "holdover"}
    words = [value if key == "name" else f"{key}={value}" for key, value in shown.items()]
    text = " ".join(words) + " (fresh seeds)" * run.fresh_seeds
    return printable(re.sub(r"(?<=commit=[0-9a-f]{8})[0-9a-f]+", "", text))


def telling_settings(settings: list[Settings]) -> list[Settings]:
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
            (*map(one.get, wider), *(told.items() if may_be_derived(key) else ()))
            for one, told in zip(settings, shown, strict=True)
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


def telling_machines(machines: list[Settings]) -> tuple[list[Settings], list[str]]:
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
    told = [{key: m.get(key, "unset") for key in shown} if m else {} for m in machines]
    return told, [key for key in varying if key not in shown]


def _stand_in(key: str, objects: set[str]) -> str:
    """The word for a key that a group lacks. A section that was no object came from the config."""
    return "configured" if key in objects else "unset"
