"""One run, whichever tool logged it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from os.path import commonpath
from pathlib import Path
from typing import Any, TypeVar

from holdover.runs.folder import Row

Settings = dict[str, str]
T = TypeVar("T")

STEP_AXES = ("env_steps", "step", "epoch")  # measures of progress, the most telling first


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    rows: list[Row]
    settings: Settings  # the config by dotted key; another tool's run has a `name`
    machine: Settings = field(default_factory=dict)  # hardware, versions and commit
    main_metrics: tuple[str, ...] = ("success_rate", "return")
    fingerprint: str | None = None
    finished: bool = True
    failed: bool = False
    shared: bool = False  # other jobs used the machine at the same time
    named_by_path: bool = False  # so which runs are its seeds is a guess
    caveats: Mapping[str, str] = field(default_factory=dict)  # value -> how it was obtained

    @property
    def foreign(self) -> bool:
        """Only Holdover records its machine."""
        return not self.machine

    @cached_property
    def names(self) -> set[str]:
        return set().union(*self.rows)

    def along(self, axis: str) -> list[float | None]:
        """Each row's place on an axis. Time leaves out starting up and compiling where the log
        allows it, since only the first job of a sweep pays for them.
        """
        if axis == "total_time" and "compile_time" in self.names:
            spent = (row.get("epoch_time", 0) + row.get("eval_time", 0) for row in self.rows)
            return list(accumulate(spent))
        return [row.get(axis) for row in self.rows]

    def values(self, name: str) -> list[float]:
        return [row[name] for row in self.rows if name in row]


def step_axis(runs: list[Run]) -> str:
    """The measure of progress that most of the runs log, so that they can stand side by side."""
    return max(STEP_AXES, key=lambda axis: sum(axis in run.names for run in runs))


def flatten(config: Mapping[str, Any], prefix: str = "") -> Settings:
    """Dotted keys and values as an override spells them: {agent: {name: sac}} is agent=sac."""
    settings: Settings = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            settings |= flatten(value, f"{prefix}{key}.")
        elif prefix and key in ("name", "_target_") and value and prefix[:-1] not in settings:
            settings[prefix[:-1]] = _spell(value)
        else:
            settings[f"{prefix}{key}"] = _spell(value)
    return settings


def setting_key(key: str) -> str:
    """The key under which `flatten` files an option: agent.name is agent."""
    return key.removesuffix(".name").removesuffix("._target_")


def places(runs: list[Run]) -> dict[Run, str]:
    """Each run's path, from the folder that holds them all."""
    root = Path(commonpath([run.path.parent for run in runs]))
    return {run: run.path.relative_to(root).as_posix() for run in runs}


def buckets(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items that share a key, in order of first appearance."""
    found: dict[Hashable, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return list(found.values())


def _spell(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return f"[{','.join(map(_spell, value))}]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))  # gamma=1 and gamma=1.0 are one choice
    return str(value)
