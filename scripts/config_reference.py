"""Writes docs/config.md from the files in conf/ and their comments: `make reference`."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

import yaml

ROOT = Path(__file__).parents[1]
CONF, PAGE = ROOT / "conf", ROOT / "docs" / "config.md"
INTRODUCTION = """\
# Config keys

`make reference` writes this page from `conf/`, so change a key's description there. `GROUP=OPTION`,
as in `agent=sac`, chooses an option with its keys, and `KEY=VALUE` sets one key. An experiment
changes these defaults; `holdover train experiment=NAME --cfg job` shows the result. For keys that
name your own code, see [Plug in your own code](extending.md).
"""
NOT_SETTINGS = ("defaults", "name", "task", "hydra")


class Key(NamedTuple):
    name: str
    default: str
    meaning: str


def keys_in(path: Path) -> Iterator[Key]:
    """A file's own keys, each with its default as written and the comment on its line."""
    text = path.read_text()
    lines = text.splitlines()

    def below(node: yaml.Node, prefix: str) -> Iterator[Key]:
        for key, value in node.value:
            if node is top and key.value in NOT_SETTINGS:
                continue
            if isinstance(value, yaml.MappingNode) and not value.flow_style:
                yield from below(value, f"{prefix}{key.value}.")
            else:
                comment = lines[value.end_mark.line][value.end_mark.column :].strip(" #")
                default = text[value.start_mark.index : value.end_mark.index]
                yield Key(prefix + key.value, default, comment)

    top, group = yaml.compose(text), path.parent.relative_to(CONF).parts
    is_global = text.startswith("# @package _global_")
    return below(top, "" if is_global else "".join(f"{part}." for part in group))


def with_inherited(path: Path) -> dict[str, Key]:
    """A key that a file only gives another default keeps its parent's description."""
    keys: dict[str, Key] = {}
    for parent in yaml.safe_load(path.read_text()).get("defaults", []):
        if isinstance(parent, str) and parent != "_self_":
            keys |= with_inherited(path.with_name(f"{parent}.yaml"))
    for key in keys_in(path):
        keys[key.name] = key._replace(meaning=key.meaning or keys.get(key.name, key).meaning)
    return keys


def options_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*.yaml")) if not path.name.startswith("_")]


def rows_of(options: list[Path]) -> Iterator[tuple[str, ...]]:
    """One row for all the options that agree on a key's default and meaning."""
    holders: dict[Key, list[str]] = {}
    for path in options:
        for key in with_inherited(path).values():
            holders.setdefault(key, []).append(path.stem)
    order = list(dict.fromkeys(key.name for key in holders))
    for key in sorted(holders, key=lambda key: order.index(key.name)):
        where = "all" if len(holders[key]) == len(options) else ", ".join(holders[key])
        yield f"`{key.name}`", f"`{key.default}`", *[where] * (len(options) > 1), key.meaning


def summary_of(path: Path) -> str:
    """The first sentence of the comment at the top of a file."""
    top = takewhile(lambda line: line.startswith("#"), path.read_text().splitlines())
    text = " ".join(line.strip("# ") for line in top if "@package" not in line)
    return re.split(r"\.(?: [A-Za-z]|$)", text)[0]


def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in (header, *rows)]
    lines = [f"| {' | '.join(row)} |\n" for row in cells]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def sections() -> Iterator[str]:
    recipes = [(f"`{path.stem}`", summary_of(path)) for path in options_in(CONF / "experiment")]
    yield f"## `experiment=`\n\n{table(('option', 'is'), recipes)}"
    every_run = list(rows_of([CONF / "config.yaml"]))
    yield f"## Every run\n\n{table(('key', 'default', 'meaning'), every_run)}"
    for folder, _ in groupby(sorted(path.parent for path in CONF.glob("*/**/*.yaml"))):
        if folder.name in ("experiment", "ready"):  # These only set keys that others define.
            continue
        options = options_in(folder)
        names = ", ".join(f"`{path.stem}`" for path in options)
        keys = table(("key", "default", "options", "meaning"), list(rows_of(options)))
        yield f"## `{folder.relative_to(CONF).as_posix()}=`\n\nOne of {names}.\n\n{keys}"


def page() -> str:
    return "\n".join([INTRODUCTION, *sections()])


if __name__ == "__main__":
    PAGE.write_text(page())
