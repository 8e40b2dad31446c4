"""Delimited tables, as a program writes them and as a spreadsheet saves them again."""

import csv
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import filterfalse, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from holdover.errors import UserError, printable
from holdover.formats.numbers import decimal_mark, is_number, parse_number
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

_DELIMITERS = "\t;,| "  # The first one wins a tie, because a comma may also mark decimals.
_TITLE_ROWS = 20  # The header is looked for in this many rows.
_SAMPLE = 200  # This many lines tell the delimiter, and this many cells what a column holds.
_TOTALS = ("total", "totals", "grandtotal", "sum", "mean", "average")
_MISSING = re.compile(r"|-+|[?.]|<?n/?a>?|n\.a\.?|-?nan|null|none|#[a-z/0 ]+[!?]|#n/?a", re.I)

_FORMULA = re.compile(r"\s*(?![-+]\d+(\.\d+)?$)[=+@-]")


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
    ends_midline: bool = False  # The last line has no line break, as when its writer was killed.

    @property
    def headings(self) -> tuple[str, ...]:
        return self.header.cells[: self.header.width] if self.header else ()

    @cached_property
    def records(self) -> list[Row]:
        """The rows of a table of numbers, without notes, repeated headers and a torn last line."""
        names = Counter(heading.casefold() for heading in self.headings if heading)
        twice = [name for name, count in names.items() if count > 1]
        if twice:
            raise UserError(f"{self.path} has two columns called {printable(twice[0])}; rename one")
        rows, width = [row for row in self.rows if not self._is_note(row)], len(self.headings)
        if self.ends_midline and rows and rows[-1] is self.rows[-1] and len(rows[-1].cells) < width:
            log.warning(f"{self.path}, line {rows.pop().line} is torn and was passed over")
        # Some programs leave out the empty cells at the end of a row, and people leave out a note.
        short = [row for row in rows if len(row.cells) < width]
        lacking = (cell for row in rows for cell in row.cells[len(short[0].cells) :])
        if len(short) != 1 or not any(map(is_number, lacking)):
            short = []
        misfits = short + [row for row in rows if row.width > width]
        if misfits:
            raise UserError(
                f"{self.path}, line {misfits[0].line}: {len(misfits[0].cells)} cells under "
                f"{width} headings; mend the row or delete it"
            )
        for cell in rows[-1].cells if rows else ():
            if name_key(cell) in _TOTALS and sum(cell in row.cells for row in rows) == 1:
                raise UserError(f"{self.path}, line {rows[-1].line} sums up the others; delete it")
        return rows

    def labels(self, names: Mapping[int, str], mark: str) -> list[dict[str, str]]:
        """Each record's texts from some columns, under these names. `mark` is the decimal mark.

        Cells that differ only in form, as SAC and sac or 1 and 1.0 do, take the usual spelling.
        """
        spellings = {}
        for column in names:
            usual: dict[str, str] = {}
            for cell, _ in Counter(row.cell(column) for row in self.records).most_common():
                text = " ".join(unicodedata.normalize("NFKC", cell).split())
                if re.fullmatch(rf"-?\d*[.{mark}]\d+|-?\d+([.{mark}]\d+)?[eE][-+]?\d+", text):
                    text = str(parse_number(text, mark)).removesuffix(".0")
                spellings[column, cell] = usual.setdefault(text.casefold().rstrip("."), text)
        return [
            {name: spellings[i, row.cell(i)] for i, name in names.items() if row.cell(i)}
            for row in self.records
        ]

    def cells(self, column: int) -> list[str]:
        """What the records hold in a column, without the missing values."""
        return [row.cell(column) for row in self.records if not is_missing(row.cell(column))]

    def is_numeric(self, column: int) -> bool:
        """Whether at least half of a column's first values are numbers."""
        cells = (row.cell(column) for row in self.records)
        first = list(islice(filterfalse(is_missing, cells), _SAMPLE))
        return 2 * sum(map(is_number, first)) >= len(first)

    def numbers(self, columns: Collection[str] | None = None) -> list[dict[str, float]]:
        """The numbers by heading of each of `rows`, from `columns` or from all that hold numbers.

        A row that is not among the records is empty. A word among numbers is an error.
        """
        chosen = {
            i: name
            for i, name in enumerate(self.headings)
            if name and (self.is_numeric(i) if columns is None else name in columns)
        }
        mark = self.decimal_mark(self.records, list(chosen))
        found: dict[int, dict[str, float]] = {row.line: {} for row in self.rows}
        for row in self.records:
            for i, name in chosen.items():
                cell = row.cell(i)
                if not cell:
                    continue
                try:
                    found[row.line][name] = parse_number(cell, mark)
                except ValueError:
                    if not is_missing(cell):
                        raise UserError(
                            f"{self.path}, line {row.line}: '{printable(cell[:40])}' under "
                            f"{printable(name)} is not a number; mend it, or leave the cell empty"
                        ) from None
        return list(found.values())

    def decimal_mark(self, rows: Sequence[Row], columns: Sequence[int]) -> str:
        """The first number that can be read in only one way decides for the whole table."""
        doubt = None
        for line, cell in ((row.line, row.cell(i)) for row in rows for i in columns):
            mark = decimal_mark(cell)
            if mark == "?":
                doubt = doubt or f"line {line}: the comma in {cell}"
            elif mark:
                return mark
        if doubt and self.delimiter != ";":
            raise UserError(
                f"{self.path}, {doubt} may mark decimals or thousands; "
                "save the file with decimal points and no thousands separators"
            )
        return "," if doubt else "."

    def _is_note(self, row: Row) -> bool:
        """Whether the row is a comment, a line of units, or the header once more."""
        if any(map(is_number, row.cells)):
            return False
        if row.cells[: row.width] == self.headings:
            return True
        if len(set(row.cells) & set(self.headings) - {""}) > 1:
            raise UserError(
                f"{self.path}, line {row.line}: another table begins here, with other columns; "
                "give it a file of its own"
            )
        has_digits = any(map(str.isdigit, "".join(row.cells)))
        return not has_digits or row.filled == 1 or row.cells[0].startswith("#")


def read_table(
    path: Path,
    is_heading: Callable[[str], bool],
    *,
    key: str = "",
    first_lines: int | None = None,
) -> Table:
    """Reads a table whose cells are separated by tabs, semicolons, commas, bars or spaces.

    Args:
        path: The file.
        is_heading: Whether a cell is a known heading. The first row with the most is the header.
        key: The option that named the file, for messages.
        first_lines: If given, only these are parsed, each as one row, to see what the file is.
    """
    text = unicodedata.normalize("NFC", read_text(path, key, "CSV"))
    lines = io.StringIO(text.replace("\r\r\n", "\n"), newline=None).readlines()[:first_lines]

    def headings(row: Row) -> int:
        return sum(is_heading(cell) for cell in row.cells if cell)

    delimiter = _delimiter(lines, headings)
    parsed = _by_line(lines, delimiter) if first_lines else _by_record(lines, delimiter, path)
    rows = [row for row in parsed if any(row.cells)]
    counts = [headings(row) for row in rows[:_TITLE_ROWS]]
    if not any(counts):
        return Table(path, delimiter, [], None, rows)
    at = counts.index(max(counts))
    ends_midline = not text.endswith(("\n", "\r"))
    return Table(path, delimiter, rows[:at], rows[at], rows[at + 1 :], ends_midline)


@lru_cache(maxsize=4096)  # The logs of many runs repeat the same few headings.
def name_key(heading: str) -> str:
    """A heading without what retyping changes: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading)).casefold()


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or holds what R, pandas, SQL or a spreadsheet write for no value."""
    return bool(_MISSING.fullmatch(cell))


def _delimiter(lines: Sequence[str], headings: Callable[[Row], int]) -> str:
    """The one that yields a header, and then the one that cuts most lines into equal parts."""
    sample = list(islice((line for line in lines if line.strip(f'{_DELIMITERS}"\n')), _SAMPLE))

    def fit(delimiter: str) -> tuple[bool, float]:
        rows = [row for row in _by_line(sample, delimiter) if len(row.cells) > 1]
        alike = max(Counter(len(row.cells) for row in rows).values(), default=0)
        if delimiter != " ":
            return any(headings(row) > 1 for row in rows[:_TITLE_ROWS]), alike
        # Names and titles have spaces too, so spaces need stronger evidence.
        plain = [row for row in rows[:_TITLE_ROWS] if not re.search("[\t;,|]", "".join(row.cells))]
        return any(headings(row) > 1 for row in plain) and 2 * alike > len(sample), alike / 2

    used = [delimiter for delimiter in _DELIMITERS if any(delimiter in line for line in sample)]
    return max(used, key=fit) if len(used) > 1 else (used or [","])[0]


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


def write_csv(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    """Quotes all text, and puts an apostrophe before any that a spreadsheet would run."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return f"'{printable(cell)}" if _FORMULA.match(cell) else printable(cell)
