"""The name and the settings of another tool's run, from its path and the config beside its log."""

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from holdover.comparison.run_log import RunLog
from holdover.comparison.settings import Settings, settings_of
from holdover.formats.text import read_text

_log = logging.getLogger(__name__)

_CONFIGS = ("config.json", "params.json", "hparams.yaml", "args.yaml")
_ANY_LOG = ("progress", "metrics", "results", "history", "training", "log")  # These name no run.
_STAMP = re.compile(r"^\d{4}-\d\d-\d\d([_-]\d\d-\d\d-\d\d)?[_-](?=.)|[_-]?\d{8}[_-]\d{6}$")
_SEED = re.compile(
    r"(^|[-_.])(s|seed[-_=]?|run[-_]?|version_)?(?<!\d\.)(?<!\de-)\d+$|(?<=^train)\d+$",
    re.IGNORECASE,
)
_NOT_A_CHOICE = re.compile(
    r"^logger|^wandb|(dir|path)$|[<(]"
    r"|^(exp_name|name|project|exist_ok|resume|verbose|track|capture_video|(save|upload)_model)$"
)


def foreign_settings(config: Settings, place: Path) -> Settings:
    """The choices in another tool's config, and a name: its `exp_name`, or else from `place`."""
    choices = {k: v for k, v in config.items() if not _NOT_A_CHOICE.search(k) and " at 0x" not in v}
    if "env_id" in choices:
        choices["env.id"] = choices.pop("env_id")
    name = config.get("exp_name", "").strip()
    return choices | {"name": _name(place) if name in ("", "null") else name}


def place_of(log: Path) -> Path:
    """The path that names a log's run: its folder, unless the file has a name of its own."""
    return log.parent if log.stem.lower() in _ANY_LOG else log.with_suffix("")


def config_in(folder: Path) -> Settings:
    for path in (folder / name for name in _CONFIGS):
        if is_inside(path, folder):
            try:
                return settings_of(_parse(path))
            except (ValueError, TypeError, RecursionError, yaml.YAMLError):
                _log.warning("%s cannot be read, so the run is known by its folder alone", path)
    return {}


def is_inside(file: Path, folder: Path) -> bool:
    """Whether a file exists and is no link out of its run, which could show any file of yours."""
    if not file.is_file():
        return False
    if not (inside := file.resolve().is_relative_to(folder.resolve())):
        _log.warning("%s links to a file outside its run, and was passed over", file)
    return inside


def shorten_names(runs: list[RunLog]) -> list[RunLog]:
    """Keeps as much of the names that are paths as tells them apart."""
    names = {PurePosixPath(run.settings.get("name", "")) for run in runs if run.foreign}
    paths = {name for name in names if name.is_absolute()}
    depth = 1
    while len({name.parts[-depth:] for name in paths}) < len(paths):
        depth += 1
    short = {str(name): str(PurePosixPath(*name.parts[-depth:])) for name in paths}
    return [
        replace(
            run,
            settings=run.settings | {"name": short[name]},
            named_by_path="seed" not in run.settings,
        )
        if (name := run.settings.get("name", "")) in short
        else run
        for run in runs
    ]


def _parse(path: Path) -> Mapping[str, Any]:
    text = read_text(path)
    if path.suffix == ".json":
        return dict(json.loads(text))
    # Lightning tags Python objects, which the base loader reads as text and never constructs.
    # An alias is read as its anchor's name, because nested aliases can expand without limit.
    events = (
        yaml.ScalarEvent(None, None, (True, False), str(event.anchor))
        if isinstance(event, yaml.AliasEvent)
        else event
        for event in yaml.parse(text, yaml.BaseLoader)
    )
    return dict(yaml.load(yaml.emit(events), yaml.BaseLoader) or {})


def _name(path: Path) -> str:
    """The path without the dates and the final seed that tell repeats of one experiment apart."""
    *parents, last = (_STAMP.sub("", part) for part in path.parts)
    return Path(*parents, _SEED.sub("", last)).as_posix()
