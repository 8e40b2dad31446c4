"""Starting a run, and resuming one."""

import itertools
import json
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from holdover.api.composing import config_with_objects
from holdover.api.init_from import first_state
from holdover.api.loading import checked_objects, open_run, run_in
from holdover.api.replanning import check_extension, replanned, replannings
from holdover.api.setup import Prepared, prepared
from holdover.config import identity, user_code
from holdover.config.compose import amend
from holdover.config.environment import concealed, lookups_in, revealed
from holdover.config.objects import Objects
from holdover.config.optimization import relative_lengths
from holdover.config.schema import validate
from holdover.core.callbacks import Callback
from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.clock import Clock
from holdover.core.compiling import forget_traces
from holdover.core.loop import fit, last_saved
from holdover.core.task import State
from holdover.data.files import cache_folder
from holdover.errors import UserError, blame
from holdover.machine import devices
from holdover.machine.compiled_code import keep_compiled_code
from holdover.machine.precision import warn_if_slower
from holdover.report.memory import advice_on_memory
from holdover.report.progress import say
from holdover.report.summary import (
    STOPPING_KEYS,
    advice_on_interruption,
    summarize,
)
from holdover.runs import metrics
from holdover.runs.folder import RunFolder
from holdover.tasks.lookup import spec_of
from holdover.tasks.run import Run
from holdover.tasks.spec import Context, Setup, TaskSpec, metrics_of

_RESUME_KEYS = (
    *("epochs", "early_stop", "device", "profile"),
    *("checkpoint.every", "checkpoint.keep", "eval.every"),
)
_log = logging.getLogger(__name__)


def train(*overrides: str, config_dir: str | Path | None = None, **objects: Any) -> Run:
    """Trains a new run, as `holdover train` does: `train("experiment=pendulum", "agent=sac")`.

    Args:
        overrides: Choices and settings in Hydra's grammar, one a string.
        config_dir: A folder of your own config groups and modules.
        objects: Each takes the place of the section of its name: `model`, `loss`, `augment`,
            `data`, `agent`, `env`, `optimizer`, `schedule`, `callbacks`, `metrics` or `task`.
    """
    if not isinstance(config_dir, str | PathLike | None):
        raise UserError(f"config_dir: expected a folder, not {config_dir!r}")
    folder = None if config_dir is None else Path(config_dir).expanduser().resolve()
    entries = config_with_objects(overrides, folder, objects)
    _trace_own_parts_anew(entries, objects)
    return run_in(start_run(entries, objects, config_dir=folder), objects)


def resume(
    path: str | PathLike[str],
    *overrides: str,
    trust: bool = False,
    changed_code: bool = False,
    **objects: Any,
) -> Run:
    """Continues a run from its last checkpoint.

    Args:
        path: The run's folder, or a Run.
        overrides: Changes that a resume may make, such as `"epochs=40"` to extend the run.
        trust: Whether to import the code that the run's config names.
        changed_code: Whether to go on although your code has changed, as it has once you have
            mended a typo. `compare` then keeps the run apart from those that had one version.
        objects: Those that were passed to `train`, which must all be passed again.
    """
    _trace_own_parts_anew(open_run(path, trust=trust)[1], objects)
    folder = resume_run(path, overrides, objects, trust=trust, changed_code=changed_code)
    return run_in(folder, objects)


@advice_on_memory()
def start_run(
    entries: dict[str, Any],
    objects: Objects,
    *,
    config_dir: Path | None = None,
    jobs: int = 1,
    callbacks: Sequence[Callback] = (),
) -> RunFolder:
    """Trains a new run from a plain config. Its folder appears only once all checks have passed."""
    clock, import_paths = Clock(), user_code.allow_imports_for(entries, config_dir)
    spec = spec_of(entries, objects)
    config = validate(spec.config, revealed(entries))
    if config.run_dir:
        _folder_at(config.run_dir).refuse_if_taken()
    with prepared(spec, entries, Context(objects), jobs=jobs, callbacks=callbacks) as ready:
        setup = ready.setup
        with blame("task"):
            state, source = first_state(setup)
        best_by = [metric.name for metric in ready.plan.best_by]
        info = {
            **ready.machine,
            **metrics.record(metrics_of(spec, config).values(), best_by),
            "fingerprint": setup.fingerprint,
            "import_paths": import_paths,
            "relative_lengths": relative_lengths(config.schedule.plain()),
            **({"init_from": source} if source else {}),
        }
        label = config.experiment or (config.task if isinstance(config.task, str) else "run")
        folder = _folder_at(config.run_dir or claim_folder(label))
        with folder.lock():
            folder.create(ready.stored, setup.metadata, info, setup.seen)
            if source:  # With this checkpoint the run can be resumed after its source has gone.
                Checkpoints(folder.checkpoints).save(state, Position())
            _fit(spec, ready, state, Position(), folder, clock)
    return replace(folder, trust=True)  # It is the caller's own.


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
    folder, _ = open_run(path, trust=trust)
    with folder.lock():
        saved, threads = folder.config(), folder.info()["threads"]
        spec = spec_of(saved, objects)
        if spec.build is None and "epochs" not in saved:
            raise UserError(f"{path} was imported, so it has no training to resume; use predict")
        saved = checked_objects(spec, saved, objects, changed_code=changed_code)
        entries = for_resume(spec, saved, overrides)
        config = replanned(validate(spec.config, revealed(entries, trust=trust)), folder)
        entries = concealed(config.plain(), like=entries)
        if not changed_code:
            identity.check_training_code(folder, objects)
        restoring = bool(Checkpoints(folder.checkpoints).newest_first())
        context = Context(objects, restoring, stored=folder.metadata(), folder=folder)
        with prepared(
            spec, entries, context, jobs=jobs, threads=threads, callbacks=callbacks
        ) as ready:
            _check_unchanged(spec, ready.setup, folder)
            last = last_saved(ready.setup.task, folder)
            folder.check_resumable(last[1].epochs if last else None)
            state, position = last or _begin_again(ready, folder)
            _check_epochs(ready, position, folder)
            check_extension(ready.setup.config, folder, context)
            _note_changes(folder, ready, position)
            _fit(spec, ready, state, position, folder, clock)
    return folder


def for_resume(spec: TaskSpec, saved: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A saved config with `overrides`, each of which must be one that a resume may make."""
    return amend(saved, overrides, (*_RESUME_KEYS, *spec.resume_keys), "resume")


def claim_folder(label: str) -> Path:
    """A new folder below runs/. Making it is the claim, so two jobs never get the same one."""
    stem = f"{label.replace('/', '-')}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    while True:
        path = Path("runs", next(names))
        try:
            path.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                path.mkdir()
                return path
        except OSError as error:
            raise UserError(f"cannot create {path}: {error.strerror}; set run_dir") from error


def _trace_own_parts_anew(config: dict[str, Any], objects: Objects) -> None:
    """Between two calls, a program may have changed anything that a part reads, even a file."""
    if any(user_code.references(config)) or objects.keys() - {"callbacks", "data", "metrics"}:
        keep_compiled_code(cache_folder())
        forget_traces()


def _fit(
    spec: TaskSpec,
    ready: Prepared,
    state: State,
    position: Position,
    folder: RunFolder,
    clock: Clock,
) -> None:
    setup, plan, machine, stored = ready
    verb = f"Resuming after epoch {position.epochs}:" if position.iterations else "Training"
    say(f"{verb} {setup.description}, seed {plan.seed}, device {machine['device']}")
    warn_if_slower(setup.config.precision, devices.siblings()[0])
    trust = any(user_code.references(stored)) or any(lookups_in(stored))
    with advice_on_interruption(folder, trust=trust):
        ended = fit(setup.task, state, position, plan=plan, folder=folder, clock=clock)
    best = Checkpoints(folder.checkpoints).best_epoch()
    summarize(folder, ended, best=best, next_command=spec.next_command, trust=trust)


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
        replanned=replannings(config, folder, position),
    )
    folder.write_config(ready.stored)


def _folder_at(path: str | Path) -> RunFolder:
    return RunFolder(Path(path).expanduser().resolve())
