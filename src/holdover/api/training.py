"""Starting a run, and carrying one on."""

import itertools
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import jax

from holdover.api.loading import check_objects, load, open_run, record_objects
from holdover.config import user_code
from holdover.config.common import RunConfig
from holdover.config.compose import amend, compose, parse
from holdover.config.optimization import build_optimizer
from holdover.config.schema import validate
from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.clock import Clock
from holdover.core.loop import Plan, fit, starting_point
from holdover.core.task import State
from holdover.errors import UserError
from holdover.machine import devices
from holdover.report.memory import advice_on_memory
from holdover.report.progress import say
from holdover.report.summary import gains_from_more_epochs, summarized
from holdover.runs.folder import RunFolder
from holdover.runs.provenance import provenance
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import Built, Objects, Run, TaskSpec

_RESUME_KEYS = ("epochs", "device", "checkpoint.every", "eval.every", "profile")
_log = logging.getLogger(__name__)


def train(*overrides: str, config_dir: str | Path | None = None, **objects: Any) -> Run:
    """Trains a new run, as `holdover train` does: `train("experiment=pendulum", "agent=sac")`.

    `config_dir` holds your own config groups and modules. An object takes the place of a section
    of the config: `model=MyNet()`, `agent=holdover.rl.td3(...)`, or `env=` a factory.
    """
    folder = None if config_dir is None else Path(config_dir).expanduser().resolve()
    entries = compose(overrides, folder)
    _refuse_replaced(overrides, objects)
    entries = record_objects(spec_of(entries), entries, objects)
    return load(start_run(entries, objects, config_dir=folder).path, trust=True, **objects)


def resume(path: str | PathLike[str], *overrides: str, trust: bool = False, **objects: Any) -> Run:
    """Carries a run on from its last checkpoint. `"epochs=N"` extends it.

    Objects that were passed to `train` must be passed again.
    """
    return load(resume_run(path, overrides, objects, trust=trust).path, trust=trust, **objects)


@advice_on_memory()
def start_run(
    entries: dict[str, Any], objects: Objects, *, config_dir: Path | None = None, jobs: int = 1
) -> RunFolder:
    """Trains a new run from a plain config. Its folder appears only once all checks have passed."""
    clock, kind = Clock(), spec_of(entries)
    config = validate(kind.schema, entries)
    if config.run_dir:
        _folder_at(config.run_dir).refuse_if_taken()
    import_paths = user_code.allow_imports_for(entries, config_dir)
    with building(kind, config, objects, jobs, restoring=False) as (built, machine):
        state = built.task.init()
        folder = _folder_at(config.run_dir or claim_folder(config.experiment or config.task))
        with folder.lock():
            folder.create(
                built.config.plain() | {"run_dir": str(folder.path)},
                built.metadata,
                info={
                    **machine,
                    "fingerprint": built.fingerprint,
                    "main_metrics": built.task.main_metrics,
                    "import_paths": import_paths,
                },
            )
            _fit(built, state, Position(), folder, clock, machine["device"])
    return folder


@advice_on_memory()
def resume_run(
    path: str | PathLike[str],
    overrides: Sequence[str],
    objects: Objects,
    *,
    trust: bool,
    jobs: int = 1,
) -> RunFolder:
    clock = Clock()
    folder, _ = open_run(path, trust=trust)
    with folder.lock():
        saved, info = folder.config(), folder.info()
        kind = spec_of(saved)
        if not kind.trains:
            raise UserError(f"{path} was imported, so it has no training to resume; use predict")
        check_objects(kind, saved, objects)
        entries = for_resume(kind, saved, overrides)
        config = validate(kind.schema, entries)
        restoring = bool(Checkpoints(folder.checkpoints).newest_first())
        as_it_began = building(
            kind, config, objects, jobs, restoring=restoring, threads=info["threads"]
        )
        with as_it_began as (built, machine):
            _check_unchanged(kind, built, folder)
            state, position = starting_point(built.task, folder)
            if config.epochs * built.task.iterations_per_epoch < position.iterations:
                least = -(-position.iterations // built.task.iterations_per_epoch)
                raise UserError(f"epochs: the run is past {config.epochs}; give {least} or more")
            if config.epochs > saved["epochs"] and _plan(built).is_met(position.confirmed):
                raise UserError("epochs: the run has met its stop_at; add stop_at=null to train on")
            _note_changes(folder, machine, built.config, saved)
            _fit(built, state, position, folder, clock, machine["device"])
    return folder


def for_resume(kind: TaskSpec, saved: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A saved config with `overrides`, each of which must be one that a resume may make."""
    return amend(saved, overrides, (*_RESUME_KEYS, *kind.resume_keys), "resume")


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


@contextmanager
def building(
    kind: TaskSpec,
    config: RunConfig,
    objects: Objects,
    jobs: int,
    *,
    restoring: bool,
    threads: int | None = None,
) -> Iterator[tuple[Built, dict[str, Any]]]:
    """The task on its device, and a description of that machine."""
    devices.use_threads(threads or config.threads)
    device = devices.choose_device(config.device, deterministic=config.deterministic)
    with jax.default_device(device):
        built = kind.build(config, objects, restoring)
        used = devices.describe(device, built.devices)
        with closing(built.task):
            yield built, provenance(device=used, threads=devices.thread_count(), jobs=jobs)


def _fit(
    built: Built, state: State, position: Position, folder: RunFolder, clock: Clock, device: str
) -> None:
    config = built.config
    verb = f"Resuming after epoch {position.epochs}:" if position.iterations else "Training"
    say(f"{verb} {built.description}, seed {config.seed}, device {device}")
    with summarized(folder, trust=any(user_code.references(config.plain()))):
        fit(built.task, state, position, plan=_plan(built), folder=folder, clock=clock)


def _plan(built: Built) -> Plan:
    config = built.config
    every = config.eval.every, config.checkpoint.every
    return Plan(config.epochs, *every, config.profile, built.goal)


def _check_unchanged(kind: TaskSpec, built: Built, folder: RunFolder) -> None:
    if json.loads(json.dumps(built.metadata)) != folder.metadata():
        raise UserError(
            f"the data or environment no longer fits {folder.path / 'spec.json'}; "
            "bring back the one that the run began with"
        )
    if built.fingerprint != folder.info()["fingerprint"]:
        kind.on_new_fingerprint()


def _note_changes(
    folder: RunFolder, machine: dict[str, Any], config: RunConfig, saved: dict[str, Any]
) -> None:
    """Puts on record what this resume does differently, and warns of what that costs."""
    info = folder.info()
    if changed := [key for key in ("versions", "device", "cpu") if machine[key] != info[key]]:
        _log.warning(
            "the run began with other %s, so its bits may differ from an unbroken run's",
            " and ".join(changed),
        )
    moved = [] if all(machine[key] == info[key] for key in machine) else [machine]
    folder.update_info(
        status="running",
        jobs=max(info["jobs"], machine["jobs"]),
        resumed_on=[*info.get("resumed_on", []), *moved],
    )
    if config.epochs > saved["epochs"] and not gains_from_more_epochs(saved):
        _log.warning(
            "the schedule keeps its lengths: past update %d its rate stays at %.2g; "
            "to stretch it, train a new run with epochs=%d",
            config.schedule.horizon,
            build_optimizer(config.optimizer, config.schedule).rate(config.schedule.horizon),
            config.epochs,
        )
    folder.write_config(config.plain())


def _refuse_replaced(overrides: Sequence[str], objects: Objects) -> None:
    for key in (parse(text).key_or_group for text in overrides):
        section = key.partition(".")[0]
        if section in objects and not key.startswith(("env.kwargs", "env.max_episode_steps")):
            raise UserError(
                f"{key} would have no effect beside {section}=...; leave one of them out"
            )


def _folder_at(path: str | Path) -> RunFolder:
    return RunFolder(Path(path).expanduser().resolve())
