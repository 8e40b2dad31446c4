"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from contextlib import suppress

_PLAIN = str.maketrans({"\u2212": "-"} | dict.fromkeys(" '\u2019"))
_TRUTH = {"true": 1.0, "false": 0.0}
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1,250: thousands, or one and a quarter
_THOUSANDS = re.compile(r"[-+]?\d{1,3}([.,])\d{3}(\1\d{3})+")
_FRACTION = re.compile(r"[-+(]?(?:\d{1,3}(?:[.,]\d{3})+|\d*)([.,])\d+(?:[eE][-+]?\d+)?[-%)]?")


def parse_number(cell: str, mark: str = ".") -> float:
    """Also reads 1,250.5, 25%, (4.5) and TRUE. `mark` is the decimal mark. Raises ValueError."""
    if mark == ".":
        try:
            return float(cell)  # Nearly every cell of a long log ends here.
        except ValueError:
            pass
    text = re.sub(rf"(?<=\d)(?!\{mark})[.,](?=\d{{3}}(\D|$))", "", _plain(cell)).replace(mark, ".")
    if text.endswith("%"):
        return float(text[:-1]) / 100
    if text.endswith((")", "-")):  # A spreadsheet's accounting formats write negatives like this.
        return -float(text[:-1].removeprefix("("))
    return _TRUTH[text.lower()] if text.lower() in _TRUTH else float(text)


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark. 64_64 is a name."""
    for mark in ".," if cell and "_" not in cell else "":
        with suppress(ValueError):
            parse_number(cell, mark)
            return True
    return False


def decimal_mark(cell: str) -> str | None:
    """The mark that a cell proves, "?" if its comma could also group thousands, or else None."""
    text = _plain(cell)
    if match := _AMBIGUOUS.fullmatch(text):
        return "?" if match[1] == "," else None
    if match := _THOUSANDS.fullmatch(text):
        return ".,".replace(match[1], "")
    match = _FRACTION.fullmatch(text)
    return match[1] if match else None


def numbers_in(line: str) -> list[float]:
    """The numbers on a line that has no fixed delimiter. Raises ValueError for anything else."""
    numbers = []
    for cell in re.split(r"""["'],|[\s;|"']""", line):
        cell = cell.rstrip(",")
        if cell.count(",") == 1 and "." not in cell and not re.search("[eE].*,", cell):
            numbers.append(parse_number(cell, ","))
        else:
            numbers += map(parse_number, filter(None, cell.split(",")))
    return numbers


def _plain(cell: str) -> str:
    """NFKC turns full-width digits and no-break spaces into ordinary ones."""
    return unicodedata.normalize("NFKC", cell).translate(_PLAIN)
