"""What one run logged, whichever tool wrote it, and its config as dotted keys."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from os.path import commonpath
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from holdover.formats.tables import name_key
from holdover.runs.folder import Row
from holdover.trees import flatten

T = TypeVar("T")

STEP_AXES = ("env_steps", "step", "epoch")  # measures of progress, the most comparable first
# The main metric of another tool's run is the first of these that it logs.
_USUAL_METRICS = ("success_rate", "return", "val_map50", "val_accuracy", "val_loss")
HUGE = 1e150  # Beyond this a run has diverged, and its square would overflow.

Settings = dict[str, str]

OBJECT = " (object)"  # follows the name of a section that was passed from Python as an object
_NAMING_KEYS = ("name", "_target_", "given")


class SequentialTest(NamedTuple):
    """How a sweep that added seeds until it knew the answer judged its runs."""

    sweep: Path
    metric: str
    per: tuple[str, ...]  # the keys that tell its tasks apart
    level: float  # for one difference, already corrected for all looks and choices


@dataclass(frozen=True, eq=False)
class RunLog:
    path: Path
    rows: list[Row]
    settings: Settings  # Another tool's run also has a `name` among them.
    machine: Settings = field(default_factory=dict)  # hardware, versions and Holdover's source
    code: Settings = field(default_factory=dict)  # a digest of each of the user's files
    main_metrics: tuple[str, ...] = _USUAL_METRICS
    directions: Mapping[str, bool | None] = field(default_factory=dict)  # Is higher better?
    fingerprint: str | None = None
    finished: bool = True
    failed: bool = False
    stops_by_score: bool = False  # Its main metrics had a say in when it ended.
    shared: bool = False  # Other jobs used the machine at the same time.
    counts_epochs: bool = True  # Otherwise its epochs are merely the rows of its log.
    named_by_path: bool = False  # Which runs are its seeds is then a guess.
    fresh_seeds: bool = False  # It repeats the winner of a search, and had no part in choosing it.
    short_of_budget: bool = False  # It ended before the point at which runs are compared.
    sequential: SequentialTest | None = None
    choices: Settings = field(default_factory=dict)  # by key, the user's names for parts
    evaluated: Mapping[str, str] = field(default_factory=dict)  # stored value -> its checkpoint
    caveats: Mapping[str, str] = field(default_factory=dict)  # value -> how it was obtained
    remarks: tuple[str, ...] = ()  # clauses for the notes, such as "the counters restarted"

    @property
    def foreign(self) -> bool:
        """Whether another tool wrote it. Only Holdover records its machine."""
        return not self.machine

    @cached_property
    def names(self) -> set[str]:
        return set().union(*self.rows)

    def setting(self, key: str) -> str | None:
        """The value of a config key or a machine's property, so spelled that env.id is env_id."""
        known = self.settings | self.choices | self.machine | self.code
        key = setting_key(key)
        if key in known:
            return known[key]
        wanted = name_key(key)
        return next((value for name, value in known.items() if name_key(name) == wanted), None)

    def along(self, axis: str) -> list[float | None]:
        """Each row's place on an axis.

        Time leaves out start-up and compilation where the log allows it, because only the first
        job of a sweep pays for them.
        """
        if axis == "total_time" and "compile_time" in self.names:
            spent = (row.get("epoch_time", 0) + row.get("eval_time", 0) for row in self.rows)
            return list(accumulate(spent))
        return [row.get(axis) for row in self.rows]

    def values(self, name: str) -> list[float]:
        return [row[name] for row in self.rows if name in row]


def step_axis(runs: list[RunLog]) -> str:
    """The measure of progress that most of the runs log, so that they can stand side by side."""
    return max(STEP_AXES, key=lambda axis: sum(axis in run.names for run in runs))


def relative_paths(runs: list[RunLog]) -> dict[RunLog, str]:
    """Each run's path, from the folder that holds them all."""
    root = Path(commonpath([run.path.parent for run in runs]))
    return {run: run.path.relative_to(root).as_posix() for run in runs}


def group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items that share a key, in order of first appearance."""
    found: dict[Hashable, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return list(found.values())


def settings_of(config: Mapping[str, Any]) -> Settings:
    """A section is filed under its own key by its name: {agent: {name: sac}} is agent=sac."""
    settings: Settings = {}
    entries = flatten(config)
    for key, value in entries.items():
        section, _, leaf = key.rpartition(".")
        if leaf == "given" and section and value is None:  # This says that it was no object.
            continue
        names_it = leaf == "given" or (leaf in _NAMING_KEYS and not entries.get(f"{section}.given"))
        if names_it and section and value and section not in settings:
            settings[section] = setting_text(value) + OBJECT * (leaf == "given")
        elif value != {}:
            settings[key] = setting_text(value)
    return settings


def setting_key(key: str) -> str:
    """The key under which `settings_of` files an option: agent.name is agent."""
    section, _, leaf = key.rpartition(".")
    return section if section and leaf in _NAMING_KEYS else key


def setting_text(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # gamma=1 and gamma=1.0 are one choice.
    if isinstance(value, list):
        return f"[{','.join(map(setting_text, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{k}:{setting_text(v)}" for k, v in value.items())) + "}"
    return str(value)
