"""The CSV logs of Spinning Up, baselines, Stable-Baselines3, Lightning, Keras and Ultralytics."""

from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from holdover.comparison.options import Reading
from holdover.comparison.readers import columns, counters
from holdover.comparison.readers.counters import CLOCK, values
from holdover.comparison.readers.naming import SETTING, config_in, foreign_settings, place_of
from holdover.comparison.run_log import RunLog
from holdover.errors import UserError
from holdover.formats.tables import Table, fold, read_table
from holdover.runs.folder import Row


def read_progress(path: Path, reading: Reading) -> RunLog:
    """A log with one row for each report of progress, and the config that lies beside it."""
    step = fold(reading.step or "step")
    table = read_table(path, lambda cell: columns.is_known(cell) or fold(cell) == step)
    rows = [row for row in table.numbers() if row] if table.header else []
    caveats = columns.translate(rows, reading.step)
    axis, counts_epochs = counters.axis_of(rows), bool(values(rows, "epoch"))
    if not axis and (rows or (table.rows and not table.header)):
        raise UserError(
            f"{path} has no header with a known column such as epoch or step; if it is one run, "
            "name that column with --step, and if it lists runs, add a column seed"
        )
    if axis:
        _sort(rows, axis)
        counters.move_to_axis(rows, axis, counters.off_axis(rows, axis))
    counters.drop_torn_end(table, rows)
    _start_clock(rows)
    counters.count_epochs_from_one(rows)
    remarks = counters.join_parts(rows, restart=reading.restart or "add")
    repeats = len({(row.get(axis or ""), frozenset(row)) for row in rows}) < len(rows)
    if not reading.restart and (repeats or counters.RESTARTED in remarks):
        _check_is_one_run(table)
    if "return" in caveats and path.with_name("evaluations.npz").is_file():
        remarks += ("the test episodes in evaluations.npz are read if you name that file",)
    caveats |= counters.add_epochs_and_times(rows)
    config = config_in(path.parent)
    planned = config.get("epochs", "")
    cut_short = bool(rows) and planned.isdecimal() and rows[-1]["epoch"] < float(planned)
    run = RunLog(path, rows, foreign_settings(config, place_of(path)), caveats=caveats)
    return replace(run, finished=not cut_short, counts_epochs=counts_epochs, remarks=remarks)


def _sort(rows: list[Row], axis: str) -> None:
    """Puts back in order a log that was sorted newest first, or by some value."""
    steps = values(rows, axis)
    gaps = set(np.diff(sorted(steps)))
    is_reversed = steps == sorted(steps, reverse=True)
    if len(steps) == len(rows) > 2 and 0 not in gaps and (is_reversed or len(gaps) == 1):
        rows.sort(key=lambda row: row[axis])


def _start_clock(rows: list[Row]) -> None:
    """A column of times may also hold the date in seconds, or the duration of each row."""
    times = values(rows, CLOCK)
    changes = np.diff(times)
    if times and times[0] > 1e9:
        times = [time - times[0] for time in times]
    elif len(times) > 2 and min(changes) <= 0 and np.median(abs(changes)) < min(times) / 2:
        times = list(accumulate(times))
    for row, time in zip((row for row in rows if CLOCK in row), times, strict=True):
        row[CLOCK] = time


def _check_is_one_run(table: Table) -> None:
    for at, heading in enumerate(table.headings):
        is_choice = SETTING.search(heading) or not table.is_numeric(at)
        if is_choice and 1 < len(set(table.cells(at))) <= len(table.records) / 2:
            raise UserError(
                f"{table.path}: the same steps come with each {heading!r}; if those are runs, "
                "add a column seed, and if they are parts of one run, pass --restart add"
            )
