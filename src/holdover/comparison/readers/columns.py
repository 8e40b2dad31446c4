"""Another tool's columns under Holdover's names, with steps and time counted from the start."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from holdover.comparison.run_log import STEP_AXES
from holdover.errors import UserError
from holdover.formats.tables import Table, name_key
from holdover.runs.folder import Row

_log = logging.getLogger(__name__)

CLOCK = "total_time"
COUNTERS = (*STEP_AXES, CLOCK)
RESTARTED = "the counters restarted in the log, so its parts were added up"
REWOUND = "the log goes back to an earlier step, so the later rows replace those that they repeat"
_DERIVED = "is derived from the total time, so it includes evaluation"
_NEARBY = 5  # This many steps on each side of a fall show how far apart the log's rows lie.

# Holdover's name for a value, and the other columns that may hold it, in order of preference.
_COLUMNS = {
    "epoch": "total/epochs",
    "env_steps": "TotalEnvInteracts time/total_timesteps misc/total_timesteps total_timesteps "
    "total/steps TimestepsSoFar timesteps_total steps env_step timesteps timestep frame frames",
    "total_time": "Time time/time_elapsed misc/time_elapsed time_elapsed total/duration "
    "_runtime wall_time",
    "step": "train/n_updates global_step iteration episode",
    "success_rate": "TestSuccess AverageTestSuccess test/success_rate eval/success_rate",
    "return": "AverageTestEpRet TestEpRet eval/mean_reward eval/return",
    "critic_loss": "LossQ train/critic_loss train/loss_critic losses/qf_loss",
    "actor_loss": "LossPi train/actor_loss train/loss_actor losses/actor_loss",
    "q_mean": "AverageQ1 AverageQ1Vals AverageQVals test/mean_Q",
    "train_loss": "train_loss_epoch loss loss/train",
    "val_loss": "val_loss_epoch loss/val",
    "val_accuracy": "val_acc val_acc_epoch metrics/accuracy_top1 accuracy/val",
    "val_map50": "metrics/mAP50(B) metrics/mAP_0.5",
    "val_map": "metrics/mAP50-95(B) metrics/mAP_0.5:0.95",
}
# These stand in where a run had no test episodes.
_TRAINING_COLUMNS = {
    "success_rate": "rollout/success_rate train/success_rate",
    "return": "AverageEpRet EpRet rollout/ep_rew_mean eprewmean rollout/return "
    "mean_100_episode_reward",
}
_SOURCES = {
    name: [*map(name_key, f"{name} {columns} {_TRAINING_COLUMNS.get(name, '')}".split())]
    for name, columns in _COLUMNS.items()
}
_EPISODES = 100  # the window of Stable-Baselines3's own ep_rew_mean


def values(rows: list[Row], name: str | None) -> list[float]:
    return [row[name] for row in rows if name in row]


def axis_of(rows: list[Row], among: Sequence[str] = STEP_AXES) -> str | None:
    return next((name for name in among if name != CLOCK and values(rows, name)), None)


def drop_torn_end(table: Table, rows: list[Row]) -> None:
    """Drops a last row that a kill cut inside its last cell, which shows as a shrunk counter."""
    series = [values(rows, name) for name in COUNTERS if rows and name in rows[-1]]
    if table.ends_midline and sum(len(each) > 1 and each[-1] < each[-2] for each in series) == 1:
        _log.warning("%s: the last row is torn and was passed over", table.path)
        rows.pop()


def off_axis(rows: list[Row], axis: str) -> set[str]:
    """The values whose steps count something else: they trail the others' by more than half.

    So do epochs beside batches, and a final score that was logged once under an earlier step.
    """
    steps: dict[str, list[float]] = {}
    reached: dict[str, float] = {}
    furthest = 0.0
    for row in (row for row in rows if axis in row):
        furthest = max(furthest, row[axis])
        for name in row.keys() - COUNTERS:
            steps.setdefault(name, []).append(row[axis])
            reached[name] = furthest
    return {name for name, own in steps.items() if max(own) * min(len(own), 2) < reached[name]}


def move_to_axis(rows: list[Row], axis: str, names: Collection[str]) -> None:
    """Gives each row that has only `names` the step and epoch that training was at by then."""
    latest: Row = {axis: 0}
    for row in rows:
        own = row.keys() - COUNTERS
        if own and all(name in names for name in own):
            row |= latest
        else:
            latest |= {name: row[name] for name in (axis, "epoch") if name in row}


def join_parts(
    rows: list[Row], counters: Sequence[str] = COUNTERS, restart: str | UserError = "add"
) -> tuple[str, ...]:
    """Mends, in place, a log whose counters fall, and returns remarks on what it found.

    Steps that fall back part of the way were resumed from a checkpoint, and replace the rows after
    it. Where they begin again, as in a second `learn()`, `restart` is obeyed or raised.
    """
    counts = Counter(name for row in rows for name in row)
    counters, lead = [name for name in counters if counts[name]], axis_of(rows, counters)
    joined, *later = _parts(rows, counters, lead)
    start = {name: values(rows, name)[0] for name in counters}
    offsets, before = dict.fromkeys(counters, 0.0), values(joined, lead)
    remarks: dict[str, None] = {}
    for part in later:
        after = values(part, lead)
        anew = bool(before and after) and after[0] <= max(before) and starts_anew(before, after)
        if anew and isinstance(restart, UserError):
            raise restart
        if lead and before and not anew:
            # A checkpoint that was only scored, alone or under step 0, takes no training back.
            lone = {0} if len(set(after)) > 1 else {step for step in after if step < max(before)}
            for row in (row for row in part if row.get(lead) in lone):
                joined[-1] |= {name: row[name] for name in row if counts[name] == 1}
            part = [row for row in part if row.get(lead) not in lone]
            after = values(part, lead)
        if anew and restart == "add":
            remarks[RESTARTED] = None
        elif lead and before and after and min(after) <= max(before):
            remarks[REWOUND] = None
            first = min(after) + offsets[lead]
            while joined and (anew or joined[-1].get(lead, first) >= first):
                joined.pop()
        for name in counters:
            total = next((row[name] for row in reversed(joined) if name in row), 0.0)
            new = next((row[name] for row in part if name in row), np.inf)
            is_back = anew and (name == lead or new <= 1.5 * start[name])
            if is_back or new + offsets[name] < total:  # Otherwise this counter has run on.
                offsets[name] = total
            for row in (row for row in part if name in row):
                row[name] += offsets[name]
        joined += part
        before = after or before
    rows[:] = joined
    return tuple(remarks)


def starts_anew(before: list[float], after: list[float]) -> bool:
    """Whether the steps `after` begin about one row from zero, and not at some checkpoint."""
    early = sorted(set(after) - {0})[:_NEARBY]
    gaps = [b - a for near in (sorted(set(before))[-_NEARBY:], early) for a, b in pairwise(near)]
    one_row = max([min(min(before), 2 * max(gaps, default=np.inf)), *gaps])
    return early[0] <= 1.5 * one_row if early else one_row == 1


def count_epochs_from_one(rows: list[Row]) -> None:
    if values(rows, "epoch")[:1] == [0]:
        for row in (row for row in rows if "epoch" in row):
            row["epoch"] += 1


def add_epochs_and_times(rows: list[Row]) -> dict[str, str]:
    """Gives each row an epoch and, if the log has a clock, its times. Returns the caveat."""
    counted, timed = bool(values(rows, "epoch")), bool(values(rows, CLOCK))
    epoch = 0.0
    for row in rows:
        # Where the log counts no epochs, each reading of the clock ends one.
        epoch = row.setdefault("epoch", epoch + (not counted and (not timed or CLOCK in row)))
    start = {"epoch": 0.0, CLOCK: 0.0}
    for row in {row["epoch"]: row for row in rows if CLOCK in row}.values():
        epochs, seconds = row["epoch"] - start["epoch"], row[CLOCK] - start[CLOCK]
        if epochs > 0 and seconds >= 0:
            row.setdefault("epoch_time", seconds / epochs)
            start = row
    fill_clock(rows)
    return {"epoch_time": _DERIVED} if timed else {}


def fill_clock(rows: list[Row]) -> None:
    """Interpolates the time of rows that have only steps, as Stable-Baselines3's evaluations do."""
    stepped = [row for row in rows if "env_steps" in row]
    timed = [(row["env_steps"], row[CLOCK]) for row in stepped if CLOCK in row]
    if timed:
        steps, times = np.transpose(timed)
        for row in (row for row in stepped if CLOCK not in row):
            row[CLOCK] = float(np.interp(row["env_steps"], steps, times))


def _parts(rows: list[Row], counters: list[str], lead: str | None) -> list[list[Row]]:
    """Cuts the log where a value is logged at an earlier point than before, or a call repeats."""
    parts: list[list[Row]] = [[]]
    latest: dict[tuple[str, str], float] = {}
    first: Row = {}
    for row in rows:
        # Each value has steps of its own, since an evaluation may be logged late.
        names = row.keys() - COUNTERS
        now = {(c, n): row[c] for c in counters if c in row for n in (names if c == lead else [c])}
        timed = CLOCK in counters and CLOCK in row
        repeats = timed and 0 < row.get("env_steps", 0) == first.get("env_steps")
        repeats &= row.get("epoch") == first.get("epoch")
        if repeats or any(count < latest.get(key, count) for key, count in now.items()):
            parts.append([])
            latest, first = {}, {}
        parts[-1].append(row)
        latest |= now
        first = first or (row if timed else {})
    return parts


def is_known(heading: str) -> bool:
    return any(name_key(heading) in sources for sources in _SOURCES.values())


def is_counter(heading: str) -> bool:
    """Whether this is some tool's name for the steps, the epochs or the clock."""
    return any(name_key(heading) in _SOURCES[name] for name in COUNTERS)


def translate(rows: list[Row], step: str | None = None) -> dict[str, str]:
    """Adds Holdover's names beside the tool's own, and returns caveats. `step` is from --step."""
    columns = {name_key(name): name for name in sorted(set().union(*rows))}
    caveats = {}
    for name, sources in _SOURCES.items():
        told = [name_key(step)] if step and name == "step" else []
        source = next((each for each in told + sources if each in columns), None)
        if source:
            column = columns[source]
            is_renamed = name in COUNTERS and source in (sources[0], *told)
            for row in (row for row in rows if column in row):
                value = row.pop(column) if is_renamed else row[column]
                row |= {name: value} if name not in COUNTERS or math.isfinite(value) else {}
            if source in map(name_key, _TRAINING_COLUMNS.get(name, "").split()):
                caveats[name] = "comes from training episodes, not test episodes"
    return caveats


def average_episodes(
    rows: list[Row], column: str, name: str, fewest: int = _EPISODES
) -> dict[str, str]:
    """Adds `name` as the moving mean of a column of single episodes, and returns the caveat.

    A mean needs `fewest` episodes, or one lucky first episode would reach any threshold.
    """
    column = next((each for each in set().union(*rows) if name_key(each) == name_key(column)), "")
    logged = [row for row in rows if math.isfinite(row.get(column, math.nan))]
    values = [row[column] for row in logged]
    for end in range(max(min(fewest, len(values)), 1), len(values) + 1):
        logged[end - 1][name] = fmean(values[max(end - _EPISODES, 0) : end])
    return {name: f"is the mean of the latest {_EPISODES} training episodes"} if values else {}
