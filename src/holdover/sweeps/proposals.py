"""From a sweep's command line to its first round, by one of our sweepers or a plugin's."""

import copy
import importlib.util
import logging
import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher as HydraLauncher
from omegaconf import DictConfig, OmegaConf

from holdover.config.compose import one_line_errors
from holdover.config.hydra_internals import hydra_context
from holdover.config.parts import Part
from holdover.errors import UserError, suggest
from holdover.sweeps import until_decided
from holdover.sweeps.checks import main_metric_of
from holdover.sweeps.choices import Choices
from holdover.sweeps.composing import Composer
from holdover.sweeps.grid import check_size, first_line, no_jobs
from holdover.sweeps.plan import Job, SweepFolder, SweepPlan

NextRound = Callable[[SweepFolder, SweepPlan], SweepPlan]  # it adds no job once the sweep is over

_OURS = ("until_decided", "search")

# The key by which each of Optuna's, Nevergrad's and Ax's sweepers is told what is better,
# with its value where lower is better and where higher is.
_DIRECTIONS: dict[str, tuple[Any, Any]] = {
    "direction": ("minimize", "maximize"),
    "optim.maximize": (False, True),
    "ax_config.experiment.minimize": (True, False),
}


class Proposal(NamedTuple):
    plan: SweepPlan
    examples: list[Job]  # in which to look for mistakes before any job starts
    next_round: NextRound | None = None


def is_plugin(composer: Composer) -> bool:
    """Whether the sweeper has a loop of its own, which calls for batches of jobs."""
    return not composer.sweeper.get("_target_", ".BasicSweeper").endswith(".BasicSweeper")


def propose(composer: Composer) -> Proposal:
    """The first round of a grid, of until_decided or of a search."""
    if "_target_" in composer.sweeper:
        if composer.sweeper.get("max_batch_size") is not None:
            raise UserError(
                "hydra.sweeper.max_batch_size: a grid is planned whole; "
                "limit it with hydra.launcher.n_jobs or hydra.launcher.array_parallelism"
            )
        plan = composer.plan(composer.jobs(composer.grid()))
        return Proposal(plan, plan.jobs)
    name = composer.sweeper.get("name")
    if name not in _OURS:
        raise UserError(f"hydra.sweeper.name: there is no sweeper {name}; {suggest(name, _OURS)}")
    if name == "until_decided":
        plan = until_decided.first_round(composer)
        return Proposal(plan, plan.all_jobs, until_decided.next_round)
    _require_optuna()
    from holdover.sweeps.search import Searcher

    searcher = Searcher(composer)
    return Proposal(searcher.first_round(), searcher.extremes(), searcher.next_round)


def next_round_of(plan: SweepPlan, choices: Choices, *, trust: bool) -> NextRound | None:
    """How a stored sweep goes on."""
    if plan.search:
        _require_optuna()
        from holdover.sweeps.search import Searcher

        return Searcher.resuming(plan, choices, trust=trust).next_round
    return until_decided.next_round if plan.decision else None


def conclusion(sweep: SweepFolder, plan: SweepPlan) -> str | None:
    """What a sweep in rounds has found."""
    if plan.search:
        from holdover.sweeps import search

        return search.conclusion(sweep, plan)
    return until_decided.conclusion(sweep, plan)


def first_batch(overrides: Sequence[str], config_dir: Path | None) -> SweepPlan:
    """The plan for the jobs that would run first: all of them, if the sweep is a grid."""
    composer = Composer(overrides, config_dir)
    if not is_plugin(composer):
        return propose(composer).plan

    def stop(jobs: list[Job]) -> Sequence[float]:
        raise _Proposed(jobs)

    try:
        with tempfile.TemporaryDirectory() as scratch:
            run_sweeper(composer, Path(scratch), stop)
    except _Proposed as proposed:
        return composer.plan(proposed.args[0])
    raise no_jobs()


class _Proposed(BaseException):
    """Ends a sweeper at its first batch. It is no Exception, so no sweeper catches it."""


def _require_optuna() -> None:
    if importlib.util.find_spec("optuna") is None:
        raise UserError(
            "hydra/sweeper=search needs the `search` extra; pip install 'holdover[search]'"
        )


def run_sweeper(
    composer: Composer, scratch: Path, run: Callable[[list[Job]], Sequence[float]]
) -> None:
    """Lets the sweeper propose batches of jobs.

    Args:
        composer: Has the sweeper's config.
        scratch: The folder in which the sweeper may write its own files.
        run: Runs a batch, and returns each job's main metric, which is NaN where it failed.
    """
    config = copy.deepcopy(composer.config)
    config.hydra.sweep.dir = str(scratch)
    with one_line_errors():
        _set_direction(config.hydra.sweeper, composer)
    failed = _score_of_a_failure(config.hydra.sweeper)

    def launch(batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        if not batch:
            raise no_jobs()
        check_size(first + len(batch))
        scores = [failed if math.isnan(x) else x for x in run(composer.jobs(batch, first))]
        return [
            JobReturn(overrides=list(job), status=JobStatus.COMPLETED, _return_value=score)
            for job, score in zip(batch, scores, strict=True)
        ]

    plugins, sweeper = Plugins.instance(), config.hydra.sweeper
    context = hydra_context(composer.hydra)
    setup: dict[str, Any] = {"hydra_context": context, "task_function": None, "config": config}
    with one_line_errors(), _launching_by(_Relay(launch)), _plugins_heard():
        if plugins.is_in_toplevel_plugins_module(sweeper._target_):
            instance = plugins.instantiate_sweeper(**setup)
        else:
            own = Part.model_validate(OmegaConf.to_container(sweeper, resolve=True))
            instance = own.resolve("hydra.sweeper")()
            instance.setup(**setup)
        instance.sweep(composer.typed)


def _set_direction(sweeper: DictConfig, composer: Composer) -> None:
    """Follows the main metric, since these sweepers would otherwise minimise an accuracy."""
    for key, values in _DIRECTIONS.items():
        found = _setting(sweeper, key)
        if found is None:
            continue
        if found not in values:
            raise UserError(f"hydra.sweeper.{key}: a job has one score, so choose from {values}")
        (example,) = composer.jobs([list(map(first_line, composer.arguments))])
        metric = main_metric_of(example)
        right = values[metric.higher_is_better]
        if found == right:
            continue
        fact = f"{'higher' if metric.higher_is_better else 'lower'} is better for {metric.name}"
        if any(x.lstrip("+").startswith(f"hydra.sweeper.{key}=") for x in composer.overrides):
            raise UserError(
                f"hydra.sweeper.{key}: {fact}, so it would find the worst; leave it out"
            )
        OmegaConf.update(sweeper, key, right)


def _score_of_a_failure(sweeper: DictConfig) -> float:
    """Optuna's sweeper crashes on NaN, so it hears the worst possible score instead."""
    worst = {"minimize": math.inf, "maximize": -math.inf}
    return worst.get(_setting(sweeper, "direction"), math.nan)


def _setting(sweeper: DictConfig, key: str) -> Any:
    """A plain value. A list of one direction stands for that direction."""
    value = OmegaConf.select(sweeper, key)
    if OmegaConf.is_list(value):
        value = value[0] if len(value) == 1 else tuple(value)
    return getattr(value, "name", value)


class _Relay(HydraLauncher):
    """The launcher that the sweeper sees."""

    def __init__(self, launch: Callable[[Sequence[Sequence[str]], int], list[JobReturn]]) -> None:
        self._launch = launch

    def setup(self, **_: Any) -> None:
        """It needs nothing from Hydra."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Any:
        return self._launch(job_overrides, initial_job_idx)


@contextmanager
def _launching_by(launcher: HydraLauncher) -> Iterator[None]:
    """Makes Hydra hand the sweeper our launcher, since it builds none outside its plugins."""
    plugins: Any = Plugins.instance()
    plugins.instantiate_launcher = lambda *_, **__: launcher
    try:
        yield
    finally:
        del plugins.instantiate_launcher


@contextmanager
def _plugins_heard() -> Iterator[None]:
    """Prints the log of Hydra's plugins, in which a search announces its results."""
    log, handler = logging.getLogger("hydra_plugins"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False  # The root logger has a handler from absl, which would repeat lines.
    try:
        yield
    finally:
        log.propagate = True
        log.removeHandler(handler)
