"""Checks the arguments of `holdover.compare`, which may come from Python as well as a shell."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from holdover.errors import UserError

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
    return [checked for item in given if (checked := text(option, item))]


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
