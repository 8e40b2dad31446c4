"""Reading metrics.jsonl, which holds one row an epoch."""

import json
import logging
from contextlib import suppress
from pathlib import Path

Row = dict[str, float]

_log = logging.getLogger(__name__)


def read_rows(path: Path) -> list[Row]:
    """The rows of a log, or none if it is absent. A line that a kill has torn is passed over."""
    lines = read_lines(path)
    with suppress(ValueError, RecursionError):  # One call for a sound log is much faster.
        rows = json.loads(b"[%b]" % b",".join(lines))
        if len(rows) == len(lines) and all(map(_is_row, rows)):
            return rows
    rows = []
    for number, line in enumerate(lines, start=1):
        row = None
        with suppress(ValueError, RecursionError):
            row = json.loads(line)
        if _is_row(row):
            rows.append(row)
        elif line.strip():
            _log.warning("%s, line %d, is damaged and was passed over", path, number)
    return rows


def read_lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.exists() else []


def _is_row(parsed: object) -> bool:
    return isinstance(parsed, dict) and type(parsed.get("epoch")) in (int, float)
