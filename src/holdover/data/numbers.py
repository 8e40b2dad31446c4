"""A list of numbers from a user's file."""

import re
from contextlib import suppress

import numpy as np

from holdover.data.files import PathLike, existing
from holdover.data.text import read_text
from holdover.errors import UserError, blame

_DECIMAL_COMMA = re.compile(r"(?<![\d.])(\d),(?=\d+(?:[eE][-+]?\d+)?(?![\d.]))")
_LIST = re.compile(r"[^\[\d]*\[([^\]]*)\][^\[\d]*")  # JSON, YAML or Python, named or not
_NO_HEADING = re.compile(r"\d*\.\d|\de-\d|^\W*(#|n/?a\b|null\b|none\b|-+\W*$)", re.IGNORECASE)


def read_numbers(path: PathLike, key: str) -> list[float]:
    """From a .npy file, a list in brackets, or one row or column of text under any heading."""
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
        with suppress(ValueError):
            return [[float(cell) for cell in re.findall(r"[^\s,]+", bracketed[1])]]
    rows: list[list[float]] = []
    for number, line in enumerate(text.splitlines(), start=1):
        content = _DECIMAL_COMMA.sub(r"\1.", re.sub(r"#(?![A-Z/]+[!?0]|N/A).*", "", line))
        cells = re.findall(r"""[^\s,;|"']+""", content)
        try:
            rows += [[float(cell) for cell in cells]] if cells else []
        except ValueError:
            if rows or _NO_HEADING.search(content):  # else a title or a heading
                raise UserError(
                    f"{where}, line {number}: expected only numbers, not {line.strip()[:40]}"
                ) from None
    return rows
