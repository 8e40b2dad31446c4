"""The rows of a CSV file, whichever program saved it."""

import codecs
import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from holdover.data.files import composed
from holdover.errors import UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]  # trimmed, without the empty ones at the end

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def read_rows(path: Path) -> list[Row]:
    """The rows that are not empty, titles and header included."""
    text = composed(_text(path))
    sample = "\n".join([line for line in text.splitlines() if line.strip(",;\t| ")][:200])
    delimiter = max("\t;,|", key=lambda delimiter: _regularity(sample, delimiter))
    rows = _parse(text, delimiter, path)
    if not any(row.filled > 1 for row in rows):
        raise UserError(
            f"data.labels: {path} needs a column of images and one of labels, "
            "separated by commas, semicolons or tabs"
        )
    return rows


def words(heading: str) -> list[str]:
    """Image ID, image_id and imageId are one heading."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def _text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise UserError(f"data.labels: {path} cannot be read: {error.strerror}") from error
    if raw.startswith(_SPREADSHEETS):
        raise UserError(f"data.labels: {path} is a workbook or an archive; save it as CSV")
    encodings = [name for mark, name in _MARKS if raw.startswith(mark)][:1]
    if not encodings and raw.count(0) > len(raw) / 4:  # UTF-16 without its mark
        encodings = ["utf-16-le" if raw[1::2].count(0) > raw[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            # Joined files have marks in the middle, exports pad with NUL, and DOS ends with Ctrl-Z.
            return re.sub("[\ufeff\0\x1a]", "", raw.decode(encoding))
        except UnicodeDecodeError:
            continue
    raise UserError(f"data.labels: {path} is not text in a known encoding; save it as UTF-8")


def _regularity(sample: str, delimiter: str) -> int:
    """How many lines this delimiter cuts into the same number of cells."""
    try:
        widths = Counter(map(len, csv.reader(sample.split("\n"), delimiter=delimiter)))
    except csv.Error:
        return 0
    return max((count for width, count in widths.items() if width > 1), default=0)


def _parse(text: str, delimiter: str, path: Path) -> list[Row]:
    # A quote that is never closed would swallow the rows after it. This last row proves none did.
    lines = io.StringIO(f"{text}\n\0", newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(line, tuple(cells)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}; is a quote left open?") from error
    if rows[-1].cells != ("\0",):
        raise UserError(f"{path}, line {rows[-1].line}: a quote is never closed")
    return rows[:-1]
