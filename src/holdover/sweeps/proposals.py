"""From overrides to batches of jobs, by way of any Hydra sweeper."""

import copy
import functools
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher as HydraLauncher
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from holdover.config import user_code
from holdover.config.compose import (
    PRIMARY,
    for_hydra,
    make_hydra,
    one_line_errors,
    parse,
    plain,
    resolving,
)
from holdover.config.schema import Own
from holdover.core.buffers import named_leaves
from holdover.errors import UserError
from holdover.sweeps.launchers import hydra_for_sweeps, launcher_of
from holdover.sweeps.plan import Job, Launcher

_HONOURED = (
    *("launcher.*", "sweeper.*", "sweep.dir", "sweep.subdir", "searchpath*", "mode"),
    *("job.name", "job.config.*", "job.override_dirname", "overrides.*", "runtime.*"),
)
_ALWAYS_OFF = ("job.chdir", "output_subdir")

_Launch = Callable[[Sequence[Sequence[str]], int], list[JobReturn]]


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    launcher: Launcher
    home: str | None  # the sweep's folder, if the user has named it


def propose(
    overrides: Sequence[str],
    config_dir: Path | None,
    scratch: Path,
    answer: Callable[[Batch], Sequence[float]],
) -> None:
    """Runs the sweeper, which hears each job's value from `answer`. Its files go to `scratch`."""
    user_code.allow_imports_from(path for path in (config_dir, Path.cwd()) if path)
    hydra = hydra_for_sweeps(config_dir)
    with one_line_errors():
        lines = for_hydra(overrides, hydra, sweep=True)
        master = hydra.compose_config(PRIMARY, lines, RunMode.MULTIRUN)
    composer = _Composer(hydra, master)

    def launch(batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        values = answer(composer.batch(batch, first))
        return [
            JobReturn(overrides=list(job), status=JobStatus.COMPLETED, _return_value=value)
            for job, value in zip(batch, values, strict=True)
        ]

    with one_line_errors():
        _sweep(hydra, copy.deepcopy(master), scratch, launch)


def first_batch(overrides: Sequence[str], config_dir: Path | None) -> Batch:
    """The jobs that would run first: all of them, unless the sweeper is a search."""

    def answer(batch: Batch) -> Sequence[float]:
        raise _Proposed(batch)

    try:
        with tempfile.TemporaryDirectory() as scratch:
            propose(overrides, config_dir, Path(scratch), answer)
    except _Proposed as proposed:
        return proposed.args[0]
    raise no_jobs()


def no_jobs() -> UserError:
    return UserError("the sweep has no jobs; give each swept key at least one value")


class _Proposed(BaseException):
    """Ends a sweeper, whatever that catches."""


class _Relay(HydraLauncher):
    """The launcher that the sweeper sees."""

    def __init__(self, launch: _Launch) -> None:
        self._launch = launch

    def setup(self, **_: Any) -> None:
        """It needs nothing from Hydra."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Any:
        return self._launch(job_overrides, initial_job_idx)


def _sweep(hydra: Hydra, config: DictConfig, scratch: Path, launch: _Launch) -> None:
    plugins, sweeper = Plugins.instance(), config.hydra.sweeper
    arguments = _written(config.hydra.overrides.task)
    config.hydra.sweep.dir = str(scratch)
    if sweeper._target_.endswith(".BasicSweeper"):
        if sweeper.max_batch_size is not None:
            raise UserError(
                "hydra.sweeper.max_batch_size: a grid is planned whole; "
                "limit it with hydra.launcher.n_jobs or hydra.launcher.array_parallelism"
            )
        # As if typed first, so that they get the same checks and the command line wins.
        params = _written(sweeper.params) if sweeper.params else {}
        arguments[:0] = for_hydra([f"{k}={v}" for k, v in params.items()], hydra, sweep=True)
        sweeper.params = None
    context = HydraContext(hydra.config_loader, Callbacks())
    setup: dict[str, Any] = {"hydra_context": context, "task_function": None, "config": config}
    # Every sweeper asks Hydra for its launcher, and Hydra makes none from outside its plugins.
    with patch.object(plugins, "instantiate_launcher", return_value=_Relay(launch)):
        if plugins.is_in_toplevel_plugins_module(sweeper._target_):
            instance = plugins.instantiate_sweeper(**setup)
        else:
            own = Own.model_validate(OmegaConf.to_container(sweeper, resolve=True))
            instance = user_code.function(own, "hydra.sweeper")()
            instance.setup(**setup)
        instance.sweep(arguments)


class _Composer:
    """Composes jobs, and sees to it that they agree on what belongs to the whole sweep."""

    def __init__(self, hydra: Hydra, master: DictConfig) -> None:
        self._hydra, self._master = hydra, master
        self._shared: dict[str, Any] = {}
        typed = [parse(line, sweep=True) for line in _written(master.hydra.overrides.task)]
        self._swept = {item.key_or_group: item.is_sweep_override() for item in typed}

    def batch(self, batch: Sequence[Sequence[str]], first: int) -> Batch:
        if not batch:
            raise no_jobs()
        jobs = [self._job(lines, number) for number, lines in enumerate(batch, first)]
        return Batch(jobs, self._shared["hydra.launcher"], self._shared["run_dir"])

    def _job(self, lines: Sequence[str], number: int) -> Job:
        own = [line for line in lines if self._swept.get(parse(line).key_or_group, True)]
        label = " ".join(line.lstrip("+") for line in own)
        with one_line_errors():
            composed = self._hydra.config_loader.load_sweep_config(self._master, list(lines))
        _refuse_unused(composed)
        job = composed.hydra.job
        job.num, job.id = number, str(number)
        job.override_dirname = job.override_dirname.replace("++", "")
        with resolving(composed):
            homes = {str(home) for home in (composed.run_dir, composed.hydra.sweep.dir) if home}
            folder = str(composed.hydra.sweep.subdir)
        OmegaConf.copy_cache(composed, self._master)  # so that ${now:...} is one moment for all
        if len(homes) > 1:
            raise UserError("run_dir and hydra.sweep.dir both name the sweep's folder; give one")
        if _written(composed.hydra.sweeper) != _written(self._master.hydra.sweeper):
            raise UserError(
                f"hydra.sweeper: a swept option cannot set it ({label}); sweep it alone"
            )
        self._agree("run_dir", min(homes, default=None), "name theirs by hydra.sweep.subdir")
        self._agree("hydra.launcher", launcher_of(composed), "start a sweep for each")
        return Job(folder=folder, label=label, config=plain(composed) | {"run_dir": None})

    def _agree(self, key: str, value: object, advice: str) -> None:
        if self._shared.setdefault(key, value) != value:
            raise UserError(f"{key} is for the whole sweep, but differs between jobs; {advice}")


def _refuse_unused(composed: DictConfig) -> None:
    """Hydra's logs, callbacks and working folders have no part in a run, so none may be set."""
    given, default = dict(named_leaves(_written(composed.hydra))), _default_settings()
    for key, value in given.items():
        honoured = any(fnmatch(key, pattern) for pattern in _HONOURED)
        if not (honoured or value == default.get(key) or (key in _ALWAYS_OFF and not value)):
            raise UserError(
                f"hydra.{key} would have no effect; a sweep reads hydra.sweep, hydra.sweeper and "
                "hydra.launcher, and its jobs keep your working folder and environment"
            )


@functools.cache
def _default_settings() -> dict[str, Any]:
    composed = make_hydra(None).compose_config(PRIMARY, [], RunMode.RUN)
    return dict(named_leaves(_written(composed.hydra)))


def _written(node: Any) -> Any:
    """Plain data, with each `${...}` left as it is."""
    return OmegaConf.to_container(node, resolve=False)
