"""The runs and groups that --select, --exclude and --baseline name."""

import re
from collections.abc import Sequence

from holdover.comparison.groups import Group, group_runs
from holdover.comparison.run import Run, places, setting_key
from holdover.errors import UserError


def filter_runs(runs: list[Run], select: Sequence[str], exclude: Sequence[str]) -> list[Run]:
    """Keeps the runs that match any of `select` and none of `exclude`."""
    if not select and not exclude:
        return runs
    groups, _ = group_runs(runs)
    label = {run.path: group.label for group in groups for run in group.runs}
    place = places(runs)

    def matching(option: str, text: str) -> set[Run]:
        found = {run for run in runs if _matches(text, run, f"{label[run.path]} {place[run]}")}
        if not found:
            raise UserError(f"{option} {text} matches no run; the groups are {_listed(groups)}")
        return found

    kept = set().union(*(matching("--select", text) for text in select)) or set(runs)
    kept = kept.difference(*(matching("--exclude", text) for text in exclude))
    if not kept:
        raise UserError("--exclude leaves no run; exclude less")
    return [run for run in runs if run in kept]


def find_baseline(groups: list[Group], text: str) -> Group:
    """The one group that `text` names: by its whole label, a whole value in it, or any part."""
    matches = (
        [group for group in groups if group.label == text]
        or [group for group in groups if text in re.split("[ =]", group.label)]
        or [g for g in groups if all(_matches(text, run, g.label) for run in g.runs)]
    )
    if len(matches) != 1:
        fault = "several groups" if matches else "no group"
        raise UserError(
            f"--baseline {text} matches {fault}; choose from {_listed(matches or groups)}"
        )
    return matches[0]


def _matches(text: str, run: Run, description: str) -> bool:
    """Every word must match: key=value exactly, so sac is not sac_auto; others anywhere."""
    settings = run.settings | run.machine

    def fits(word: str) -> bool:
        key, equals, value = word.partition("=")
        key = setting_key(key)
        if equals and key in settings:
            return value in (settings[key], settings[key].partition(" ")[0])
        return word.casefold() in description.casefold()

    return all(map(fits, text.split()))


def _listed(groups: list[Group]) -> str:
    return ", ".join(f"'{group.label}'" for group in groups)
