"""The cells of a label table, read as ticks, as lists of labels or as numbers."""

import logging
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from holdover.data.faults import refuse
from holdover.data.labels import encode
from holdover.data.targets import LARGEST_NUMBER, Targets
from holdover.errors import UserError
from holdover.formats.numbers import parse_number
from holdover.formats.tables import Row, Table

log = logging.getLogger(__name__)

T = TypeVar("T")

_TICKS = dict.fromkeys(("1", "+1", "true", "yes", "x"), True)
_TICKS |= dict.fromkeys(("0", "-1", "\N{MINUS SIGN}1", "false", "no"), False)


def text_of(cell: str) -> str:
    """The cell's text, with 2.0 read as 2: pandas writes it so in a column with a gap."""
    cell = " ".join(cell.split())
    whole = re.fullmatch(r"(-?\d+)(?:[.,]0{1,2})?", cell)
    return unicodedata.normalize("NFKC", whole[1]) if whole else cell


def tick_of(cell: str) -> bool | None:
    """Whether the cell says that its column's class applies, or None if it says neither."""
    return _TICKS.get(unicodedata.normalize("NFKC", text_of(cell)).lower())


def read_ticks(table: Table, rows: Sequence[Row], columns: Sequence[int]) -> np.ndarray:
    """A boolean for each row and column. An empty cell is false."""

    def read(cell: str) -> bool | None:
        return tick_of(cell or "0")

    if {"0", "-1"} <= {text_of(row.cell(column)) for row in rows for column in columns}:
        raise UserError(
            f"{table.path.name}: its ticks are -1, 0 and 1, so one of them may mean unsure; "
            "write only 0 and 1, or use task=regress if they are numbers to predict"
        )
    advice = "; columns of numbers to predict need task=regress"
    return np.array(_read(table, rows, columns, read, "0 or 1", advice))


def read_numbers(table: Table, rows: Sequence[Row], columns: Sequence[int]) -> np.ndarray:
    """A number for each row and column."""
    mark = table.decimal_mark(rows, columns)

    def read(cell: str) -> float | None:
        try:
            number = parse_number(cell, mark)
        except ValueError:
            return None
        return number if abs(number) <= LARGEST_NUMBER else None

    return np.array(_read(table, rows, columns, read, f"a number up to {LARGEST_NUMBER}"))


def read_lists(cells: Sequence[str], separator: str | None, where: object) -> Targets:
    """From cells such as `big|lobed` or `['big', 'lobed']`. An empty cell lists no class."""
    pattern = re.escape(separator) if separator else "[|;,]"
    lists = [_items(cell, pattern) for cell in cells]
    numbers, classes = encode([item for items in lists for item in items])
    ticks = np.zeros((len(cells), len(classes)), bool)
    ticks[np.repeat(range(len(cells)), list(map(len, lists))), numbers] = True
    if empty := cells.count(""):
        log.warning(f"{where}: no class applies to the {empty:,} images whose cell is empty")
    if not separator and max(map(len, lists)) == 1 and any(" " in name for name in classes):
        log.warning(f"{where}: no cell lists two labels; if spaces part them, set data.separator")
    return Targets(ticks, classes)


def _items(cell: str, pattern: str) -> list[str]:
    items = re.split(pattern, cell)
    if cell.startswith("[") and cell.endswith("]"):  # pandas writes a Python list like this.
        items = [item.strip().strip("'\"") for item in re.split(pattern, cell[1:-1])]
    return list(filter(None, map(text_of, items)))


def _read(
    table: Table,
    rows: Sequence[Row],
    columns: Sequence[int],
    read: Callable[[str], T | None],
    wanted: str,
    advice: str = "",
) -> list[list[T | None]]:
    values = [[read(row.cell(column)) for column in columns] for row in rows]
    faults = [
        f"{table.path.name}, line {row.line}: "
        f"'{row.cell(columns[own.index(None)])}' is not {wanted}"
        for row, own in zip(rows, values, strict=True)
        if None in own
    ]
    refuse(faults, advice, most=5)
    return values
