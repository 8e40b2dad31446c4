"""TensorBoard's event files, which are all that CleanRL writes."""

import logging
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from holdover.comparison.readers import columns, counters
from holdover.comparison.readers.counters import CLOCK
from holdover.comparison.readers.naming import config_in, foreign_settings
from holdover.comparison.run_log import RunLog
from holdover.comparison.settings import Settings
from holdover.errors import UserError
from holdover.runs.folder import Row

_log = logging.getLogger(__name__)

_EPISODE_RETURN = "charts/episodic_return"
_FEWEST_EPISODES = 10  # With 100, a MuJoCo run would have no curve for 100,000 steps.
_RL_TAG = re.compile(r"charts/|rollout/|time/fps|eval/mean_reward|.*(return|reward)", re.IGNORECASE)
_CLEANRL_FOLDER = re.compile(r"(?P<env_id>.+?)__(?P<exp_name>.+)__(?P<seed>\d+)__\d+")
_PARAMETER = re.compile(r"^\|(\w+)\|(.*)\|$", re.MULTILINE)  # a row of CleanRL's Markdown table
_KERAS_FOLDERS = {"train": "", "validation": "val_"}  # and the prefix that their names get


class _Scalar(NamedTuple):
    wall_time: float
    step: int
    tag: str
    value: float


def is_event_file(path: Path) -> bool:
    return ".tfevents." in path.name and not path.name.endswith(".profile-empty")


def run_folder(path: Path) -> Path:
    """The folder of an event file's run. Keras writes one run to two folders below that."""
    above = path.parent.parent
    is_keras = path.parent.name in _KERAS_FOLDERS and (above / "validation").is_dir()
    return above if is_keras else path.parent


def read_events(paths: list[Path]) -> RunLog:
    """The scalars of one run, whose files may have been written one after another."""
    folder = run_folder(paths[0])
    scalars, spans, config = [], [], config_in(folder)
    if match := _CLEANRL_FOLDER.fullmatch(folder.name):
        config |= match.groupdict()
    for path in paths:
        prefix = None if path.parent == folder else _KERAS_FOLDERS[path.parent.name]
        found, parameters, span = _read_file(path, prefix)
        scalars += found
        config |= parameters
        spans += [span] if found else []
    tags = {scalar.tag for scalar in scalars}
    axis = "env_steps" if any(map(_RL_TAG.match, tags)) else "step"
    if paths[0].parent != folder or "epoch_loss" in tags:  # Keras's steps are epochs.
        axis = "epoch"
    rows = _rows(sorted(scalars, key=lambda scalar: scalar.wall_time), axis, spans)
    caveats = columns.translate(rows)
    counts_epochs = any("epoch" in row for row in rows)
    counters.count_epochs_from_one(rows)
    remarks = counters.join_parts(rows, list(dict.fromkeys([axis, "epoch"])))
    if not any("return" in row for row in rows):
        caveats |= columns.average_episodes(rows, _EPISODE_RETURN, "return", _FEWEST_EPISODES)
    caveats |= counters.add_epochs_and_times(rows)
    settings = foreign_settings(config, folder)
    return RunLog(
        folder, rows, settings, counts_epochs=counts_epochs, caveats=caveats, remarks=remarks
    )


def _read_file(
    path: Path, keras_prefix: str | None
) -> tuple[list[_Scalar], Settings, tuple[float, float]]:
    """A file's scalars, its hyperparameters, and the times of its first and last events."""
    scalars, parameters, times = [], {}, []
    for event, tag, content in _summaries(path):
        times.append(event.wall_time)
        if isinstance(content, bytes) and tag.startswith("hyperparameters"):
            parameters = dict(_PARAMETER.findall(content.decode(errors="replace"))[1:])
        elif isinstance(content, int | float):
            if keras_prefix is not None:
                if not tag.startswith("epoch_"):  # The other tags count batches.
                    continue
                tag = keras_prefix + tag.removeprefix("epoch_")
            scalars.append(_Scalar(event.wall_time, event.step, tag, float(content)))
    return scalars, parameters, (min(times, default=0), max(times, default=0))


def _summaries(path: Path) -> Iterator[tuple[Any, str, object]]:
    """Each event with a tag and its one number or text, or with None where it holds neither."""
    try:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.util.tensor_util import make_ndarray
    except ImportError as error:
        raise UserError(
            f"{path} needs TensorBoard's reader: pip install 'holdover[tensorboard]'"
        ) from error
    size = 0
    for event in LegacyEventFileLoader(str(path)).Load():
        size += event.ByteSize() + 16  # A record adds its length and two checksums.
        yield event, "", None
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield event, value.tag, value.simple_value
            elif value.HasField("tensor") and (array := make_ndarray(value.tensor)).size == 1:
                yield event, value.tag, array.item()
    # The reader stops at a damaged record without a word.
    if size < 0.9 * path.stat().st_size:
        _log.warning("%s is damaged, and was read only up to the damage", path)


def _rows(scalars: list[_Scalar], axis: str, spans: list[tuple[float, float]]) -> list[Row]:
    """One row for each step, in parts that end where a tag's steps fall back."""
    parts: list[list[_Scalar]] = [[]]
    latest: dict[str, int] = {}
    for scalar in scalars:
        if scalar.step < latest.get(scalar.tag, scalar.step):
            parts.append([])
            latest = {}
        parts[-1].append(scalar)
        latest[scalar.tag] = scalar.step
    rows: list[Row] = []
    for part in parts:
        row: Row = {}
        for scalar in sorted(part, key=lambda scalar: scalar.step):
            if row.get(axis) != scalar.step or (scalar.tag in row and scalar.tag != axis):
                rows.append(row := {})
            row |= {scalar.tag: scalar.value, axis: scalar.step}
            row.setdefault(CLOCK, _running_time(scalar.wall_time, spans))
    # A scalar that is logged at the end under a small step must not make the clock run ahead.
    for later, earlier in pairwise(reversed(rows)):
        earlier[CLOCK] = min(earlier[CLOCK], later[CLOCK])
    return rows


def _running_time(wall_time: float, spans: list[tuple[float, float]]) -> float:
    """The seconds before `wall_time` in which some file was being written, so without pauses."""
    seconds, counted_until = 0.0, 0.0
    for start, end in sorted(spans):
        seconds += max(0, min(end, wall_time) - max(start, counted_until))
        counted_until = max(counted_until, end)
    return seconds
