"""What was chosen for a run: its config without the seed, the fold and what follows from them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

from holdover.comparison.repeats import NO_EFFECT, is_repeat, split_seed
from holdover.comparison.run_log import RunLog, buckets
from holdover.comparison.settings import OBJECT, Settings

HORIZON = "schedule.horizon"

_OFF = ("null", "[]")  # A run that is older than a key behaved as if the key were off.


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


def ignore_what_follows_the_task(
    chosen: dict[RunLog, Settings], task: Callable[[RunLog], str]
) -> list[str]:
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
        telling = [f for f in files if f in edited or any(f not in run.code for run in alike)]
        differing |= {run: {f: run.code.get(f, "unset") for f in telling} for run in alike}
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
