"""Holdover's names for the values that other tools log."""

from statistics import fmean

import numpy as np

from holdover.comparison.readers.counters import COUNTERS
from holdover.formats.tables import Table, fold
from holdover.runs.folder import Row

# Holdover's name for a value, and the other columns that may hold it, in order of preference.
_COLUMNS = {
    "epoch": ("total/epochs",),
    "env_steps": (
        "TotalEnvInteracts",
        "time/total_timesteps",
        "misc/total_timesteps",
        "total_timesteps",
        "total/steps",
        "TimestepsSoFar",
        "steps",
        "env_step",
        "timesteps",
        "timestep",
    ),
    "total_time": (
        "Time",
        "time/time_elapsed",
        "misc/time_elapsed",
        "time_elapsed",
        "total/duration",
    ),
    "step": ("train/n_updates", "global_step", "iteration"),
    "success_rate": ("TestSuccess", "AverageTestSuccess", "test/success_rate", "eval/success_rate"),
    "return": ("AverageTestEpRet", "TestEpRet", "eval/mean_reward", "eval/return"),
    "critic_loss": ("LossQ", "train/critic_loss", "train/loss_critic", "losses/qf_loss"),
    "actor_loss": ("LossPi", "train/actor_loss", "train/loss_actor", "losses/actor_loss"),
    "q_mean": ("AverageQ1", "AverageQ1Vals", "AverageQVals", "test/mean_Q"),
    "train_loss": ("train_loss_epoch", "loss"),
    "val_loss": ("val_loss_epoch",),
    "val_accuracy": ("val_acc", "val_acc_epoch", "metrics/accuracy_top1"),
    "val_map50": ("metrics/mAP50(B)", "metrics/mAP_0.5"),
    "val_map": ("metrics/mAP50-95(B)", "metrics/mAP_0.5:0.95"),
}
# These stand in where a run had no test episodes.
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
_SOURCES = {
    name: (name, *columns, *_TRAINING_COLUMNS.get(name, ())) for name, columns in _COLUMNS.items()
}
_KNOWN = {fold(column) for columns in _SOURCES.values() for column in columns}
_EPISODES = 100  # the window of Stable-Baselines3's own ep_rew_mean


def is_known(heading: str) -> bool:
    return fold(heading) in _KNOWN


def is_counter(heading: str) -> bool:
    """Whether this is some tool's name for the steps, the epochs or the clock."""
    return any(fold(heading) == fold(column) for name in COUNTERS for column in _SOURCES[name])


def logged_rows(table: Table) -> list[Row]:
    """A log's numbers. A torn row stays as an empty one, so that the others keep their places."""
    parsed = zip(table.rows, table.numbers(), strict=True)
    return [numbers for row, numbers in parsed if numbers or not table.is_whole(row)]


def translate(rows: list[Row]) -> dict[str, str]:
    """Adds Holdover's names beside the tool's own, and returns caveats about them."""
    columns = {fold(name): name for name in sorted(set().union(*rows))}
    caveats = {}
    for name, sources in _SOURCES.items():
        if source := next((each for each in sources if fold(each) in columns), None):
            column = columns[fold(source)]
            for row in rows:
                if column in row:
                    row[name] = row[column]
            if source in _TRAINING_COLUMNS.get(name, ()):
                caveats[name] = "comes from training episodes, not test episodes"
    return caveats


def average_episodes(
    rows: list[Row], column: str, name: str, fewest: int = _EPISODES
) -> dict[str, str]:
    """Adds `name` as the moving mean of a column of single episodes, and returns the caveat.

    A mean needs `fewest` episodes, or one lucky first episode would reach any threshold.
    """
    column = next((each for each in set().union(*rows) if fold(each) == fold(column)), "")
    logged = [row for row in rows if np.isfinite(row.get(column, np.nan))]
    values = [row[column] for row in logged]
    for end in range(max(min(fewest, len(values)), 1), len(values) + 1):
        logged[end - 1][name] = fmean(values[max(end - _EPISODES, 0) : end])
    return {name: f"is the mean of the latest {_EPISODES} training episodes"} if values else {}
