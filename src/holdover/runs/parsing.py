"""Reads YAML, JSON and the log as plain data, within limits that keep a small file cheap."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from holdover.errors import UserError

MOST_BYTES = 2**24
MOST_LEVELS = 50
MOST_YAML_VALUES = 200_000

_TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep"
# libyaml is preferred, because parsing in Python would take most of the time to read a sweep.
_SafeLoader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader

Row = dict[str, float]

_log = logging.getLogger(__name__)


def read_mapping(path: Path, most_bytes: int = MOST_BYTES) -> dict[str, Any]:
    """The mapping in a .yaml or a JSON file. No tag is constructed and no `${...}` is resolved."""
    try:
        if path.stat().st_size > most_bytes:
            raise ValueError(f"it is larger than {most_bytes // 2**20} MB")
        text = path.read_text(encoding="utf-8-sig")
        content = parse_yaml(text) if path.suffix == ".yaml" else parse_json(text)
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"cannot read {path} ({reason}); restore it from a copy") from error
    if not isinstance(content, dict):
        raise damaged(path, "it holds no mapping")
    return content


def damaged(path: Path, how: str) -> UserError:
    return UserError(f"{path} is damaged: {how}; restore it from a copy")


def parse_json(text: str | bytes) -> Any:
    """Raises ValueError for what is not JSON, or is nested too deeply."""
    try:
        content = json.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    _check_depth(content)
    return content


def parse_yaml(text: str) -> Any:
    """Raises ValueError for what is not plain YAML, or is past the limits."""
    check_yaml(text)
    try:
        content = yaml.load(text, _SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from error
    _check_depth(content)  # Aliases can nest values more deeply than the text does.
    return content


def check_yaml(text: str) -> None:
    """Raises ValueError if `text`, with each alias written out, would be past the limits.

    It builds nothing, since a loader would overflow its stack or run for ever on such a text.
    Errors of syntax are left for the loader to report.
    """
    values = characters = 0
    unclosed: list[tuple[str | None, int, int]] = []  # an anchor, and both counts where it began
    sizes: dict[str | None, tuple[int, int]] = {}
    try:
        for event in yaml.parse(text, _SafeLoader):
            if isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = 1, len(event.value)
                values, characters = values + 1, characters + len(event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, values, characters))
                values += 1
                if len(unclosed) > MOST_LEVELS:
                    raise ValueError(_TOO_DEEP)
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, values_before, characters_before = unclosed.pop()
                sizes[anchor] = values - values_before, characters - characters_before
            elif isinstance(event, yaml.AliasEvent):
                if any(anchor == event.anchor for anchor, _, _ in unclosed):
                    raise ValueError(f"the alias *{event.anchor} contains itself")
                more_values, more_characters = sizes.get(event.anchor, (0, 0))
                values, characters = values + more_values, characters + more_characters
            if values > MOST_YAML_VALUES or characters > MOST_BYTES:
                raise ValueError(
                    f"it holds more than {MOST_YAML_VALUES:,} values or "
                    f"{MOST_BYTES // 2**20} MB, counting each alias as what it stands for"
                )
    except yaml.YAMLError as error:
        if "nesting depth" in str(error):  # libyaml looks ahead, and may reach its own limit first.
            raise ValueError(_TOO_DEEP) from error


def _check_depth(content: Any) -> None:
    level = [content]
    for _ in range(MOST_LEVELS + 1):
        if not (nested := [value for value in level if isinstance(value, dict | list | tuple)]):
            return
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(_TOO_DEEP)


def read_rows(path: Path) -> list[Row]:
    """The rows of a log, or none if it is absent. A line that a kill has torn is passed over."""
    lines = read_lines(path)
    with suppress(ValueError, RecursionError):  # One call for a sound log is much faster.
        rows = json.loads(b"[%b]" % b",".join(lines))
        if len(rows) == len(lines) and all(map(_is_row, rows)):
            return rows
    rows = []
    for number, line in enumerate(lines, start=1):
        if (row := parse_row(line)) is not None:
            rows.append(row)
        elif line.strip():
            _log.warning("%s, line %d, is damaged and was passed over", path, number)
    return rows


def parse_row(line: bytes) -> Row | None:
    with suppress(ValueError, RecursionError):
        row = json.loads(line)
        return row if _is_row(row) else None
    return None


def read_lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines() if path.exists() else []


def _is_row(parsed: object) -> bool:
    return isinstance(parsed, dict) and type(parsed.get("epoch")) in (int, float)
