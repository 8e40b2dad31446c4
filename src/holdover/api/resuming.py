"""Resuming a run, and what other `epochs` do to its schedule."""

import json
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike
from typing import Any

import numpy as np

from holdover.api.init_from import first_state
from holdover.api.loading import checked_objects, open_run
from holdover.api.setup import Prepared, prepared
from holdover.api.training import fit_and_report
from holdover.config import identity
from holdover.config.common import RunConfig
from holdover.config.compose import amend, option_defaults
from holdover.config.environment import concealed, revealed
from holdover.config.objects import Objects
from holdover.config.optimization import Schedule, relative_lengths, resolve_lengths
from holdover.config.schema import validate
from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.clock import Clock
from holdover.core.lockstep import follow
from holdover.core.loop import last_saved
from holdover.core.plan import Callback
from holdover.core.task import State
from holdover.errors import UserError, advice_on_memory
from holdover.machine import peers
from holdover.machine.distributed import joined
from holdover.report.summary import STOPPING_KEYS
from holdover.runs.folder import RunFolder
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import Context, Setup, TaskSpec

_RESUME_KEYS = (
    *("epochs", "early_stop", "device", "distributed", "profile"),
    *("checkpoint.every", "checkpoint.keep", "eval.every"),
)
_log = logging.getLogger(__name__)


@advice_on_memory()
def resume_run(
    path: str | PathLike[str],
    overrides: Sequence[str],
    objects: Objects,
    *,
    trust: bool,
    changed_code: bool = False,
    jobs: int = 1,
    callbacks: Sequence[Callback] = (),
) -> RunFolder:
    clock = Clock()
    folder, saved = open_run(path, trust=trust)
    spec = spec_of(saved, objects)
    if spec.build is None and "epochs" not in saved:
        raise UserError(f"{path} was imported, so it has no training to resume; use predict")
    wanted = for_resume(spec, saved, overrides)
    # A process that was started alone carries on alone.
    place = peers.place_in() if wanted.get("distributed") is True else None
    with (
        joined(place, gpu=wanted.get("device") != "cpu") as team,
        folder.lock() if team.leads else nullcontext(),
    ):
        saved, threads = folder.config(), folder.info()["threads"]
        saved = checked_objects(spec, saved, objects, changed_code=changed_code)
        entries = for_resume(spec, saved, overrides)
        config = _replanned(validate(spec.config, revealed(entries, trust=trust)), folder)
        entries = concealed(config.plain(), like=entries)
        if not changed_code:
            identity.check_training_code(folder, objects)
        restoring = bool(Checkpoints(folder.checkpoints).newest_first())
        context = Context(objects, restoring, stored=folder.metadata(), folder=folder, team=team)
        with prepared(
            spec, entries, context, jobs=jobs, threads=threads, callbacks=callbacks
        ) as ready:
            if not team.leads:
                follow(ready.setup.task, team)
                return folder
            _check_unchanged(spec, ready.setup, folder)
            last = last_saved(ready.setup.task, folder)
            folder.check_resumable(last[1].epochs if last else None)
            state, position = last or _begin_again(ready, folder)
            _check_epochs(ready, position, folder)
            _check_extension(ready.setup.config, folder, context)
            _note_changes(folder, ready, position)
            fit_and_report(spec, ready, state, position, folder, clock, team)
    return folder


def for_resume(spec: TaskSpec, saved: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A saved config with `overrides`, each of which must be one that a resume may make."""
    return amend(saved, overrides, (*_RESUME_KEYS, *spec.resume_keys), "resume")


def _begin_again(ready: Prepared, folder: RunFolder) -> tuple[State, Position]:
    """Makes the first state again, for a run that was killed before its first checkpoint."""
    state, source = first_state(ready.setup)
    if source != folder.info().get("init_from"):
        raise UserError("init_from: the source has changed since this run began; train a new run")
    return state, Position()


def _check_unchanged(spec: TaskSpec, setup: Setup, folder: RunFolder) -> None:
    if json.loads(json.dumps(setup.metadata)) != folder.metadata():
        raise UserError(
            f"the data or environment no longer fits {folder.path / 'spec.json'}; "
            "bring back the one that the run began with"
        )
    if setup.fingerprint != folder.info()["fingerprint"]:
        spec.on_new_fingerprint()


def _check_epochs(ready: Prepared, position: Position, folder: RunFolder) -> None:
    plan, per_epoch = ready.plan, ready.setup.task.iterations_per_epoch
    if plan.epochs * per_epoch < position.iterations:
        least = -(-position.iterations // per_epoch)
        raise UserError(f"epochs: the run is past {plan.epochs}; give {least} or more")
    rows = [row for row in folder.rows() if row["epoch"] <= position.epochs]
    key = plan.why_ended(position, rows)
    if plan.epochs > folder.config()["epochs"] and key in STOPPING_KEYS:
        raise UserError(f"epochs: the run has met its {key}; add {key}=null to train on")


def _note_changes(folder: RunFolder, ready: Prepared, position: Position) -> None:
    """Puts on record what this resume does differently, and warns of what that costs."""
    info, machine, config = folder.info(), ready.machine, ready.setup.config
    if changed := [key for key in ("versions", "device", "cpu") if machine[key] != info[key]]:
        _log.warning(
            "the run began with other %s, so its bits may differ from an unbroken run's",
            " and ".join(changed),
        )
    latest = [info, *info.get("resumed_on", [])][-1]
    has_moved = any(value != latest.get(key, value) for key, value in machine.items())
    folder.update_info(
        status="running",
        jobs=max(info["jobs"], machine["jobs"]),
        resumed_on=[*info.get("resumed_on", []), *[machine] * has_moved],
        replanned=_replannings(config, folder, position),
    )
    folder.write_config(ready.stored)


def _replanned(config: RunConfig, folder: RunFolder) -> RunConfig:
    """The config of a resume, with the shares of the run left open again if its length changes."""
    if config.epochs == folder.config()["epochs"]:
        return config
    schedule = config.schedule.model_validate(config.schedule.plain() | _relative(config, folder))
    return config.model_copy(update={"schedule": schedule})


def _replannings(config: RunConfig, folder: RunFolder, position: Position) -> list[str]:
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


def _check_extension(config: RunConfig, folder: RunFolder, context: Context) -> None:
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
