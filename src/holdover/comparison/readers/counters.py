"""Steps, epochs and the clock of a log, made to count from the start of the whole run."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from holdover.comparison.run_log import STEP_AXES
from holdover.runs.folder import Row

_log = logging.getLogger(__name__)

CLOCK = "total_time"
COUNTERS = (*STEP_AXES, CLOCK)
RESTARTED = "the counters restarted in the log, so its parts were added up"
REWOUND = "the log goes back to an earlier step, so the later rows replace those that they repeat"
_NEARBY = 5  # This many rows after a fall show how far apart the log's rows lie.


def drop_torn_end(path: Path, rows: list[Row]) -> None:
    """Empties a last row that a kill cut inside its last cell, which shows as a shrunk counter."""
    series = [_values(rows, name) for name in COUNTERS if rows and name in rows[-1]]
    shrunk = sum(len(values) > 1 and values[-1] < values[-2] for values in series)
    if shrunk == 1 and not path.read_bytes().rstrip(b"\0").endswith((b"\n", b"\r")):
        _log.warning("%s: the last row is torn and was passed over", path)
        rows[-1].clear()


def join_parts(rows: list[Row], counters: Sequence[str] = COUNTERS) -> tuple[str, ...]:
    """Mends, in place, a log whose counters fall, and returns remarks on what it found.

    A counter that falls back to its start was reset, as by a second call of `learn()` or `fit()`,
    and goes on from its total so far. If the steps fall back only part of the way, training was
    resumed from a checkpoint, and the rows after that checkpoint are replaced.
    """
    counters = [name for name in counters if any(name in row for row in rows)]
    lead = next((name for name in counters if name != CLOCK), None)
    steps = _values(rows, lead)
    if len(steps) > 2 and all(a > b for a, b in pairwise(steps)):  # It was sorted newest first.
        rows.reverse()
    joined, *later = _parts(rows, counters, lead)
    offsets = dict.fromkeys(counters, 0.0)
    remarks: dict[str, None] = {}
    for part in later:
        before, after = _values(joined, lead), _values(part, lead)
        fell = bool(lead and before and after and after[0] + offsets[lead] <= before[-1])
        rewound = fell and not _starts_anew(before, after)
        if lead and rewound:
            while joined and joined[-1].get(lead, np.inf) >= after[0] + offsets[lead]:
                joined.pop()
        remarks[REWOUND if rewound else RESTARTED] = None
        for name in counters:
            if _was_reset(name, joined, part, offsets[name], lead, fell):
                offsets[name] = _values(joined, name)[-1]
            for row in part:
                if name in row:
                    row[name] += offsets[name]
        joined += part
    rows[:] = joined
    return tuple(remarks)


def count_epochs_from_one(rows: list[Row]) -> None:
    first = next((index for index, row in enumerate(rows) if "epoch" in row), None)
    if first is not None and rows[first]["epoch"] <= rows[:first].count({}):
        for row in rows:
            if "epoch" in row:
                row["epoch"] += 1


def add_epochs_and_times(rows: list[Row]) -> dict[str, str]:
    """Gives each row an epoch and, if the log has a clock, its times. Returns the caveat."""
    counted, timed = bool(_values(rows, "epoch")), bool(_values(rows, CLOCK))
    epoch = 0.0
    for row in rows:
        # Where the log counts no epochs, each reading of the clock ends one.
        ends_one = not counted and (not row or not timed or CLOCK in row)
        epoch = row.get("epoch", epoch + ends_one)
        if row:
            row["epoch"] = epoch
    if not timed:
        return {}
    start = {"epoch": 0.0, CLOCK: 0.0}
    for row in {row["epoch"]: row for row in rows if CLOCK in row}.values():
        epochs, seconds = row["epoch"] - start["epoch"], row[CLOCK] - start[CLOCK]
        if epochs > 0 and seconds >= 0:
            row.setdefault("epoch_time", seconds / epochs)
            start = row
    fill_clock(rows)
    return {"epoch_time": "is derived from the total time, so it includes evaluation"}


def fill_clock(rows: list[Row]) -> None:
    """Interpolates the time of rows that have only steps, as Stable-Baselines3's evaluations do."""
    stepped = [row for row in rows if "env_steps" in row]
    if timed := [(row["env_steps"], row[CLOCK]) for row in stepped if CLOCK in row]:
        steps, times = np.transpose(timed)
        for row in stepped:
            if CLOCK not in row:
                row[CLOCK] = float(np.interp(row["env_steps"], steps, times))


def _values(rows: list[Row], name: str | None) -> list[float]:
    return [row[name] for row in rows if name in row]


def _parts(rows: list[Row], counters: list[str], lead: str | None) -> list[list[Row]]:
    """Cuts the log wherever a counter falls, or a new call repeats the first row's steps."""
    parts: list[list[Row]] = [[]]
    latest: Row = {}
    first: Row = {}
    for row in rows:
        falls = any(row[name] < latest[name] for name in counters if name in row and name in latest)
        repeats = (
            lead == "env_steps"
            and CLOCK in counters
            and CLOCK in row
            and 0 < row.get(lead, 0) == first.get(lead)
            and row.get("epoch") == first.get("epoch")
        )
        if falls or repeats:
            parts.append([])
            latest, first = {}, {}
        parts[-1].append(row)
        latest |= row
        first = first or (row if CLOCK in row else {})
    return parts


def _starts_anew(before: list[float], after: list[float]) -> bool:
    """Whether the first step after a fall lies about one row from zero."""
    gaps = [b - a for near in (before[-2:], after[:_NEARBY]) for a, b in pairwise(near)]
    return after[0] <= 1.5 * max([min(before[0], 2 * max(gaps, default=np.inf)), *gaps])


def _was_reset(
    name: str, joined: list[Row], part: list[Row], offset: float, lead: str | None, fell: bool
) -> bool:
    """Whether a counter starts again in `part`, where the steps in `lead` may have fallen."""
    before, after = _values(joined, name), _values(part, name)
    if not before or not after:
        return False
    gain = after[0] + offset - before[-1]
    if gain < 0 or not fell:
        return gain < 0
    if name != CLOCK:
        return gain == 0 and name in (lead, "epoch")
    # A clock that was reset can show more than it did before: the pace so far tells which it is.
    done, first = _values(joined, lead), next(row for row in part if CLOCK in row)
    if not done or not done[-1] or lead not in first:
        return False
    expected = before[-1] / done[-1] * (first[lead] - done[-1])
    return abs(after[0] - expected) < abs(gain - expected)
