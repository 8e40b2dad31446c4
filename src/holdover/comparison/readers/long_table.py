"""A long table: many runs in one CSV, with a column for the seed and one for each setting."""

import math
import re
from collections import Counter
from pathlib import Path

from holdover.comparison.options import Reading
from holdover.comparison.readers import columns
from holdover.comparison.readers.counters import axis_of
from holdover.comparison.readers.naming import SETTING, foreign_settings, place_of
from holdover.comparison.run_log import RunLog, buckets
from holdover.comparison.settings import Settings
from holdover.errors import UserError
from holdover.formats.tables import Table, fold, is_missing, read_table
from holdover.runs.folder import Row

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


def lists_runs(heading: str) -> bool:
    return fold(heading) in (*_REPEATS, "run", "runid")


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
    steps = buckets(rows.values(), lambda row: row.get(axis or "", 1))
    logged = {same[0].get(axis or "", 1): set().union(*same) for same in steps}
    runs = []
    for same in buckets(table.records, lambda record: tuple(settings[record].items())):
        words = " ".join(f"{key}={value}" for key, value in settings[same[0]].items())
        own = _one_row_a_step(path, words, axis, {record.line: rows[record] for record in same})
        own[-1] |= dict.fromkeys(logged[own[-1][axis or "epoch"]] - own[-1].keys(), math.nan)
        place = path / words.replace("/", "_")  # It is a file's name, and ALE/Pong-v5 has a slash.
        ended = _UNFINISHED.isdisjoint(map(str.lower, same[-1].cells))
        runs.append(RunLog(place, own, named | settings[same[0]], finished=ended, caveats=caveats))
    return runs


def _split_columns(table: Table, reading: Reading) -> tuple[dict[int, str], dict[int, str]]:
    """By their places, the keys of the settings and the headings of the values."""
    told = {fold(key) for key in (*reading.by, reading.per) if key}
    keys, names, scores, numeric = {}, {}, {}, dict[int, str]()
    for at, heading in enumerate(table.headings):
        name, key = fold(heading), heading.removeprefix("params.")
        is_score = columns.is_known(name) or _SCORE.search(name)
        if name in _REPEATS or name in told or key != heading:
            keys[at] = _REPEATS.get(name, key)
        elif name in map(fold, [*reading.value, reading.step or "step"]):
            scores[at] = key
        elif name in _NAMES:
            names[at] = key
        elif not _REMARK.fullmatch(name):
            is_flag = not is_score and {*map(str.lower, table.cells(at))} & {"true", "false"}
            (keys if is_flag or not table.is_numeric(at) else scores if is_score else numeric)[
                at
            ] = key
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
        if not is_id and (fold(key) == "name" or not table.is_numeric(at)):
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
        for same in buckets(lines, rest.__getitem__):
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
