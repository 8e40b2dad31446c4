"""`holdover.compare` and its result."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from holdover.comparison import tables
from holdover.comparison.discovery import read_runs
from holdover.comparison.groups import Group, group_runs
from holdover.comparison.measures import Result, logged_measures, pool, reach_measures
from holdover.comparison.selection import filter_runs, find_baseline
from holdover.comparison.tables import Section
from holdover.errors import UserError

if TYPE_CHECKING:  # each takes longer to import than a table takes to print
    from matplotlib.figure import Figure
    from pandas import DataFrame

_LISTED = 4  # groups that a note names before it counts them


@dataclass(frozen=True, repr=False)
class Comparison:
    """Groups of runs side by side. It prints as a table, in a terminal or a notebook."""

    _groups: list[Group]
    _sections: list[Section]
    _iqm: bool
    notes: list[str]

    @property
    def table(self) -> "DataFrame":
        """One row a group and value, with the columns of `--format json`."""
        from pandas import DataFrame

        frame = DataFrame([asdict(result) for result in self._results])
        return frame.astype(dict.fromkeys(("mean", "low", "high", "ratio"), float))

    def plot(self, against: Literal["steps", "time"] | None = None) -> "Figure":
        """Each value's curves with their 95% bands, against steps and time or one of them."""
        from holdover.comparison.plots import draw

        names = list(dict.fromkeys(section.measure.source for section in self._sections))
        return draw(self._groups, names, against, iqm=self._iqm)

    def text(self, format: str = "table", *, width: int = 100) -> str:
        """What `holdover compare --format FORMAT` prints."""
        match format:
            case "table":
                return tables.as_table(self._sections, self.notes, width)
            case "md":
                return tables.as_markdown(self._sections, self.notes)
            case "csv":
                return tables.as_csv(self._results)
            case "json":
                return tables.as_json(self._results)
        raise UserError(f"--format {format} is unknown; choose from table, md, csv, json")

    def __repr__(self) -> str:
        return self.text().rstrip()

    def _repr_markdown_(self) -> str:
        return self.text("md")

    @property
    def _results(self) -> list[Result]:
        return [result for section in self._sections for result in section.results]


def compare(
    *paths: str | PathLike[str],
    value: str | Sequence[str] = (),
    reduce: Literal["last", "best", "mean"] | None = None,
    by: str | Sequence[str] = (),
    select: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    baseline: str | None = None,
    reach: str | Sequence[str] = (),
    iqm: bool = False,
) -> Comparison:
    """Groups the runs under `paths` by what differs between them, and pools seeds and folds.

    The keywords are the options of `holdover compare`: compare("sweep", reach="return=-5").
    """
    if not paths:
        raise UserError("name at least one run, sweep or log to compare")
    runs = filter_runs(read_runs(map(Path, paths)), _many(select), _many(exclude))
    groups, grouping_notes = group_runs(runs, _many(by))
    logging = (group for group in groups if any(run.rows for run in group.runs))
    base = next(logging, groups[0]) if baseline is None else find_baseline(groups, baseline)
    measures = logged_measures(runs, _many(value), reduce)
    for goal in _many(reach):
        measures += reach_measures(runs, goal)
    sections = [Section(measure, pool(measure, groups, base, iqm=iqm)) for measure in measures]
    notes = [f"Ratios are to {base.label}."] if len(groups) > 1 else []
    if any(r.ratio and r.ratio != 1 and (r.mean or 0) < 0 for s in sections for r in s.results):
        notes.append("Between negative means, a ratio under 1 marks the higher one.")
    if _many(reach) and any("compile_time" in run.names for run in runs):
        notes.append("Time to a threshold is training and evaluation, without compilation.")
    notes += _marks(sections) + _caveats(sections, groups) + grouping_notes
    return Comparison(groups, sections, iqm, notes)


def _many(option: str | Sequence[str]) -> list[str]:
    return [option] if isinstance(option, str) else list(option)


def _marks(sections: list[Section]) -> list[str]:
    results = [result for section in sections for result in section.results]
    unfinished = {result.group: result for result in results if result.unfinished}.values()
    notes = []
    if counts := [f"{r.unfinished} of {r.runs + r.left_out} in {r.group}" for r in unfinished]:
        notes.append(f"{tables.UNFINISHED} Unfinished runs, as far as they got: {_some(counts)}.")
    if shared := list(dict.fromkeys(result.group for result in results if result.shared)):
        notes.append(f"{tables.SHARED} Timed while other jobs shared the machine: {_some(shared)}.")
    return notes


def _caveats(sections: list[Section], groups: list[Group]) -> list[str]:
    affected: dict[str, dict[str, None]] = {}
    for section in sections:
        name = section.measure.source
        listed = {result.group for result in section.results}
        for group in groups:
            if group.label not in listed:
                remarks = [f"{section.measure.name} is not logged"]
            else:
                remarks = [f"{name} {r.caveats[name]}" for r in group.runs if name in r.caveats]
            for remark in remarks:
                affected.setdefault(remark, {})[group.label] = None
    return [
        f"{remark}." if len(labels) == len(groups) else f"In {_some(list(labels))}, {remark}."
        for remark, labels in affected.items()
    ]


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return "; ".join(items[:_LISTED]) + more
