"""The CSV logs of Spinning Up, baselines, Stable-Baselines3, Lightning, Keras and Ultralytics."""

from pathlib import Path

from holdover.comparison.readers import columns, counters
from holdover.comparison.readers.naming import config_in, foreign_settings, place_of
from holdover.comparison.run_log import RunLog
from holdover.errors import UserError
from holdover.formats.tables import read_table


def read_progress(path: Path) -> RunLog:
    """A log with one row for each report of progress, and the config that lies beside it."""
    table = read_table(path, columns.is_known)
    if table.rows and not table.header:
        raise UserError(
            f"{path} has no header with a known column, such as epoch, step, seed or "
            "time/total_timesteps; give the log as its tool wrote it"
        )
    rows = columns.logged_rows(table)
    caveats = columns.translate(rows)
    counts_epochs = any("epoch" in row for row in rows)
    counters.drop_torn_end(path, rows)
    counters.count_epochs_from_one(rows)
    remarks = counters.join_parts(rows)
    is_tested = any("return" in row for row in rows) and "return" not in caveats
    if not is_tested and path.with_name("evaluations.npz").is_file():
        remarks += (
            "the test episodes in evaluations.npz were passed over; name that file for them",
        )
    caveats |= counters.add_epochs_and_times(rows)
    rows = [row for row in rows if row]
    config = config_in(path.parent)
    planned = config.get("epochs", "")
    cut_short = bool(rows) and planned.isdecimal() and rows[-1]["epoch"] < int(planned)
    return RunLog(
        path,
        rows,
        foreign_settings(config, place_of(path)),
        finished=not cut_short,
        counts_epochs=counts_epochs,
        caveats=caveats,
        remarks=remarks,
    )
