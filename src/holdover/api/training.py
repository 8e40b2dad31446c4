"""Starting a run."""

import itertools
import logging
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from holdover.api.init_from import first_state
from holdover.api.loading import run_in
from holdover.api.setup import Prepared, prepared
from holdover.config import user_code
from holdover.config.compose import compose, option_defaults, parse
from holdover.config.environment import lookups_in, revealed
from holdover.config.objects import Objects, key_of, lost_settings, record_objects
from holdover.config.optimization import relative_lengths
from holdover.config.schema import validate
from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.clock import Clock
from holdover.core.compiling import forget_traces
from holdover.core.lockstep import dismiss, follow
from holdover.core.loop import fit
from holdover.core.plan import Callback
from holdover.core.task import State
from holdover.core.team import Team
from holdover.data.files import cache_folder
from holdover.errors import UserError, advice_on_memory, blame
from holdover.machine import devices, peers
from holdover.machine.compiled_code import keep_compiled_code
from holdover.machine.devices import warn_if_slower
from holdover.machine.distributed import joined
from holdover.report.notebook import interruptible
from holdover.report.progress import say
from holdover.report.summary import advice_on_interruption, summarize
from holdover.runs import metrics
from holdover.runs.folder import RunFolder
from holdover.tasks.lookup import spec_of
from holdover.tasks.run import Run
from holdover.tasks.spec import Context, TaskSpec, metrics_of, recorders_of

_log = logging.getLogger(__name__)


def train(*overrides: str, config_dir: str | Path | None = None, **objects: Any) -> Run:
    """Trains a new run, as `holdover train` does: `train("experiment=pendulum", "agent=sac")`.

    Args:
        overrides: Choices and settings in Hydra's grammar, one a string.
        config_dir: A folder of your own config groups and modules.
        objects: Each takes the place of the section of its name: `model`, `loss`, `augment`,
            `data`, `agent`, `env`, `optimizer`, `schedule`, `callbacks`, `metrics` or `task`.
            A task may take more, such as diffusion's `noise` and `sampler`, or an agent's `her`.
    """
    folder = config_folder(config_dir)
    entries = compose(with_task(overrides, objects), folder)
    user_code.allow_imports_for(entries, folder)
    recorded = Recorded.of(entries, objects)
    recorded.refuse_idle_keys([parse(text).key_or_group for text in overrides])
    for section in objects:
        recorded.warn_of_lost_recipe(section, folder)
    trace_own_parts_anew(recorded.config, objects)
    run = interruptible(start_run)(recorded.config, objects, config_dir=folder)
    return run_in(replace(run, trust=True), objects)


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
    place = peers.place_in() if config.distributed else None
    if config.distributed and not place:
        raise UserError(
            "distributed: this process knows of no others; start it with srun, or set "
            f"{peers.ADDRESS}, {peers.COUNT} and {peers.INDEX}"
        )
    with ExitStack() as stack:
        team = stack.enter_context(joined(place, gpu=config.device != "cpu"))
        if config.run_dir and team.leads:
            _folder_at(config.run_dir).refuse_if_taken()
        context = Context(objects, team=team)
        ready = stack.enter_context(
            prepared(spec, entries, context, jobs=jobs, callbacks=callbacks)
        )
        setup = ready.setup
        if not team.leads:
            return RunFolder(follow(setup.task, team), trust=True)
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
            fit_and_report(spec, ready, state, Position(), folder, clock, team)
    return replace(folder, trust=True)  # It is the caller's own.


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


def trace_own_parts_anew(config: dict[str, Any], objects: Objects) -> None:
    if any(user_code.references(config)) or objects.keys() - {"callbacks", "data", "metrics"}:
        trace_anew()


def trace_anew() -> None:
    """Between two calls, a program may have changed anything that a part reads, even a file."""
    keep_compiled_code(cache_folder())
    forget_traces()


def fit_and_report(
    spec: TaskSpec,
    ready: Prepared,
    state: State,
    position: Position,
    folder: RunFolder,
    clock: Clock,
    team: Team,
) -> None:
    setup, plan, machine, stored = ready
    verb = f"Resuming after epoch {position.epochs}:" if position.iterations else "Training"
    say(f"{verb} {setup.description}, seed {plan.seed}, device {machine['device']}")
    warn_if_slower(setup.config.precision, devices.siblings()[0])
    trust = any(user_code.references(stored)) or any(lookups_in(stored))
    with advice_on_interruption(folder, trust=trust):
        ended = fit(setup.task, state, position, plan=plan, folder=folder, clock=clock, team=team)
    best = Checkpoints(folder.checkpoints).best_epoch()
    summarize(folder, ended, best=best, next_command=spec.next_command, trust=trust)
    dismiss(team, folder.path)


def _folder_at(path: str | Path) -> RunFolder:
    return RunFolder(Path(path).expanduser().resolve())


def config_folder(config_dir: Any) -> Path | None:
    if not isinstance(config_dir, str | PathLike | None):
        raise UserError(f"config_dir: expected a folder, not {config_dir!r}")
    return None if config_dir is None else Path(config_dir).expanduser().resolve()


def with_task(overrides: Sequence[str], arguments: Collection[str]) -> list[str]:
    """The default experiment is an agent's, whose keys a task from Python does not know."""
    typed = [parse(text).key_or_group for text in overrides]
    return ["~experiment"] * ("task" in arguments and "experiment" not in typed) + [*overrides]


class Recorded(NamedTuple):
    """A config with objects on record.

    Attributes:
        config: It describes each object in place of its section.
        before: The config without the objects.
        lost: For each object, the settings that it has replaced.
    """

    config: dict[str, Any]
    before: dict[str, Any]
    lost: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, entries: dict[str, Any], objects: Objects) -> "Recorded":
        recorders = recorders_of(spec_of(entries, objects))
        config = record_objects(recorders, entries, objects)
        lost = {name: lost_settings(entries, config, key_of(name, recorders)) for name in objects}
        return cls(config, entries, lost)

    def idle_keys(self, typed: Sequence[str]) -> dict[str, str]:
        """The typed keys that have no effect, each with the object that has replaced it."""
        return {
            key: section
            for section, lost in self.lost.items()
            for key in typed
            if any(f"{name}.".startswith(f"{key}.") for name in lost)
        }

    def refuse_idle_keys(self, typed: Sequence[str]) -> None:
        for key, section in self.idle_keys(typed).items():
            raise UserError(
                f"{key} would have no effect beside {section}=...; leave one of them out"
            )

    def warn_of_lost_recipe(self, section: str, config_dir: Path | None) -> None:
        """An experiment's tuned settings that an object replaces are easy to miss."""
        defaults, lost = option_defaults(section, self.before, config_dir), self.lost[section]
        tuned = [f"{key}={x}" for key, x in lost.items() if defaults.get(key, x) != x]
        if tuned:
            _log.warning(
                "%s=... takes the place of the experiment's %s; give your object those settings "
                "if you mean to keep them",
                section,
                ", ".join(tuned),
            )
