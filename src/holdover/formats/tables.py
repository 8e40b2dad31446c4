"""Delimited tables, as a program writes them and as a spreadsheet saves them again."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from holdover.errors import UserError
from holdover.formats.numbers import decimal_mark, parse_number
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

_DELIMITERS = "\t;,|"  # The first one wins a tie, because a comma may also mark decimals.
_TITLE_ROWS = 20  # The header is looked for in this many rows.
_MISSING = re.compile(r"|-+|[?.]|<?n/?a>?|n\.a\.?|-?nan|null|none|#[a-z/0 ]+[!?]|#n/?a", re.I)


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]  # trimmed

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


@dataclass(frozen=True)
class Table:
    """A table's rows that are not empty. Without a known heading, all of them are in `rows`."""

    path: Path
    delimiter: str
    titles: list[Row]  # the rows above the header
    header: Row | None
    rows: list[Row]

    @property
    def headings(self) -> tuple[str, ...]:
        return self.header.cells[: self.header.width] if self.header else ()

    def numbers(self, columns: Collection[str] | None = None) -> list[dict[str, float]]:
        """Each row's numbers by heading, from `columns` or from all. A bad row gets a warning.

        The result is as long as `rows`. A row of the wrong length or without numbers is empty.
        """
        width = len(self.headings)
        chosen = [
            (i, name)
            for i, name in enumerate(self.headings)
            if name and (columns is None or name in columns)
        ]
        whole = [row for row in self.rows if self.is_whole(row)]
        mark = self.decimal_mark(whole, [i for i, _ in chosen])
        found: dict[int, dict[str, float]] = {row.line: {} for row in whole}
        words = []
        for row in whole:
            for i, name in chosen:
                if cell := row.cells[i]:
                    try:
                        found[row.line][name] = parse_number(cell, mark)
                    except ValueError:
                        words.append((row.line, name))
        torn = {row.line for row in self.rows} - set(found)
        self._warn(torn, f"a row without {width} cells")
        numeric = set().union(*found.values())  # A column of only text gets no warning.
        self._warn({line for line, name in words if name in numeric}, "a cell that is not a number")
        return [found.get(row.line, {}) for row in self.rows]

    def is_whole(self, row: Row) -> bool:
        """Whether the row has a cell, empty or not, under each heading, and nothing beyond."""
        return row.width <= (self.header.width if self.header else 0) <= len(row.cells)

    def decimal_mark(self, rows: Sequence[Row], columns: Sequence[int]) -> str:
        """The first number that can be read in only one way decides for the whole table."""
        doubt = None
        for line, cell in ((row.line, row.cells[i]) for row in rows for i in columns):
            if (mark := decimal_mark(cell)) == "?":
                doubt = doubt or f"line {line}: the comma in {cell}"
            elif mark:
                return mark
        if doubt and self.delimiter != ";":
            raise UserError(
                f"{self.path}, {doubt} may mark decimals or thousands; "
                "save the file with decimal points and no thousands separators"
            )
        return "," if doubt else "."

    def _warn(self, lines: Collection[int], fault: str) -> None:
        if lines:
            more = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
            log.warning(f"{self.path}, line {min(lines)}{more}: {fault} was passed over")


def read_table(
    path: Path,
    is_heading: Callable[[str], bool],
    *,
    key: str = "",
    multiline: bool = False,
    first_lines: int | None = None,
) -> Table:
    """Reads a table whose cells are separated by tabs, semicolons, commas or bars.

    Args:
        path: The file.
        is_heading: Whether a cell is a known heading. The first row with the most is the header.
        key: The option that named the file, for messages.
        multiline: Whether a quoted cell may span lines. Leave this off for logs, where a torn
            quote would swallow the rows after it.
        first_lines: If given, no more lines than these are parsed.
    """
    text = unicodedata.normalize("NFC", read_text(path, key, "CSV"))
    lines = io.StringIO(text.replace("\r\r\n", "\n"), newline=None).readlines()[:first_lines]

    def headings(row: Row) -> int:
        return sum(is_heading(cell) for cell in row.cells if cell)

    def fit(delimiter: str) -> tuple[bool, int]:
        """Whether the delimiter yields a header, and how many lines it cuts into equal parts."""
        rows = [row for row in _by_line(sample, delimiter) if len(row.cells) > 1]
        widths = Counter(len(row.cells) for row in rows)
        return any(headings(row) > 1 for row in rows[:_TITLE_ROWS]), max(widths.values(), default=0)

    sample = [line for line in lines if line.strip(f'{_DELIMITERS}" \n')][:200]
    used = [delimiter for delimiter in _DELIMITERS if any(delimiter in line for line in sample)]
    delimiter = max(used, key=fit) if len(used) > 1 else (used or [","])[0]
    parsed = _by_record(lines, delimiter, path) if multiline else _by_line(lines, delimiter)
    rows = [row for row in parsed if any(row.cells)]
    counts = [headings(row) for row in rows[:_TITLE_ROWS]]
    if not any(counts):
        return Table(path, delimiter, [], None, rows)
    at = counts.index(max(counts))
    return Table(path, delimiter, rows[:at], rows[at], rows[at + 1 :])


@lru_cache(maxsize=4096)  # The logs of many runs repeat the same few headings.
def fold(heading: str) -> str:
    """A heading without what retyping changes: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading)).casefold()


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds what R, pandas, SQL or a spreadsheet write for no value."""
    return bool(_MISSING.fullmatch(cell))


def _by_line(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    for number, line in enumerate(lines, start=1):
        try:
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        except csv.Error:  # A crash can leave a block of zeros that is too long for a cell.
            cells = [line]
        yield Row(number, tuple(map(str.strip, cells)))


def _by_record(lines: Sequence[str], delimiter: str, path: Path) -> list[Row]:
    # An unclosed quote swallows all rows after it, which shows when the added last row is gone.
    reader = csv.reader([*lines, "\0"], delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, tuple(map(str.strip, cells))))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}; is a quote left open?") from error
    if rows[-1].cells != ("\0",):
        raise UserError(f"{path}, line {rows[-1].line}: a quote is never closed")
    return rows[:-1]
