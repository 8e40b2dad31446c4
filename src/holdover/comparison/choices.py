"""What was chosen for a run: its config without the seed, the fold and what follows from them."""

import re
from collections.abc import Callable, Hashable, Iterable

from holdover.comparison.run import Run, Settings, buckets

HORIZON = "schedule.horizon"

_REPEAT = re.compile(r"(^|[._])seed$|^data\.fold$")
# `device` may say auto; the device that was used is part of the machine.
_NO_EFFECT = re.compile(r"(run_dir|profile|device|checkpoint|hydra|data\.path|data\.labels)(\.|$)")


def choices(runs: list[Run]) -> dict[Run, Settings]:
    """Runs with equal choices on one machine are repeats of one experiment."""
    keys = {key for run in runs for key in run.settings}
    ignored = {key for key in keys if _REPEAT.search(key) or _NO_EFFECT.match(key)}
    chosen = {
        run: {
            key: value
            for key, value in run.settings.items()
            if key not in ignored or (run.foreign and key == "device")
        }
        for run in runs
    }
    _tell_data_apart(chosen)
    _ignore_fold_sizes(chosen)
    return chosen


def repeat(run: Run) -> Hashable:
    """Which repeat of its experiment a run is."""
    return frozenset(item for item in run.settings.items() if _REPEAT.search(item[0]))


def may_be_derived(key: str) -> bool:
    """A schedule's lengths and rates of decay default to shares of the run's length."""
    return key.startswith("schedule.") and key != "schedule.base_lr"


def _split(run: Run) -> Hashable:
    split_seed = run.settings.get("data.split_seed", "null")
    seed = run.settings.get("seed") if split_seed == "null" else split_seed
    return run.settings.get("data.fold"), seed


def _determines(
    runs: Iterable[Run], cause: Callable[[Run], Hashable], effect: Callable[[Run], Hashable]
) -> bool:
    return all(len(set(map(effect, same))) == 1 for same in buckets(runs, cause))


def _part(settings: Settings, keep: Callable[[str], bool]) -> Hashable:
    return frozenset(item for item in settings.items() if keep(item[0]))


def _tell_data_apart(chosen: dict[Run, Settings]) -> None:
    """A path matters only where one split of the data has two fingerprints."""
    with_data = [run for run in chosen if run.fingerprint and "data" in run.settings]

    def source(run: Run) -> Hashable:
        return _part(chosen[run], lambda key: key.startswith(("data", "task"))), _split(run)

    def ambiguous() -> bool:
        return not _determines(with_data, source, lambda run: run.fingerprint)

    for key in ("data.path", "data.labels"):
        if ambiguous():
            first_home: dict[str, str] = {}  # copies of one data set take the first one's path
            for copies in buckets(with_data, lambda run: run.fingerprint):
                homes = [run.settings.get(key, "null") for run in copies]
                home = next((first_home[h] for h in homes if h in first_home), homes[0])
                for run, own_home in zip(copies, homes, strict=True):
                    chosen[run][key] = first_home.setdefault(own_home, home)
    for same in buckets(with_data, source):
        if len({run.fingerprint for run in same}) > 1:  # the files changed where they lie
            for run in same:
                chosen[run]["fingerprint"] = str(run.fingerprint)[:12]


def _ignore_fold_sizes(chosen: dict[Run, Settings]) -> None:
    """Folds differ in size, hence in steps, hence in schedule: gives them all the first one's."""
    scheduled = [run for run in chosen if HORIZON in chosen[run]]

    def all_else(run: Run) -> Hashable:
        return _part(chosen[run], lambda key: not may_be_derived(key))

    def data(run: Run) -> Hashable:
        return run.settings.get("data.fold"), run.fingerprint

    for family in buckets(scheduled, all_else):
        if len({chosen[run][HORIZON] for run in family}) == 1:
            continue
        if _determines(family, data, lambda run: chosen[run][HORIZON]):
            typed = _pick(chosen, _independent_keys(family, chosen))
            for first, *others in buckets(family, typed):
                for run in others:
                    chosen[run] = chosen[first]


def _independent_keys(family: list[Run], chosen: dict[Run, Settings]) -> set[str]:
    """The schedule's keys that the horizon and the remaining keys do not explain."""
    keys = {key for run in family for key in chosen[run] if may_be_derived(key)} - {HORIZON}
    variety = {key: len({chosen[run].get(key) for run in family}) for key in sorted(keys)}
    for key in sorted(variety, key=variety.__getitem__, reverse=True):
        if _determines(family, _pick(chosen, keys - {key} | {HORIZON}), _pick(chosen, {key})):
            keys.remove(key)
    return keys


def _pick(chosen: dict[Run, Settings], keys: set[str]) -> Callable[[Run], Hashable]:
    return lambda run: _part(chosen[run], keys.__contains__)
