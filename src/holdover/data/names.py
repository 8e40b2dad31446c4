"""A file of class names."""

import re
from pathlib import Path
from typing import Any

import yaml

from holdover.data.files import PathLike, existing
from holdover.errors import UserError
from holdover.formats.text import read_text

_MOST_CHARACTERS = 10**6  # The 1,203 classes of LVIS take 30,000.
_NAMES_KEY = re.compile(r"""^\W*names["']?\s*:""", re.MULTILINE)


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
