"""A long table: many runs in one CSV, with a `seed` column and the settings in text columns."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from pathlib import Path

from holdover.comparison.readers import columns
from holdover.comparison.readers.naming import foreign_settings, place_of
from holdover.comparison.run_log import STEP_AXES, RunLog, buckets
from holdover.comparison.settings import Settings, spell
from holdover.errors import UserError
from holdover.formats.numbers import parse_number
from holdover.formats.tables import Table, fold, is_missing, read_table
from holdover.runs.folder import Row

_log = logging.getLogger(__name__)

_REPEATS = {"seed": "seed", "fold": "data.fold"}  # these columns, under Holdover's keys
_TOTALS = ("total", "totals", "grandtotal", "sum", "mean", "average")
_ROW_NUMBERS = re.compile(r"unnamed\d+|index|")  # the headings of pandas' index


def is_heading(cell: str) -> bool:
    return fold(cell) == "seed" or columns.is_known(cell)


def read_long_table(path: Path, keys: Collection[str] = ()) -> list[RunLog]:
    """One run for each seed and combination of settings.

    Args:
        path: The file.
        keys: Columns that hold settings although they hold numbers.
    """
    table = read_table(path, is_heading)
    _check_headings(table)
    setting_columns, value_columns = _split_columns(table, {*_REPEATS, *map(fold, keys)})
    numbers = table.numbers(value_columns)
    lines = [
        (row.line, settings, values)
        for row, settings, values in zip(
            table.rows, _settings(table, setting_columns), numbers, strict=True
        )
        if values or (table.is_whole(row) and not is_missing(settings.get("seed", "")))
    ]
    if unseeded := [line for line, settings, _ in lines if is_missing(settings.get("seed", ""))]:
        raise UserError(
            f"{path}, line {unseeded[0]}: the row has no seed; fill it in, or delete the row "
            "if it is a total"
        )
    _check_labels(path, [(line, settings) for line, settings, _ in lines])
    all_rows = [values for *_, values in lines]
    caveats = columns.translate(all_rows)
    axis = next((axis for axis in STEP_AXES if any(axis in row for row in all_rows)), None)
    logs = []
    for same in buckets(lines, lambda line: tuple(line[1].items())):
        settings = same[0][1]
        words = " ".join(f"{key}={value}" for key, value in settings.items())
        rows = _one_row_a_step(path, words, axis, [(line, row) for line, _, row in same])
        named = foreign_settings({}, place_of(path)) | settings
        # The settings serve as the run's file name, so the slash of ALE/Pong-v5 must go.
        logs.append(RunLog(path / words.replace("/", "_"), rows, named, caveats=caveats))
    _mark_missing_scores(logs, axis)
    remarks = tuple(
        f"{name} is read as a value, though it never changes within a run; "
        "if it is a setting, name it and the other settings with --by"
        for name in value_columns
        if _may_be_a_setting(name, logs)
    )
    return [replace(run, remarks=remarks) for run in logs]


def _check_labels(path: Path, lines: list[tuple[int, Settings]]) -> None:
    """Refuses a row of totals, and the lone text that merged cells or a comment leave in a column.

    Either would count as a run of its own.
    """
    last_line, last = lines[-1] if lines else (0, {})
    for key, text in last.items():
        if fold(text) in _TOTALS and sum(own.get(key) == text for _, own in lines) == 1:
            raise UserError(f"{path}, line {last_line}: `{text}` is no run; delete that row")
    keys = dict.fromkeys(key for _, own in lines for key in own if key not in _REPEATS.values())
    for key in keys:
        for same in _alike_in(lines, [other for other in keys if other != key]):
            counts = Counter(own.get(key) for _, own in same)
            lone = [line for line, own in same if key in own and counts[own[key]] == 1]
            if lone and counts[None] > 1:
                raise UserError(
                    f"{path}, line {lone[0]}: {key} is filled in here, and empty in the rows "
                    "that go with it; fill it in on every row, or delete it if it is a comment"
                )


def _alike_in(
    lines: list[tuple[int, Settings]], keys: list[str]
) -> Iterable[list[tuple[int, Settings]]]:
    return buckets(lines, lambda line: tuple(map(line[1].get, keys)))


def _mark_missing_scores(runs: list[RunLog], axis: str | None) -> None:
    """pandas saves NaN as an empty cell, so a gap where a run ends and others score is a NaN."""
    logged: dict[float | None, set[str]] = {}
    for row in (row for run in runs for row in run.rows):
        logged.setdefault(row.get(axis or "epoch"), set()).update(row)
    for last in (run.rows[-1] for run in runs):
        last |= dict.fromkeys(logged[last.get(axis or "epoch")] - last.keys(), math.nan)


def _may_be_a_setting(name: str, runs: list[RunLog]) -> bool:
    """Whether a column of numbers stays the same along each run, and differs between seeds."""
    if any(len(run.values(name)) < 2 or len(set(run.values(name))) > 1 for run in runs):
        return False

    def choices(run: RunLog) -> Hashable:
        return frozenset(item for item in run.settings.items() if item[0] not in _REPEATS.values())

    return any(len({run.values(name)[0] for run in same}) > 1 for same in buckets(runs, choices))


def _check_headings(table: Table) -> None:
    folded = [fold(heading) for heading in table.headings if fold(heading)]
    if twice := [name for name in folded if folded.count(name) > 1]:
        raise UserError(f"{table.path} has two columns called {twice[0]}; rename one")


def _split_columns(table: Table, settings: set[str]) -> tuple[dict[int, str], list[str]]:
    """The key of each column of settings by its place, and the headings of the values."""
    setting_columns, value_columns = {}, []
    for index, heading in enumerate(table.headings):
        if _ROW_NUMBERS.fullmatch(name := fold(heading)):
            continue
        cells = [cell for row in table.rows if not is_missing(cell := row.cell(index))]
        if name in settings or 2 * sum(map(_is_number, cells)) < len(cells):
            setting_columns[index] = _REPEATS.get(name, heading)
        else:
            value_columns.append(heading)
    return setting_columns, value_columns


def _is_number(cell: str) -> bool:
    """True and false are choices, though a log's reader counts them as 1 and 0."""
    for mark in ".,":
        try:
            parse_number(cell, mark)
        except ValueError:
            continue
        return cell.lower() not in ("true", "false") and "_" not in cell
    return False


def _settings(table: Table, setting_columns: dict[int, str]) -> list[Settings]:
    """Each row's settings. Cells that differ only in case or spacing take the first spelling."""
    spellings: dict[tuple[str, str], str] = {}

    def spelled(key: str, cell: str) -> str:
        cell = " ".join(cell.split())
        if re.fullmatch(r"\d+[.,]0+", cell):  # pandas writes a column with a gap as floats.
            cell = spell(float(cell.replace(",", ".")))
        return spellings.setdefault((key, cell.casefold()), cell)

    return [
        {key: spelled(key, cell) for at, key in setting_columns.items() if (cell := row.cell(at))}
        for row in table.rows
    ]


def _one_row_a_step(
    path: Path, run: str, axis: str | None, lines: list[tuple[int, Row]]
) -> list[Row]:
    """A run's rows in order of their steps. Two rows of one step must not disagree."""
    rows: dict[float, tuple[int, Row]] = {}
    for line, row in lines:
        step = row.get(axis, math.nan) if axis else 1
        if not math.isfinite(step):
            raise UserError(f"{path}, line {line}: the row has no {axis}; fill it in")
        first_line, merged = rows.setdefault(step, (line, {}))
        where = f"{path}, lines {first_line} and {line}"
        what = f"{run} at {axis}={spell(step)}" if axis else run
        if any(repr(merged.get(name, value)) != repr(value) for name, value in row.items()):
            raise UserError(
                f"{where} give different values for {what}; if a column of numbers is a setting, "
                "name it and the other settings with --by; if it counts progress, call it step; "
                "if the count restarted, make it run on; or else delete the wrong row"
            )
        if merged.keys() >= row.keys():
            _log.warning("%s are the same row twice, which counts once", where)
        merged |= row
    return [row if axis else row | {"epoch": 1} for _, (_, row) in sorted(rows.items())]
