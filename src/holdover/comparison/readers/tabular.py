"""Other tools' tables: the log of one run, the episodes of a monitor, and many runs in one CSV.

Spinning Up, baselines, Stable-Baselines3, Lightning, Keras and Ultralytics write the first kind.
"""

import math
import re
import zipfile
from collections import Counter
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from holdover.comparison.options import Reading
from holdover.comparison.readers import columns
from holdover.comparison.readers.columns import CLOCK, axis_of, values
from holdover.comparison.readers.naming import SETTING, config_in, foreign_settings, place_of
from holdover.comparison.run_log import RunLog, Settings, group_by
from holdover.errors import UserError, blame
from holdover.formats.tables import Table, is_missing, name_key, read_table
from holdover.runs.folder import Row

_MONITOR = "monitor.csv"
ENDINGS = (_MONITOR, "evaluations.npz")
_EVALUATION_ARRAYS = {"return": "results", "success_rate": "successes", "ep_length": "ep_lengths"}
_MOST_BYTES = 2**28  # of an evaluations.npz once it is unpacked

# The headings that tell repeats apart, and Holdover's keys for them.
_REPEATS = dict.fromkeys(("seed", "paramsseed", "randomseed"), "seed") | {"fold": "data.fold"}
_NAMES = ("run", "runid", "id", "runname", "name")
# What pandas, W&B, MLflow and people note about a run, which is neither a setting nor a value.
_REMARK = re.compile(
    r"|unnamed\d+|index|notes?|comments?|remarks?|user|state|status|created|updated|date|timestamp"
    r"|(start|end)time|duration|source(type|name)|artifacturi|tagsmlflow.*"
)
_SCORE = re.compile(r"^metrics|(loss|acc|accuracy|return|reward|score|success|error|f1|auc|time)$")
_UNFINISHED = {"crashed", "failed", "killed", "running"}


def read_progress(path: Path, reading: Reading) -> RunLog:
    """A log with one row for each report of progress, and the config that lies beside it."""
    step = name_key(reading.step or "step")
    table = read_table(path, lambda cell: columns.is_known(cell) or name_key(cell) == step)
    rows = [row for row in table.numbers() if row] if table.header else []
    caveats = columns.translate(rows, reading.step)
    axis, counts_epochs = columns.axis_of(rows), bool(values(rows, "epoch"))
    if not axis and (rows or (table.rows and not table.header)):
        raise UserError(
            f"{path} has no header with a known column such as epoch or step; if it is one run, "
            "name that column with --step, and if it lists runs, add a column seed"
        )
    if axis:
        _sort(rows, axis)
        columns.move_to_axis(rows, axis, columns.off_axis(rows, axis))
    columns.drop_torn_end(table, rows)
    _start_clock(rows)
    columns.count_epochs_from_one(rows)
    remarks = columns.join_parts(rows, restart=reading.restart or "add")
    repeats = len({(row.get(axis or ""), frozenset(row)) for row in rows}) < len(rows)
    if not reading.restart and (repeats or columns.RESTARTED in remarks):
        _check_is_one_run(table)
    if "return" in caveats and path.with_name("evaluations.npz").is_file():
        remarks += ("the test episodes in evaluations.npz are read if you name that file",)
    caveats |= columns.add_epochs_and_times(rows)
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


def run_prefix(path: Path) -> str:
    """`sac` for sac.monitor.csv, but empty for 3.monitor.csv, which is one environment of a run."""
    prefix = re.sub(r"(?i)[._-]*(monitor\.csv|evaluations\.npz)$", "", path.name)
    return prefix if prefix.strip("0123456789.") else ""


def read_episodes(paths: list[Path]) -> RunLog:
    """One run: its monitor files, one for each environment, and any evaluations beside them."""
    monitors = {path: _monitor(path) for path in paths if path.name.lower().endswith(_MONITOR)}
    rows = _merge_by_time(monitors)
    tests = [row for path in paths if path not in monitors for row in _evaluations(path)]
    remarks = columns.join_parts(tests)
    caveats: dict[str, str] = {}
    for name, column in (("return", "r"), ("success_rate", "is_success")):
        is_tested = any(name in row for row in tests)
        caveats |= columns.average_episodes(rows, column, f"train_{name}" if is_tested else name)
    rows = sorted(rows + tests, key=lambda row: row["env_steps"])
    columns.fill_clock(rows)
    envs = filter(None, (_note(table, "env_id", r"[\w./:-]+") for table in monitors.values()))
    env = next(envs, None)
    config = {"env.id": env} if env else {}
    settings = foreign_settings(config, paths[0].parent / run_prefix(paths[0]))
    return RunLog(paths[0], rows, settings, caveats=caveats, remarks=remarks)


def _monitor(path: Path) -> Table:
    table = read_table(path, lambda cell: name_key(cell) in ("r", "l", "t"))
    if table.rows and "t" not in map(name_key, table.headings):
        raise UserError(f"{path} has no column t; a monitor file needs r, l and t")
    return table


def _merge_by_time(monitors: dict[Path, Table]) -> list[Row]:
    starts = {p: float(_note(t, "t_start", r"\d+\.?\d*") or 0) for p, t in monitors.items()}
    rows: list[Row] = []
    for path, table in monitors.items():
        episodes = [{name.lower(): value for name, value in row.items()} for row in table.numbers()]
        timed = [row | {CLOCK: row["t"]} for row in episodes if "t" in row]
        columns.drop_torn_end(table, timed)
        columns.join_parts(timed, [CLOCK])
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


def lists_runs(heading: str) -> bool:
    return name_key(heading) in (*_REPEATS, "run", "runid")


def is_heading(cell: str) -> bool:
    return lists_runs(cell) or columns.is_known(cell)


def read_long_table(path: Path, reading: Reading, is_alone: bool) -> list[RunLog]:
    """One run for each seed and combination of settings. Several tables are told apart by name."""
    table = read_table(path, is_heading)
    keys, names = _split_columns(table, reading)
    numbers = dict(zip(table.rows, table.numbers(names.values()), strict=True))
    rows = {
        r: {k.removeprefix("metrics."): v for k, v in numbers[r].items()} for r in table.records
    }
    labels = table.labels(keys, table.decimal_mark(table.records, list(names)))
    settings = dict(zip(table.records, labels, strict=True))
    _check_labels(path, {record.line: own for record, own in settings.items()}, [*keys.values()])
    caveats, axis = columns.translate([*rows.values()], reading.step), axis_of([*rows.values()])
    has_choices = is_alone and set(keys.values()) - set(_REPEATS.values())
    named = {} if has_choices else foreign_settings({}, place_of(path))
    # pandas saves NaN as an empty cell, so a gap where a run ends and others score is a NaN.
    steps = group_by(rows.values(), lambda row: row.get(axis or "", 1))
    logged = {same[0].get(axis or "", 1): set().union(*same) for same in steps}
    runs = []
    for same in group_by(table.records, lambda record: tuple(settings[record].items())):
        words = " ".join(f"{key}={value}" for key, value in settings[same[0]].items())
        own = _one_row_a_step(path, words, axis, {record.line: rows[record] for record in same})
        own[-1] |= dict.fromkeys(logged[own[-1][axis or "epoch"]] - own[-1].keys(), math.nan)
        place = path / words.replace("/", "_")  # It is a file's name, and ALE/Pong-v5 has a slash.
        ended = _UNFINISHED.isdisjoint(map(str.lower, same[-1].cells))
        runs.append(RunLog(place, own, named | settings[same[0]], finished=ended, caveats=caveats))
    return runs


def _split_columns(table: Table, reading: Reading) -> tuple[dict[int, str], dict[int, str]]:
    """By their places, the keys of the settings and the headings of the values."""
    told = {name_key(key) for key in (*reading.by, reading.per) if key}
    keys, names, scores, numeric = {}, {}, {}, dict[int, str]()
    for at, heading in enumerate(table.headings):
        name, key = name_key(heading), heading.removeprefix("params.")
        is_score = columns.is_known(name) or _SCORE.search(name)
        if name in _REPEATS or name in told or key != heading:
            keys[at] = _REPEATS.get(name, key)
        elif name in map(name_key, [*reading.value, reading.step or "step"]):
            scores[at] = key
        elif name in _NAMES:
            names[at] = key
        elif not _REMARK.fullmatch(name):
            is_flag = not is_score and {*map(str.lower, table.cells(at))} & {"true", "false"}
            if is_flag or not table.is_numeric(at):
                keys[at] = key
            else:
                (scores if is_score else numeric)[at] = key
    seeds = [*names, *(at for at in keys if keys[at] in _REPEATS.values())]
    axes = [at for at, name in scores.items() if columns.is_counter(name) or name == reading.step]

    def count(*places: int) -> int:
        """How many combinations the settings and these columns have."""
        places += tuple(at for at in keys if at not in seeds)
        return len({tuple(map(row.cell, places)) for row in table.records})

    # A usual setting may also be logged as it changes, like a rate that follows a schedule.
    for at in [at for at, name in numeric.items() if SETTING.search(name)]:
        if count(at, *seeds) == count(*seeds) or count(at, *seeds, *axes) > count(*seeds, *axes):
            keys[at] = numeric.pop(at)
    for at in numeric if len(numeric | scores) - len(axes) > 1 and not reading.by else ():
        # It is the same along each run, and each of its numbers has several seeds.
        if 2 * count() < 2 * count(at) <= count(at, *seeds) == count(*seeds):
            raise UserError(
                f"{table.path}: {numeric[at]!r} may be a setting or a result; name it with --value "
                "if it is a result, or else name it and the other settings with --by"
            )
    # A run's name tells only repeats apart, if no two seeds share it and the settings say the rest.
    for at, key in names.items():
        is_id = len(set(table.cells(at))) == count(*seeds) and count() > 1
        if not is_id and (name_key(key) == "name" or not table.is_numeric(at)):
            keys[at] = key
        elif "seed" not in keys.values():
            keys[at] = "seed"
    return keys, numeric | scores


def _check_labels(path: Path, lines: dict[int, Settings], keys: list[str]) -> None:
    """Refuses a missing seed, and the lone text that merged cells leave. Each would be a run."""
    for line in (n for n in lines if "seed" in keys and is_missing(lines[n].get("seed", ""))):
        raise UserError(f"{path}, line {line}: the row has no seed; fill it in, or delete the row")
    for key in keys:
        others = [other for other in keys if other not in (key, *_REPEATS.values())]
        rest = {line: tuple(map(own.get, others)) for line, own in lines.items()}
        for same in group_by(lines, rest.__getitem__):
            counts = Counter(lines[line].get(key) for line in same)
            lone = [line for line in same if counts[lines[line].get(key)] == 1]
            if lone and counts[None] > 1:
                raise UserError(
                    f"{path}, line {lone[0]}: {key} is filled in here, and empty in the rows that "
                    "go with it; fill it in on every row, or call the column notes"
                )


def _one_row_a_step(path: Path, run: str, axis: str | None, lines: dict[int, Row]) -> list[Row]:
    """A run's rows in order of their steps. Two rows of one step must not disagree."""
    rows: dict[float, tuple[int, Row]] = {}
    for number, row in lines.items():
        step = row.get(axis, math.nan) if axis else 1
        if not math.isfinite(step):
            raise UserError(f"{path}, line {number}: the row has no {axis}; fill it in")
        first, merged = rows.setdefault(step, (number, {} if axis else {"epoch": 1}))
        if any(repr(merged.get(name, value)) != repr(value) for name, value in row.items()):
            raise UserError(
                f"{path}, lines {first} and {number} give different values for {run}; if a column "
                "of numbers is a setting, name it and the other settings with --by; if it counts "
                "progress, name it with --step; or else delete the wrong row"
            )
        merged |= row
    return [row for _, (_, row) in sorted(rows.items())]
