"""A list of numbers from a user's file."""

import re

import numpy as np

from holdover.data.files import PathLike, existing
from holdover.data.text import read_text
from holdover.errors import UserError, blame

_DECIMAL_COMMA = re.compile(r"(?<![\d.])(\d),(?=\d+(?:[eE][-+]?\d+)?(?![\d.]))")


def read_numbers(path: PathLike, key: str) -> list[float]:
    """From a .npy file, a JSON list, or text: one row or one column, perhaps under a heading."""
    file = existing(path, key)
    if file.suffix.lower() == ".npy":
        with blame(f"{key}: cannot read {file}"):
            rows = [np.atleast_1d(row).tolist() for row in np.load(file).astype(float).squeeze()]
    else:
        rows = _rows(read_text(file, key), f"{key}: {file}")
    if not rows:
        raise UserError(f"{key}: {file} holds no numbers")
    if len(rows) > 1 and max(map(len, rows)) > 1:
        raise UserError(f"{key}: {file} is a table; keep only the one row or column")
    return [number for row in rows for number in row]


def _rows(text: str, where: str) -> list[list[float]]:
    is_list, rows = text.lstrip().startswith("["), []
    for number, line in enumerate(text.splitlines(), start=1):
        line = _DECIMAL_COMMA.sub(r"\1.", line.partition("#")[0])
        cells = re.findall(r"""[^\s,;|\[\]"']+""", line)
        try:
            rows += [[float(cell) for cell in cells]] if cells else []
        except ValueError:
            if rows:  # words above the first number are a title or a heading
                raise UserError(f"{where}, line {number}: {line.strip()} is no number") from None
    return [[value for row in rows for value in row]] if is_list and rows else rows
