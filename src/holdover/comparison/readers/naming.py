"""The name and the settings of another tool's run, from its path and the config beside its log."""

import json
import logging
import re
from base64 import b64decode
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

import numpy as np
import yaml

from holdover.comparison.readers.columns import starts_anew
from holdover.comparison.run_log import RunLog, Settings, group_by, settings_of
from holdover.errors import UserError, blame
from holdover.formats.text import read_text

_log = logging.getLogger(__name__)

_CONFIGS = ("config.json", "params.json", "hparams.yaml", "args.yaml")
_ANY_LOG = ("progress", "metrics", "results", "history", "training", "log")  # These name no run.
_STAMP = re.compile(
    r"^\d{4}-\d\d-\d\d([_-]\d\d-\d\d-\d\d)?[_-](?=.)|[_-]?\d{8}[_-]\d{6}$|^\d{10}\.\d+$"
    r"|^[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_"
)
# A number under or after one of these names is a setting, and neither a score nor a seed.
SETTING = re.compile(
    r"(?i)(^|[\W_])(lr|learning.?rate|batch(.?size)?|bs|gamma|tau|(weight.?)?decay|wd|dropout"
    r"|momentum|width|depth|layers|hidden(.?(size|dim))?|units|heads)[\W_]*\d*$"
)
_ADDRESS = re.compile(r" at 0x\w+")  # of a Python object, which differs from run to run
_CLEANRL_FOLDER = re.compile(r"(?P<env_id>.+?)__(?P<exp_name>.+)__(?P<seed>\d+)__\d+")
_SEED = re.compile(
    r"(?i)(^|[-_.])(s|seed[-_=]?|run[-_]?|version_)?(?<!\d\.)(?<!\de-)\d+$|(?<=^train)\d+$"
)
_NOT_A_CHOICE = re.compile(
    r"^logger|^wandb|(dir|path)$|[<(]"
    r"|^(exp_name|name|project|exist_ok|resume|verbose|track|capture_video|(save|upload)_model)$"
)


def foreign_settings(config: Settings, place: Path) -> Settings:
    """The choices in another tool's config, and a name: its `exp_name`, or else from `place`."""
    if match := _CLEANRL_FOLDER.fullmatch(place.name):
        config = match.groupdict() | config
    choices = {k: _ADDRESS.sub("", v) for k, v in config.items() if not _NOT_A_CHOICE.search(k)}
    if "env_id" in choices:
        choices["env.id"] = choices.pop("env_id")
    name = config.get("exp_name", "").strip()
    return choices | {"name": _name(place) if name in ("", "null") else name}


def place_of(log: Path) -> Path:
    """The path that names a log's run: its folder, unless the file has a name of its own."""
    return log.parent if log.stem.lower() in _ANY_LOG else log.with_suffix("")


def config_in(folder: Path) -> Settings:
    files = {file.name.lower(): file for file in folder.glob("*.[jJyY]???")}
    for path in (files[name] for name in _CONFIGS if name in files):
        if is_inside(path, folder):
            with blame(f"{path} cannot be read as settings"):
                text, is_json = normalize("NFC", read_text(path)), path.suffix.lower() == ".json"
                tree = json.loads(text or "{}") if is_json else _plain(yaml.compose(text), set())
                return settings_of(dict(tree or {}))
    return {}


def is_inside(file: Path, folder: Path) -> bool:
    """Whether a file exists and is no link out of its run, which could show any file of yours."""
    if not file.is_file():
        return False
    inside = file.resolve().is_relative_to(folder.resolve())
    if not inside:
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

    def shortened(run: RunLog) -> RunLog:
        name = short.get(run.settings.get("name", ""))
        if not name:
            return run
        settings = run.settings | {"name": name}
        return replace(run, settings=settings, named_by_path=not run.setting("seed"))

    return list(map(shortened, runs))


def check_versions(runs: list[RunLog]) -> None:
    """Lightning gives a resumed run a new folder, in which it would pass for another seed."""
    versions = [run for run in runs if run.foreign and re.search(r"/version_\d+", str(run.path))]
    for same in group_by(versions, lambda run: frozenset(run.settings.items())):
        steps = {run: run.values("step") for run in same if len(set(run.values("step"))) > 1}
        for (first, before), (run, after) in pairwise(steps.items()):
            if not starts_anew(before, after) and min(before) < min(after):
                raise UserError(
                    f"{run.path} begins in the middle of training; if it resumes {first.path}, "
                    "move its event file or its rows there, or else name the logs to compare"
                )


def _plain(node: yaml.Node | None, seen: set[yaml.Node]) -> Any:
    """YAML as text, lists and dicts. Lightning pickles objects into it, and none is constructed.

    Their weights are no settings. An alias is not followed, as nested ones expand without limit.
    """
    if node is None or node in seen or node.tag.endswith(":binary"):
        return None
    kind = node.tag.rpartition(":")[2] if "python/" in node.tag else None
    seen.add(node)
    if isinstance(node, yaml.ScalarNode):
        return node.value.lower() if node.tag.endswith(":bool") else node.value or kind
    if kind and kind.endswith("multiarray.scalar"):  # such as a rate from np.logspace
        dtype, data = node.value
        return np.frombuffer(b64decode(data.value), dtype.value[0][1].value[0].value).item()
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, seen) for item in node.value]
    named = {"_target_": kind} if kind else {}
    return named | {str(_plain(key, seen)): _plain(item, seen) for key, item in node.value}


def _name(path: Path) -> str:
    """The path without the dates and the final seed that tell repeats of one experiment apart."""
    *parents, last = filter(None, (_STAMP.sub("", part) for part in path.parts))
    return Path(*parents, last if SETTING.search(last) else _SEED.sub("", last)).as_posix()
