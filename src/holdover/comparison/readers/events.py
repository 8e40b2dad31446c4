"""TensorBoard's event files, which are all that CleanRL writes."""

import math
import re
from bisect import bisect_right
from itertools import combinations, pairwise
from pathlib import Path
from typing import NamedTuple

from holdover.comparison.options import Reading
from holdover.comparison.readers import columns
from holdover.comparison.readers.columns import CLOCK, COUNTERS, values
from holdover.comparison.readers.naming import config_in, foreign_settings
from holdover.comparison.run_log import RunLog, Settings, group_by, setting_text
from holdover.errors import UserError
from holdover.formats.tables import name_key
from holdover.runs.folder import Row

_RL_TAG = re.compile(r"(?i)charts/|rollout/|time/fps|.*(return|reward)")
_PARAMETER = re.compile(r"^\|(\w+)\|(.*)\|$", re.MULTILINE)  # a row of CleanRL's Markdown table
# Keras and its like write one run to several of these folders, whose tags get these prefixes.
_SPLITS = {"train": "", "validation": "val_", "val": "val_", "test": "test_", "eval": "eval/"}


class _File(NamedTuple):
    path: Path
    opened: float
    rows: list[Row]  # one for each scalar, with its step and wall time
    tags: set[str]
    purges: list[tuple[float, int]]  # At this time, all from this step on was taken back.
    settings: Settings


def read_events(paths: list[Path], reading: Reading) -> list[RunLog]:
    """A run for each folder, together with the subfolders that hold parts of it."""
    folders = {
        p[0].parent: [*map(_read_file, p)] for p in group_by(paths, lambda path: path.parent)
    }
    runs: dict[Path, list[_File]] = {}
    for folder, own in folders.items():
        home, names = _home(folder, folders)
        names |= {"step": "step", CLOCK: CLOCK}
        for file in own:
            rows = [
                {names[k]: v for k, v in r.items()} for r in file.rows if r.keys() <= names.keys()
            ]
            runs.setdefault(home, []).append(file._replace(rows=rows))
    return [_run(folder, own, reading) for folder, own in runs.items()]


def _home(folder: Path, folders: dict[Path, list[_File]]) -> tuple[Path, dict[str, str]]:
    """The folder of the run that these events are a part of, and each tag's name in that run."""
    above, files, tags = folder.parent, folders[folder], _tags(folders[folder])
    for home in (parent for parent in folder.parents if parent in folders and len(tags) == 1):
        # add_scalars("loss", {"val": ...}) writes the tag loss to loss_val/ or to loss/val/.
        (tag,), place = tags, "_".join(folder.relative_to(home).parts)
        if place.startswith(tag.replace("/", "_") + "_"):
            return home, {tag: f"{tag}/{place[len(tag) + 1 :]}"}
    is_split = any(above / name in folders for name in {"", *_SPLITS} - {folder.name})
    if folder.name in (*_SPLITS, "metrics") and (is_split or "epoch_loss" in tags):
        tags = {tag for tag in tags if not re.match("batch_|evaluation_.*_vs_iterations", tag)}
        return above, {t: _SPLITS.get(folder.name, "") + t.removeprefix("epoch_") for t in tags}
    logged = _tags(folders.get(above, []))
    is_final = all(len(set(values(file.rows, "step"))) < 2 for file in files)
    is_hparams = any(file.settings for file in files) or re.fullmatch(r"\d{10}\.\d+", folder.name)
    if logged and is_final and is_hparams:
        return above, {tag: "hparams/" * (tag in logged) + tag for tag in tags}
    return folder, {tag: tag for tag in tags}


def _tags(files: list[_File]) -> set[str]:
    return {tag for file in files for tag in file.tags}


def _run(folder: Path, files: list[_File], reading: Reading) -> RunLog:
    rows = sorted((row for file in files for row in _merged(file.rows)), key=lambda row: row[CLOCK])
    moved = _move_to_one_axis(folder, rows, reading.step)
    for time, step in (purge for file in files for purge in file.purges):
        rows = [row for row in rows if row[CLOCK] >= time or row["step"] < step]
    axis = "env_steps" if any(map(_RL_TAG.match, _tags(files))) else "step"
    if "epoch_loss" in _tags(files) and not moved & {"loss", "epoch_loss"}:
        axis = "epoch"
    rows = [{axis if k == "step" else k: v for k, v in row.items()} for row in rows]
    columns.count_epochs_from_one(rows)
    restart = reading.restart or _doubt_about_restarts(folder, files) or "add"
    remarks = columns.join_parts(rows, list(dict.fromkeys([axis, "epoch"])), restart)
    _count_running_time(rows, files)
    rows = _merged(sorted(rows, key=lambda row: row[axis]), axis)
    # A scalar that is logged late must not make the clock run ahead.
    for later, earlier in pairwise(reversed(rows)):
        earlier[CLOCK] = min(earlier[CLOCK], later[CLOCK])
    caveats, counts_epochs = columns.translate(rows), bool(values(rows, "epoch"))
    if not values(rows, "return"):  # With 100 episodes, MuJoCo has no curve for 100,000 steps.
        caveats |= columns.average_episodes(rows, "charts/episodic_return", "return", 10)
    caveats |= columns.add_epochs_and_times(rows)
    config = config_in(folder) or {k: v for file in files for k, v in file.settings.items()}
    settings = foreign_settings(config, folder)
    return RunLog(
        folder, rows, settings, counts_epochs=counts_epochs, caveats=caveats, remarks=remarks
    )


def _move_to_one_axis(folder: Path, rows: list[Row], lead: str | None) -> set[str]:
    """Gives the tags that count something else the others' steps, and returns those tags."""
    tags = set().union(*rows) - set(COUNTERS)
    told = {tag for tag in tags if name_key(tag) == name_key(lead or "")}
    if told:
        moved = tags - told
    else:
        moved = columns.off_axis(rows, "step")
        for tag in sorted(filter(_RL_TAG.match, moved)):
            steps = [row["step"] for row in rows if tag in row]
            if any(b - a > 1 for a, b in pairwise(steps)):  # Episodes are counted one by one.
                other = next(n for n in max(rows, key=lambda row: row["step"]) if n not in COUNTERS)
                raise UserError(
                    f"{folder}: {tag!r} and {other!r} count different steps; "
                    "name the one that counts the environment's with --step"
                )
    columns.move_to_axis(rows, "step", moved)
    return moved


def _doubt_about_restarts(folder: Path, files: list[_File]) -> UserError | None:
    """A script that is started again writes a new file, whether it trains on or starts afresh."""
    pairs = combinations(sorted((f for f in files if f.rows), key=lambda f: f.rows[0][CLOCK]), 2)
    pairs_alike = [(a, b) for a, b in pairs if a.path.parent == b.path.parent and a.tags & b.tags]
    for a, b in pairs_alike:
        if b.rows[0][CLOCK] < a.rows[-1][CLOCK]:
            raise UserError(f"{a.path} and {b.path.name} overlap in time; give each run a folder")
    doubt = UserError(
        f"{folder}: the steps begin again; pass --restart add if the run trained on, "
        "or --restart replace if it started afresh, or give each run a folder"
    )
    return doubt if pairs_alike or len({str(f.settings) for f in files} - {"{}"}) > 1 else None


def _merged(rows: list[Row], axis: str = "step") -> list[Row]:
    """Joins neighbours of one step, unless they repeat a tag, as episodes that end together do."""
    merged: list[Row] = [{}]
    for row in rows:
        if merged[-1].get(axis) != row[axis] or (row.keys() - COUNTERS) & merged[-1].keys():
            merged.append({})
        merged[-1] = row | merged[-1]
    return merged[1:]


def _count_running_time(rows: list[Row], files: list[_File]) -> None:
    """Turns wall times into seconds of training, without pauses and work that was taken back."""
    # The file of a subfolder is opened only when its first value is due.
    main = min(files, key=lambda file: file.opened).path.parent
    sessions = sorted(file.opened for file in files if file.path.parent == main)
    seconds = previous = 0.0
    for row in rows:
        previous = max(previous, sessions[bisect_right(sessions, row[CLOCK]) - 1])
        seconds, previous = seconds + row[CLOCK] - previous, row[CLOCK]
        row[CLOCK] = seconds


def _read_file(path: Path) -> _File:
    try:
        from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError as error:
        raise UserError(f"{path} needs an extra: pip install 'holdover[tensorboard]'") from error
    rows, purges, settings, opened, size = [], [], Settings(), math.inf, 0
    for record in RawEventFileLoader(str(path)).Load():
        event = Event.FromString(record)
        opened = min(opened, event.wall_time)
        size += len(record) + 16  # A record adds its length and two checksums.
        if event.session_log.status == event.session_log.START:
            purges.append((event.wall_time, event.step))
        for value in event.summary.value:
            content = value.simple_value if value.HasField("simple_value") else None
            if value.metadata.plugin_data.plugin_name == "hparams":
                plugin = HParamsPluginData.FromString(value.metadata.plugin_data.content)
                given = sorted(plugin.session_start_info.hparams.items())
                settings |= {
                    key: setting_text(x) for key, own in given for _, x in own.ListFields()
                }
            elif value.HasField("tensor"):
                array = make_ndarray(value.tensor)
                content = array.item() if array.size == 1 else content
            if isinstance(content, int | float):
                rows.append({value.tag: float(content), "step": event.step, CLOCK: event.wall_time})
            elif isinstance(content, bytes) and value.tag.startswith("hyperparameters"):
                settings |= _PARAMETER.findall(content.decode(errors="replace"))[1:]
    # The reader stops at a bad record without a word. Only the last one may be, as after a kill.
    rest = path.read_bytes()[size:].rstrip(b"\0") if size < path.stat().st_size else b""
    if rest and not len(rest) <= 16 + int.from_bytes(rest[:8], "little") < 2**32:
        raise UserError(f"{path} is damaged at byte {size:,}; cut it off there, or remove it")
    return _File(path, opened, rows, set().union(*rows) - {"step", CLOCK}, purges, settings)
