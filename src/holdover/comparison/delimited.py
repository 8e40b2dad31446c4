"""Tables of numbers, as a logger writes them and as a spreadsheet saves them again."""

import codecs
import csv
import logging
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from holdover.errors import UserError
from holdover.runs.folder import Row

_log = logging.getLogger(__name__)

_DELIMITERS = "\t,;|"
_LINES_ABOVE_HEADER = 20
_TRUTH = {"true": 1.0, "false": 0.0}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,250: thousands, or one and a quarter
_NUMBER = re.compile(r"[-+]?[\d.,]*([.,])\d+([eE][-+]?\d+)?%?")
_PLAIN = str.maketrans({"\u2212": "-"} | dict.fromkeys(" '\u2019"))


@dataclass(frozen=True)
class Table:
    preamble: str  # the text above the header
    rows: list[Row]  # a damaged row is empty, so that the others keep their places


def fold(name: str) -> str:
    """A column's name without what retyping changes: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def read_table(path: Path, known: Collection[str]) -> Table:
    """`known` holds folded column names. The line with the most of them is the header."""
    lines = re.split(r"\r*\n|\r", _read_text(path))
    if not any(line.strip() for line in lines):
        return Table("", [])
    start, delimiter = _find_header(path, lines, known)
    header = _split(lines[start], delimiter)
    while not header[-1]:
        header.pop()
    records = {
        number: _split(line, delimiter)
        for number, line in enumerate(lines[start + 1 :], start=start + 2)
        if line.strip(f' "{delimiter}')
    }
    whole = {
        number: cells
        for number, cells in records.items()
        if len(cells) >= len(header) and not any(cells[len(header) :])
    }
    _warn(path, [n for n in records if n not in whole], f"a row without {len(header)} cells")
    rows = _parse(path, header, whole, _decimal_mark(path, whole, delimiter))
    return Table(
        "\n".join(lines[:start]),
        [rows.get(number, {}) for number in records if rows.get(number) != {}],
    )


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return unicodedata.normalize("NFKC", text)  # full-width digits, no-break spaces


def _split(line: str, delimiter: str) -> list[str]:
    """One line at a time, so that a torn quote cannot swallow the rest of the file."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _find_header(path: Path, lines: list[str], known: Collection[str]) -> tuple[int, str]:
    scores = {
        (index, delimiter): sum(fold(cell) in known for cell in _split(line, delimiter))
        for index, line in enumerate(lines[:_LINES_ABOVE_HEADER])
        for delimiter in _DELIMITERS
    }
    best = max(scores, key=scores.__getitem__)
    if not scores[best]:
        raise UserError(
            f"{path} has no header with a known column, such as Epoch, time/total_timesteps "
            "or r,l,t; give the log as its tool wrote it"
        )
    return best


def _decimal_mark(path: Path, records: dict[int, list[str]], delimiter: str) -> str:
    """Taken from the first number that can be read only one way."""
    doubt = None
    for number, cells in records.items():
        for cell in cells:
            text = cell.translate(_PLAIN)
            if grouped := _GROUPED.fullmatch(text):
                doubt = doubt or ((number, cell) if grouped[1] == "," else None)
            elif match := _NUMBER.fullmatch(text):
                mark = match[1]
                return mark if text.count(mark) == 1 else ".,".replace(mark, "")
    if doubt and delimiter != ";":
        raise UserError(
            f"{path}, line {doubt[0]}: the comma in {doubt[1]} may mark decimals or thousands; "
            "save the file with decimal points and no thousands separators"
        )
    return "," if doubt else "."


def _parse(
    path: Path, header: list[str], records: dict[int, list[str]], mark: str
) -> dict[int, Row]:
    rows: dict[int, Row] = {number: {} for number in records}
    words = []
    for number, cells in records.items():
        for name, cell in zip(header, cells, strict=False):
            if name and cell:
                try:
                    rows[number][name] = _number(cell, mark)
                except ValueError:
                    words.append((number, name))
    # A column that holds only text is no damage.
    numeric = set().union(*rows.values())
    damaged = {number for number, name in words if name in numeric}
    _warn(path, sorted(damaged), "a cell that is not a number")
    return rows


def _number(cell: str, mark: str) -> float:
    thousands = ".,".replace(mark, "")
    text = cell.translate(_PLAIN)
    if thousands in text:
        text = re.sub(rf"(?<=\d)[{thousands}](?=\d{{3}}(\D|$))", "", text)
    text = text.replace(mark, ".")
    if text.endswith("%"):
        return float(text[:-1]) / 100
    if text.endswith((")", "-")):  # negatives in a spreadsheet's accounting formats
        return -float(text[:-1].removeprefix("("))
    return _TRUTH[text.lower()] if text.lower() in _TRUTH else float(text)


def _warn(path: Path, lines: list[int], fault: str) -> None:
    if lines:
        more = f" and {len(lines) - 1} more" if len(lines) > 1 else ""
        _log.warning("%s, line %d%s: %s was passed over", path, lines[0], more, fault)
