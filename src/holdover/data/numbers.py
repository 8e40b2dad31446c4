"""A list of numbers from a user's file."""

import logging
import re

import numpy as np

from holdover.data.files import PathLike, existing, some
from holdover.errors import UserError, blame
from holdover.formats.numbers import numbers_in
from holdover.formats.tables import is_missing
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

_LIST = re.compile(r"[^\[\d]*\[([^\]]*)\][^\[\d]*")  # JSON, YAML or Python, named or not
_COMMENT = re.compile(r"#(?![A-Z/]+[!?0]|N/A).*")  # A spreadsheet's #DIV/0! is no comment.
_FRACTION = re.compile(r"\.\d|\de-\d")
_EMPTY_CELL = re.compile(r"""\d["']? *[,;|\t][ "']*[,;|\t]\W*\d""")  # between two numbers
_EMPTY_START = re.compile(r"""[ "']*[,;]""")


def read_numbers(path: PathLike, key: str) -> list[float]:
    """Reads a .npy file, a list in brackets, or one row or column of text under any heading."""
    file = existing(path, key)
    if file.suffix.lower() == ".npy":
        with blame(f"{key}: cannot read {file}"):
            array = np.atleast_1d(np.load(file).astype(float).squeeze())
        rows = [np.atleast_1d(row).tolist() for row in array]
    else:
        rows = _rows(read_text(file, key), f"{key}: {file}")
    if not rows:
        raise UserError(f"{key}: {file} holds no numbers")
    if len(rows) > 1 and max(map(len, rows)) > 1:
        raise UserError(f"{key}: {file} is a table; keep only the one row or column")
    return [number for row in rows for number in row]


def _rows(text: str, where: str) -> list[list[float]]:
    if bracketed := _LIST.fullmatch(text):
        text = " ".join(bracketed[1].split())
    rows: dict[int, list[float]] = {}
    gaps: list[int] = []
    blanks: list[int] = []
    has_heading = False
    for number, line in enumerate(text.splitlines(), start=1):
        content = _COMMENT.sub("", line).strip()
        try:
            numbers = numbers_in(content)
        except ValueError:
            if rows or _FRACTION.search(content) or is_missing(content.strip("\"',;|")):
                raise UserError(
                    f"{where}, line {number}: expected only numbers, not {line.strip()[:40]}"
                ) from None
            # This line is a title or a heading, and the numbers have yet to begin.
            gaps, blanks, has_heading = [], [], True
            continue
        if content in ('""', "''") or _EMPTY_CELL.search(content):
            gaps.append(number)
        if numbers:
            rows[number] = numbers
        elif (rows or has_heading) and "#" not in line:
            blanks.append(number)
    if rows and gaps:
        raise UserError(f"{where}, line {gaps[0]}: a cell is empty; write its number there")
    # A spreadsheet saves an empty cell of a lone column as a blank line. It may also be layout.
    last = max(rows, default=0)
    if inner := [number for number in blanks if number < last]:
        log.warning(f"{where}: blank lines ({some(inner)}) were passed over; is a number missing?")
    if len(rows) == 1 and _EMPTY_START.match(text.splitlines()[last - 1]):
        log.warning(f"{where}, line {last}: its first cell is empty; is a number missing?")
    return list(rows.values())
