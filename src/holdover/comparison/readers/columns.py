"""Holdover's names for the values that other tools log."""

import math
from statistics import fmean

from holdover.comparison.readers.counters import COUNTERS
from holdover.formats.tables import fold
from holdover.runs.folder import Row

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
    name: [*map(fold, f"{name} {columns} {_TRAINING_COLUMNS.get(name, '')}".split())]
    for name, columns in _COLUMNS.items()
}
_EPISODES = 100  # the window of Stable-Baselines3's own ep_rew_mean


def is_known(heading: str) -> bool:
    return any(fold(heading) in sources for sources in _SOURCES.values())


def is_counter(heading: str) -> bool:
    """Whether this is some tool's name for the steps, the epochs or the clock."""
    return any(fold(heading) in _SOURCES[name] for name in COUNTERS)


def translate(rows: list[Row], step: str | None = None) -> dict[str, str]:
    """Adds Holdover's names beside the tool's own, and returns caveats. `step` is from --step."""
    columns = {fold(name): name for name in sorted(set().union(*rows))}
    caveats = {}
    for name, sources in _SOURCES.items():
        told = [fold(step)] if step and name == "step" else []
        if source := next((each for each in told + sources if each in columns), None):
            column = columns[source]
            is_renamed = name in COUNTERS and source in (sources[0], *told)
            for row in (row for row in rows if column in row):
                value = row.pop(column) if is_renamed else row[column]
                row |= {name: value} if name not in COUNTERS or math.isfinite(value) else {}
            if source in map(fold, _TRAINING_COLUMNS.get(name, "").split()):
                caveats[name] = "comes from training episodes, not test episodes"
    return caveats


def average_episodes(
    rows: list[Row], column: str, name: str, fewest: int = _EPISODES
) -> dict[str, str]:
    """Adds `name` as the moving mean of a column of single episodes, and returns the caveat.

    A mean needs `fewest` episodes, or one lucky first episode would reach any threshold.
    """
    column = next((each for each in set().union(*rows) if fold(each) == fold(column)), "")
    logged = [row for row in rows if math.isfinite(row.get(column, math.nan))]
    values = [row[column] for row in logged]
    for end in range(max(min(fewest, len(values)), 1), len(values) + 1):
        logged[end - 1][name] = fmean(values[max(end - _EPISODES, 0) : end])
    return {name: f"is the mean of the latest {_EPISODES} training episodes"} if values else {}
