"""A user's file with a list of class names, or of numbers."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from holdover.data.files import PathLike, existing, some
from holdover.errors import UserError, blame
from holdover.formats.numbers import numbers_in
from holdover.formats.tables import is_missing
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 10**6  # The 1,203 classes of LVIS take 30,000.
_NAMES_KEY = re.compile(r"""^\W*names["']?\s*:""", re.MULTILINE)

_LIST = re.compile(r"[^\[\d]*\[([^\]]*)\][^\[\d]*")  # JSON, YAML or Python, named or not
_COMMENT = re.compile(r"#(?![A-Z/]+[!?0]|N/A).*")  # A spreadsheet's #DIV/0! is no comment.
_FRACTION = re.compile(r"\.\d|\de-\d")
_EMPTY_CELL = re.compile(r"""\d["']? *[,;|\t][ "']*[,;|\t]\W*\d""")  # between two numbers
_EMPTY_START = re.compile(r"""[ "']*[,;]""")


def read_names(path: PathLike, key: str) -> tuple[str, ...]:
    """Class names: one a line, or a list in YAML or JSON, such as the `names` of a data.yaml.

    A repeated name gets its number, because ImageNet has two classes called crane.
    """
    file = existing(path, key)
    text, where = read_text(file, key), f"{key}: {file}"
    if re.search(r"^\s*classes\s*=\s*\d", text, re.MULTILINE):
        raise UserError(f"{where} is Darknet's list of paths; give the file that its `names` names")
    if file.suffix.lower() in (".yaml", ".yml", ".json") or _NAMES_KEY.search(text):
        written, place = _listed(text, where), "name"
    else:
        written, place = text.rstrip().splitlines(), "line"
    names = [" ".join(name.split()) for name in written]
    if not names or "" in names:
        number = names.index("") + 1 if names else 1
        raise UserError(f"{where}, {place} {number}, is empty; each class needs its name, in order")
    first: dict[str, int] = {}
    return tuple(n if first.setdefault(n, i) == i else f"{n} ({i})" for i, n in enumerate(names))


def read_yaml(file: Path, key: str) -> Any:
    """Text, lists and mappings. A number, or a class called `no`, stays the text that it is."""
    return _parsed(read_text(file, key), f"{key}: {file}")


def _parsed(text: str, where: str) -> Any:
    if len(text) > _MOST_CHARACTERS:
        raise UserError(f"{where} is past the limit of {_MOST_CHARACTERS:,} characters")
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from error


def _listed(text: str, where: str) -> list[str]:
    content = _parsed(text, where)
    entries = content if isinstance(content, dict) and "names" in content else {"names": content}
    names = entries["names"]
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise UserError(f"{where} needs `names`: a list, or a name for each number from 0")
    if entries.get("nc", "") not in ("", str(len(names))):
        raise UserError(f"{where} has {len(names)} names, and its `nc` is another number")
    return names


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
