"""Running any other Hydra sweeper: an installed plugin, or a user's own class."""

import copy
import logging
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher as HydraLauncher
from omegaconf import DictConfig, OmegaConf

from holdover.config import user_code
from holdover.config.compose import one_line_errors
from holdover.config.hydra_internals import hydra_context
from holdover.config.schema import Own
from holdover.errors import UserError
from holdover.sweeps.checks import main_metric_of
from holdover.sweeps.composing import Composer
from holdover.sweeps.grid import check_size, first_line, no_jobs
from holdover.sweeps.plan import Job

# The key by which each of Optuna's, Nevergrad's and Ax's sweepers is told what is better,
# with its value where lower is better and where higher is.
_DIRECTIONS: dict[str, tuple[Any, Any]] = {
    "direction": ("minimize", "maximize"),
    "optim.maximize": (False, True),
    "ax_config.experiment.minimize": (True, False),
}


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
            own = Own.model_validate(OmegaConf.to_container(sweeper, resolve=True))
            instance = user_code.function(own, "hydra.sweeper")()
            instance.setup(**setup)
        instance.sweep(composer.typed)


def _set_direction(sweeper: DictConfig, composer: Composer) -> None:
    """Follows the main metric, since these sweepers would otherwise minimise an accuracy."""
    for key, values in _DIRECTIONS.items():
        if (found := _setting(sweeper, key)) is None:
            continue
        if found not in values:
            raise UserError(f"hydra.sweeper.{key}: a job has one score, so choose from {values}")
        (example,) = composer.jobs([list(map(first_line, composer.arguments))])
        metric = main_metric_of(example)
        if found == (right := values[metric.higher_is_better]):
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
