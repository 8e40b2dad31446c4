"""What a resume with other `epochs` does to the schedule, and what run.json records of that."""

from typing import Any

import numpy as np

from holdover.config.common import RunConfig
from holdover.config.compose import option_defaults
from holdover.config.optimization import Schedule, relative_lengths, resolve_lengths
from holdover.core.checkpoints import Position
from holdover.errors import UserError
from holdover.runs.folder import RunFolder
from holdover.tasks.spec import Context


def replanned(config: RunConfig, folder: RunFolder) -> RunConfig:
    """The config of a resume, with the shares of the run left open again if its length changes."""
    if config.epochs == folder.config()["epochs"]:
        return config
    schedule = config.schedule.model_validate(config.schedule.plain() | _relative(config, folder))
    return config.model_copy(update={"schedule": schedule})


def replannings(config: RunConfig, folder: RunFolder, position: Position) -> list[str]:
    """Each change of length that has parted the run from one that was planned so from the start.

    Call it while the folder still has the config from before this resume.
    """
    earlier, planned = folder.info().get("replanned", []), folder.config()["epochs"]
    if config.epochs == planned or not position.iterations:
        return earlier
    relative = _relative(config, folder)
    if relative == {} or (relative == {"horizon": "100%"} and not config.follows_horizon):
        return earlier
    return [*earlier, f"after epoch {position.epochs} of {planned}"]


def check_extension(config: RunConfig, folder: RunFolder, context: Context) -> None:
    """Refuses more epochs where the last of them would pass at a rate of 0."""
    rows, horizon = folder.rows(), config.schedule.horizon
    is_longer = config.epochs > folder.config()["epochs"]
    if not (is_longer and rows and {"lr", "step"} <= rows[-1].keys() and isinstance(horizon, int)):
        return
    schedule, per_epoch = context.optimizer(config).schedule, rows[-1]["step"] / rows[-1]["epoch"]
    steps = np.linspace(config.epochs - 1, config.epochs, 8, endpoint=False) * per_epoch
    highest = max(abs(float(schedule(min(int(step), horizon)))) for step in steps)
    if per_epoch and highest <= 1e-9 * config.schedule.base_lr:
        raise UserError(
            f"epochs: the rate is 0 before epoch {config.epochs}, since this schedule's length is "
            f"fixed; start a new run with init_from={folder.path}"
        )


def _relative(config: RunConfig, folder: RunFolder) -> dict[str, Any]:
    info = folder.info()
    return info["relative_lengths"] if "relative_lengths" in info else _inferred(config, folder)


def _inferred(config: RunConfig, folder: RunFolder) -> dict[str, Any]:
    """An older run stored only updates. A length that equals its default counts as that default."""
    saved = folder.config()
    schedule = config.schedule.model_validate(saved["schedule"])
    if not isinstance(schedule.horizon, int):
        return relative_lengths(saved["schedule"])
    for row in folder.rows()[-1:]:
        if row["step"] * saved["epochs"] != schedule.horizon * row["epoch"]:
            return {}
    if not isinstance(schedule, Schedule):
        return {"horizon": "100%"}
    defaults = option_defaults("schedule", saved, None).items()
    usual = schedule.model_validate({key.removeprefix("schedule."): x for key, x in defaults})
    resolved = resolve_lengths(usual, 1, schedule.horizon)
    shares = relative_lengths(usual.plain()).items()
    return {key: x for key, x in shares if getattr(resolved, key) == getattr(schedule, key)}
