"""Writing tables that a spreadsheet opens safely."""

import csv
import re
from collections.abc import Iterable
from typing import TextIO

from holdover.errors import printable

_FORMULA = re.compile(r"\s*(?![-+]\d+(\.\d+)?$)[=+@-]")


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Quotes all text, and puts an apostrophe before any that a spreadsheet would run."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return f"'{printable(cell)}" if _FORMULA.match(cell) else printable(cell)
