"""Logs of Spinning Up, DRLib, baselines and Stable-Baselines3, under Holdover's names."""

import json
import logging
import re
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean

import numpy as np

from holdover.comparison.delimited import fold, read_table
from holdover.comparison.run import Run, Settings, flatten
from holdover.errors import UserError
from holdover.runs.folder import Row

_log = logging.getLogger(__name__)

# Holdover's name for a value, and the columns that may hold it, in order of preference.
_COLUMNS = {
    "epoch": ("Epoch", "total/epochs"),
    "env_steps": (
        "TotalEnvInteracts",
        "time/total_timesteps",
        "misc/total_timesteps",
        "total_timesteps",
        "total/steps",
        "TimestepsSoFar",
        "steps",
    ),
    "total_time": (
        "TotalTime",
        "Time",
        "time/time_elapsed",
        "misc/time_elapsed",
        "time_elapsed",
        "total/duration",
    ),
    "step": ("train/n_updates",),
    "success_rate": ("TestSuccess", "AverageTestSuccess", "test/success_rate", "eval/success_rate"),
    "return": ("AverageTestEpRet", "TestEpRet", "eval/mean_reward", "eval/return"),
    "critic_loss": ("LossQ", "train/critic_loss", "train/loss_critic"),
    "actor_loss": ("LossPi", "train/actor_loss", "train/loss_actor"),
    "q_mean": ("AverageQ1", "AverageQ1Vals", "AverageQVals", "test/mean_Q"),
}
# What stands in where a run had no test episodes.
_TRAINING_COLUMNS = {
    "success_rate": ("rollout/success_rate", "train/success_rate"),
    "return": (
        "AverageEpRet",
        "EpRet",
        "rollout/ep_rew_mean",
        "eprewmean",
        "rollout/return",
        "mean 100 episode reward",
    ),
}
_KNOWN = {fold(c) for table in (_COLUMNS, _TRAINING_COLUMNS) for cs in table.values() for c in cs}

_EPISODES = 100  # the window of Stable-Baselines3's own ep_rew_mean
_STAMP = re.compile(r"^\d{4}-\d\d-\d\d([_-]\d\d-\d\d-\d\d)?[_-](?=.)")
_SEED = re.compile(r"(^|[-_.])(s|seed[-_=]?|run[-_]?)?(?<!\d\.)(?<!\de-)\d+$", re.IGNORECASE)
_NOT_A_CHOICE = re.compile(r"^logger|^exp_name$|(dir|path)$|[<(]")


def read_progress(path: Path) -> Run:
    """A progress.txt or progress.csv, with the config that lies beside it."""
    rows = read_table(path, _KNOWN).rows
    caveats = _translate(rows)
    _drop_torn_end(path, rows)
    if any("total_time" in row for row in rows):
        _number_epochs(rows, clock="total_time")
        _derive_epoch_time(rows)
        _fill_total_time(rows)
        caveats["epoch_time"] = "is derived from the total time, so it includes evaluation"
    else:
        _number_epochs(rows, clock=None)
    rows = [row for row in rows if row]
    config = _config(path.parent)
    choices = {k: v for k, v in config.items() if not _NOT_A_CHOICE.search(k) and " at 0x" not in v}
    name = config.get("exp_name", "").strip()
    if name in ("", "null"):
        name = _name(path.parent if path.stem.lower() == "progress" else path.with_suffix(""))
    planned = config.get("epochs", "")
    cut_short = bool(rows) and planned.isdecimal() and rows[-1]["epoch"] < int(planned)
    return Run(path, rows, choices | {"name": name}, finished=not cut_short, caveats=caveats)


def read_monitors(paths: list[Path]) -> Run:
    """The monitor files of one run, one an environment, merged in order of time."""
    tables = {path: read_table(path, ("r", "l", "t")) for path in paths}
    starts = {p: float(_note(t.preamble, "t_start", r"\d+\.?\d*") or 0) for p, t in tables.items()}
    rows: list[Row] = []
    for path, table in tables.items():
        delay = starts[path] - min(starts.values()) if all(starts.values()) else 0
        episodes = [
            {n.lower() if len(n) == 1 else n: v for n, v in row.items()} for row in table.rows
        ]
        timed = [row | {"total_time": row["t"] + delay} for row in episodes if "t" in row]
        if any(episodes) and not timed:
            raise UserError(f"{path} has no column t; a monitor file needs r, l and t")
        _drop_torn_end(path, timed)
        rows += filter(None, timed)
    rows.sort(key=lambda row: row["total_time"])
    for row, steps in zip(rows, accumulate(row.get("l", 0) for row in rows), strict=True):
        row["env_steps"] = steps
    _average_episodes(rows, "r", "return")
    _average_episodes(rows, "issuccess", "success_rate")
    settings = {"name": _name(paths[0].parent / monitor_prefix(paths[0]))}
    if env := _note(tables[paths[0]].preamble, "env_id", r"[\w./:-]+"):
        settings["env.id"] = env
    caveat = f"is the mean of a monitor's latest {_EPISODES} episodes"
    return Run(paths[0], rows, settings, caveats=dict.fromkeys(_TRAINING_COLUMNS, caveat))


def monitor_prefix(path: Path) -> str:
    """`sac` for sac.monitor.csv; empty for 3.monitor.csv, which is one environment of a run."""
    prefix = path.name[: -len("monitor.csv")].rstrip("._-")
    return prefix if prefix.strip("0123456789.") else ""


def _translate(rows: list[Row]) -> dict[str, str]:
    """Adds Holdover's names beside the tool's own, and returns caveats about them."""
    columns = {fold(name): name for name in set().union(*rows)}
    caveats = {}
    for name, preferred in _COLUMNS.items():
        fallbacks = _TRAINING_COLUMNS.get(name, ())
        if source := next((c for c in preferred + fallbacks if fold(c) in columns), None):
            column = columns[fold(source)]
            for row in rows:
                if column in row:
                    row[name] = row[column]
            if source in fallbacks:
                caveats[name] = "comes from training episodes, not test episodes"
    return caveats


def _drop_torn_end(path: Path, rows: list[Row]) -> None:
    """A kill inside the last cell leaves a row of full length, but a total that has shrunk."""
    for total in ("total_time", "env_steps"):
        logged = [row[total] for row in rows if total in row]
        if len(logged) > 1 and total in rows[-1] and logged[-1] < logged[-2]:
            _log.warning("%s: the last row is torn and was passed over", path)
            rows[-1].clear()


def _number_epochs(rows: list[Row], clock: str | None) -> None:
    """Counts from 1. Without a count in the log, each reading of the clock ends an epoch."""
    counted = [(index, row["epoch"]) for index, row in enumerate(rows) if "epoch" in row]
    shift = 1 if counted and counted[0][1] <= counted[0][0] else 0
    epoch = 0.0
    for row in rows:
        if "epoch" in row:
            epoch = row["epoch"] + shift
        elif not row or clock is None or clock in row:
            epoch += 1
        if row:
            row["epoch"] = epoch


def _derive_epoch_time(rows: list[Row]) -> None:
    start = {"epoch": 0.0, "total_time": 0.0}
    for before, row in pairwise([start, *(row for row in rows if "total_time" in row)]):
        epochs, seconds = row["epoch"] - before["epoch"], row["total_time"] - before["total_time"]
        if epochs > 0 and seconds >= 0:  # a restart sets both back
            row.setdefault("epoch_time", seconds / epochs)


def _fill_total_time(rows: list[Row]) -> None:
    """Stable-Baselines3 writes evaluations in rows of their own, with steps but no time."""
    stepped = [row for row in rows if "env_steps" in row]
    if timed := [(row["env_steps"], row["total_time"]) for row in stepped if "total_time" in row]:
        steps, times = np.transpose(timed)
        for row in stepped:
            if "total_time" not in row:
                row["total_time"] = float(np.interp(row["env_steps"], steps, times))


def _average_episodes(rows: list[Row], folded_column: str, name: str) -> None:
    """Only full windows count, or one lucky first episode would reach any threshold."""
    column = next((c for c in set().union(*rows) if fold(c) == folded_column), "")
    logged = [row for row in rows if np.isfinite(row.get(column, np.nan))]
    values = [row[column] for row in logged]
    window = min(_EPISODES, len(values))
    for end in range(max(window, 1), len(values) + 1):
        logged[end - 1][name] = fmean(values[end - window : end])


def _note(preamble: str, key: str, pattern: str) -> str | None:
    """A value from a monitor's first line: JSON, until a spreadsheet quotes and splits it."""
    match = re.search(rf"{key}\W+({pattern})", preamble)
    return match[1] if match and match[1] not in ("null", "None") else None


def _config(folder: Path) -> Settings:
    for path in (folder / "config.json", folder / "params.json"):
        if path.is_file():
            try:
                return flatten(dict(json.loads(path.read_bytes())))
            except (OSError, ValueError, TypeError):
                _log.warning("%s cannot be read, so the run is known by its folder alone", path)
    return {}


def _name(path: Path) -> str:
    """The path without the dates and the final seed that tell repeats of one experiment apart."""
    *parents, last = (_STAMP.sub("", part) for part in path.parts)
    return Path(*parents, _SEED.sub("", last)).as_posix()
