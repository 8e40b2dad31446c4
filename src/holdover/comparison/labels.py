"""Which settings of a run are choices, and the label that shows those that set it apart."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from holdover.comparison.repeats import NO_EFFECT, is_repeat, split_seed
from holdover.comparison.run_log import OBJECT, RunLog, Settings, group_by
from holdover.errors import printable

_HORIZON = "schedule.horizon"

_OFF = ("null", "[]")  # A run that is older than a key behaved as if the key were off.

_PRESETS = ("name", "experiment", "task")  # Each of these brings a whole config with it.
_AGENT_PARTS = ("agent", "agent.actor", "agent.critic", "agent.actor_loss", "agent.critic_loss")
_DOTTED_NAME = re.compile(r"\w+([.:]\w+)+")
_HARDWARE = ("device", "cpu", "threads", "commit", "source")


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
            settings.pop(_HORIZON, None)
    return chosen


def drop_task_settings(chosen: dict[RunLog, Settings], task: Callable[[RunLog], str]) -> list[str]:
    """Removes the keys that differ between tasks and never within one, and returns them."""
    tasks = group_by(chosen, task)
    keys = dict.fromkeys(key for settings in chosen.values() for key in settings)
    others = {run: (task(run), _part(chosen[run], _is_typed)) for run in chosen}
    following = []
    for key in keys if len(tasks) > 1 else ():
        value = {run: settings[key] for run, settings in chosen.items() if key in settings}
        cause = others.__getitem__ if _may_be_derived(key) else task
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
    for alike in group_by(runs, setup):
        files = dict.fromkeys(file for run in alike for file in run.code)
        shown = [f for f in files if f in edited or any(f not in run.code for run in alike)]
        differing |= {run: {f: run.code.get(f, "unset") for f in shown} for run in alike}
    return differing


def _may_be_derived(key: str) -> bool:
    """A schedule's lengths and rates of decay default to fractions of the run's length."""
    return key.startswith("schedule.") and key != "schedule.base_lr"


def _is_typed(key: str) -> bool:
    return not _may_be_derived(key)


def _fill_newer_keys(configs: list[Settings]) -> None:
    """Gives older runs the keys that newer runs have, where those are off."""
    kinds = group_by(configs, frozenset)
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
    return all(len(set(map(effect, same))) == 1 for same in group_by(runs, cause))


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
            for copies in group_by(with_data, lambda run: run.fingerprint):
                homes = [run.settings.get(key, "null") for run in copies]
                home = next((first_home[h] for h in homes if h in first_home), homes[0])
                for run, own_home in zip(copies, homes, strict=True):
                    chosen[run][key] = first_home.setdefault(own_home, home)
    for same in group_by(with_data, source):
        if len({run.fingerprint for run in same}) > 1:  # The files changed in place.
            for run in same:
                chosen[run]["fingerprint"] = str(run.fingerprint)[:12]


def _ignore_fold_sizes(chosen: dict[RunLog, Settings]) -> None:
    """Gives all folds the first one's schedule, since only their sizes made theirs differ."""
    scheduled = [run for run in chosen if _HORIZON in chosen[run]]

    def all_else(run: RunLog) -> Hashable:
        return _part(chosen[run], _is_typed)

    def data(run: RunLog) -> Hashable:
        return run.settings.get("data.fold"), run.fingerprint

    for family in group_by(scheduled, all_else):
        if len({chosen[run][_HORIZON] for run in family}) == 1:
            continue
        if _determines(family, data, lambda run: chosen[run][_HORIZON]):
            typed = _pick(chosen, _independent_keys(family, chosen))
            for first, *others in group_by(family, typed):
                for run in others:
                    chosen[run] = dict(chosen[first])


def _independent_keys(family: list[RunLog], chosen: dict[RunLog, Settings]) -> set[str]:
    """The schedule's keys that the horizon and the remaining keys do not explain."""
    keys = {key for run in family for key in chosen[run] if _may_be_derived(key)} - {_HORIZON}
    variety = {key: len({chosen[run].get(key) for run in family}) for key in sorted(keys)}
    for key in sorted(variety, key=variety.__getitem__, reverse=True):
        if _determines(family, _pick(chosen, keys - {key} | {_HORIZON}), _pick(chosen, {key})):
            keys.remove(key)
    return keys


def _pick(chosen: dict[RunLog, Settings], keys: set[str]) -> Callable[[RunLog], Hashable]:
    return lambda run: _part(chosen[run], keys.__contains__)


def label(shown: Settings, run: RunLog) -> str:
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
        if not _may_be_derived(key):
            return 1, key not in objects
        # A value that someone typed is shorter than one that was computed from it.
        return 2, 0 if key == _HORIZON else max(len(value or "") for value in spellings[key])

    shown: list[Settings] = [{"name": one["name"]} if "name" in one else {} for one in settings]
    varying = (key for key in keys if len(spellings[key]) > 1 and key != "name")
    for key in sorted(varying, key=order):
        parts = key.split(".")
        presets = _PRESETS[: _PRESETS.index(key)] if key in _PRESETS else _PRESETS
        wider = [*presets, *(".".join(parts[:end]) for end in range(1, len(parts)))]
        contexts = [
            (*map(one.get, wider), *(differing.items() if _may_be_derived(key) else ()))
            for one, differing in zip(settings, shown, strict=True)
        ]
        peers = group_by(range(len(settings)), contexts.__getitem__)
        if objects.intersection(wider):
            holders = [index for index, one in enumerate(settings) if key in one]
            alike = group_by(holders, lambda index: tuple(map(settings[index].get, _PRESETS)))
            peers += [same for same in alike if any(_has_object(settings[i], wider) for i in same)]
        for same in peers:
            if len({settings[index].get(key) for index in same}) > 1:
                for index in same:
                    shown[index][key] = settings[index].get(key, _stand_in(key, objects))
    return shown


def with_own_agents(shown: list[Settings], settings: list[Settings]) -> list[Settings]:
    """Adds a user's agent, and any part of theirs in an agent, unless several groups all have it.

    Otherwise their idea would stand in a figure under the name of a recipe or of our agent.
    """
    labelled = []
    for differing, one in zip(shown, settings, strict=True):
        own = {key: value for key, value in one.items() if _is_own_agent(key, one)}
        if len(settings) > 1:
            own = {k: v for k, v in own.items() if any(other.get(k) != v for other in settings)}
        if "agent.given" in one and "agent" in differing | own:  # This name stands for its parts.
            own = {"agent": one["agent"]}
        lone = {"agent": one["agent"]} if own and not differing else {}
        labelled.append(lone | differing | own)
    return labelled


def _is_own_agent(key: str, settings: Settings) -> bool:
    if key == "agent" and "agent.given" in settings:
        return True
    is_code = _DOTTED_NAME.fullmatch(settings[key]) or settings[key].endswith(OBJECT)
    return key in _AGENT_PARTS and bool(is_code)


def _has_object(settings: Settings, keys: list[str]) -> bool:
    return any(settings.get(key, "").endswith(OBJECT) for key in keys)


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
