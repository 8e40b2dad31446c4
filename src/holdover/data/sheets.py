"""The rows of a CSV file, whichever program saved it."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from holdover.data.files import composed
from holdover.data.text import read_text
from holdover.errors import UserError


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
    text = composed(read_text(path, "data.labels", "CSV"))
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
