"""The monitor files and the evaluations.npz of baselines and Stable-Baselines3."""

import re
import zipfile
from itertools import accumulate
from pathlib import Path

import numpy as np

from holdover.comparison.readers import columns, counters
from holdover.comparison.readers.counters import CLOCK
from holdover.comparison.readers.naming import foreign_settings
from holdover.comparison.run_log import RunLog
from holdover.errors import UserError, blame
from holdover.formats.tables import Table, fold, read_table
from holdover.runs.folder import Row

_MONITOR = "monitor.csv"
ENDINGS = (_MONITOR, "evaluations.npz")
_EVALUATION_ARRAYS = {"return": "results", "success_rate": "successes", "ep_length": "ep_lengths"}
_MOST_BYTES = 2**28  # of an evaluations.npz once it is unpacked


def run_prefix(path: Path) -> str:
    """`sac` for sac.monitor.csv, but empty for 3.monitor.csv, which is one environment of a run."""
    prefix = re.sub(r"(?i)[._-]*(monitor\.csv|evaluations\.npz)$", "", path.name)
    return prefix if prefix.strip("0123456789.") else ""


def read_episodes(paths: list[Path]) -> RunLog:
    """One run: its monitor files, one for each environment, and any evaluations beside them."""
    monitors = {path: _monitor(path) for path in paths if path.name.lower().endswith(_MONITOR)}
    rows = _merge_by_time(monitors)
    tests = [row for path in paths if path not in monitors for row in _evaluations(path)]
    remarks = counters.join_parts(tests)
    caveats: dict[str, str] = {}
    for name, column in (("return", "r"), ("success_rate", "is_success")):
        is_tested = any(name in row for row in tests)
        caveats |= columns.average_episodes(rows, column, f"train_{name}" if is_tested else name)
    rows = sorted(rows + tests, key=lambda row: row["env_steps"])
    counters.fill_clock(rows)
    envs = filter(None, (_note(table, "env_id", r"[\w./:-]+") for table in monitors.values()))
    config = {"env.id": env} if (env := next(envs, None)) else {}
    settings = foreign_settings(config, paths[0].parent / run_prefix(paths[0]))
    return RunLog(paths[0], rows, settings, caveats=caveats, remarks=remarks)


def _monitor(path: Path) -> Table:
    table = read_table(path, lambda cell: fold(cell) in ("r", "l", "t"))
    if table.rows and "t" not in map(fold, table.headings):
        raise UserError(f"{path} has no column t; a monitor file needs r, l and t")
    return table


def _merge_by_time(monitors: dict[Path, Table]) -> list[Row]:
    starts = {p: float(_note(t, "t_start", r"\d+\.?\d*") or 0) for p, t in monitors.items()}
    rows: list[Row] = []
    for path, table in monitors.items():
        episodes = [{name.lower(): value for name, value in row.items()} for row in table.numbers()]
        timed = [row | {CLOCK: row["t"]} for row in episodes if "t" in row]
        counters.drop_torn_end(table, timed)
        counters.join_parts(timed, [CLOCK])
        delay = starts[path] - min(starts.values()) if all(starts.values()) else 0
        rows += [row | {CLOCK: row[CLOCK] + delay} for row in timed]
    rows.sort(key=lambda row: row[CLOCK])
    for row, steps in zip(rows, accumulate(row.get("l", 0) for row in rows), strict=True):
        row["env_steps"] = steps
    return rows


def _evaluations(path: Path) -> list[Row]:
    """One row for each evaluation, with the mean over its episodes. Nothing is unpickled."""
    with blame(f"{path} cannot be read as Stable-Baselines3's"):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MOST_BYTES:
                raise ValueError(f"it unpacks to more than {_MOST_BYTES // 2**20} MB")
        with np.load(path, allow_pickle=False) as arrays:
            series = {"env_steps": arrays["timesteps"].astype(float).tolist()}
            for name, key in _EVALUATION_ARRAYS.items():
                if key in arrays:
                    series[name] = [float(np.mean(episodes)) for episodes in arrays[key]]
        return [dict(zip(series, row, strict=True)) for row in zip(*series.values(), strict=True)]


def _note(monitor: Table, key: str, pattern: str) -> str | None:
    """A value from a monitor's first line, which is JSON until a spreadsheet has split it."""
    preamble = "\n".join(" ".join(row.cells) for row in monitor.titles)
    match = re.search(rf"{key}\W+({pattern})", preamble)
    return match[1] if match and match[1] not in ("null", "None") else None
