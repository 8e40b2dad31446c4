"""All that a task must give, whether it is built in or a user's own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from holdover.config.common import RunConfig
from holdover.config.hooks import declared_metrics, record_callbacks, record_metrics
from holdover.config.objects import Objects, Recorder, recorder
from holdover.config.optimization import build_optimizer, record_optimizer, record_schedule
from holdover.config.parts import Part
from holdover.core.plan import Goal
from holdover.core.task import Task
from holdover.core.team import Team
from holdover.errors import UserError, suggest
from holdover.machine.devices import Precision
from holdover.optimizers import Optimizer
from holdover.runs.folder import RunFolder
from holdover.runs.metrics import Metric

_COMMON_OBJECTS: dict[str, Recorder] = {
    "optimizer": record_optimizer,
    "schedule": record_schedule,
    "callbacks": record_callbacks,
    "metrics": record_metrics,
    "task": recorder(),
}


@dataclass(frozen=True)
class Context:
    """What `TaskSpec.build` gets beside the config.

    Args:
        objects: What was passed to `holdover.train` by keyword, by the section that it replaces.
        restoring: Whether a checkpoint will replace the first state, so that costly first values,
            such as pretrained weights, need not be fetched.
        stored: When a run is resumed or opened, the `metadata` of its first Setup. A task finds
            there what it took from a source that may since have gone.
        folder: When a run is resumed or opened, its RunFolder.
        source: When a new run has an `init_from`, the RunFolder of that run.
        teachers: For a new image run, the RunFolder of each run whose variables its step reads.
        team: The processes that train the run together. `gradient_task` divides batches among them.
        selected: Whether logged scores pick this model from among others, as they do a search's
            trial, or a checkpoint that is opened as "best" or by its epoch.
        changed_code: Whether a run is opened although the user's code may have changed.
    """

    objects: Objects = field(default_factory=dict)
    restoring: bool = False
    stored: Mapping[str, Any] | None = None
    folder: RunFolder | None = None
    source: RunFolder | None = None
    selected: bool = False
    changed_code: bool = False
    teachers: tuple[RunFolder, ...] = ()
    team: Team = field(default_factory=Team)

    def optimizer(self, config: RunConfig) -> Optimizer:
        """The run's optimiser with its schedule.

        Args:
            config: The run's config, after `config.with_lengths(updates_per_epoch)`.
        """
        return build_optimizer(config.optimizer, config.schedule, self.objects, config.typed)

    def part(self, section: Part, key: str) -> Any:
        """The object that was passed as `key`, or else the function that the section names.

        Args:
            section: A section with a `_target_`, whose other keys are bound as its arguments. A
                class is made into an instance with them.
            key: The section's name in the config. An object has the last part of a dotted one.
        """
        return section.instantiate(key, self.objects)


@dataclass(frozen=True)
class Setup:
    """What `TaskSpec.build` returns: a Task, and what the run records about it.

    Args:
        task: What the loop drives.
        config: The config with all that was left open resolved. The run stores this one.
        model: The Flax module that `run.model` gives.
        description: What is trained on what, for the first line of output.
        metadata: Plain data for spec.json, such as class names. A resume refuses if it changes.
        fingerprint: A digest of the data. A resume notices if it changes.
        devices: How many devices share the work.
        goal: A score at which the run ends.
        held_back: For `init_from`: takes the source's RunFolder, and names the layers that are not
            to be taken from it although they fit.
        seen: Arrays that say which samples train the model and which choose it. A new run stores
            them, and `RunFolder.seen` gives them back.
        processes: How many processes share the work.
    """

    task: Task
    config: RunConfig
    model: Any = None
    description: str = "your task"
    metadata: dict[str, Any] = field(default_factory=dict)
    fingerprint: str = ""
    devices: int = 1
    goal: Goal | None = None
    held_back: Callable[[Any], Collection[str]] = lambda source: ()
    seen: Mapping[str, np.ndarray] = field(default_factory=dict)
    processes: int = 1


def _refuse_new_data() -> None:
    raise UserError(
        "the data, its labels or its split are not those that the run began with; "
        "go back to the original data, or start a new run with init_from=RUN"
    )


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """A kind of training. A config names it by `task: NAME` or `task: {_target_: module.NAME}`.

    Args:
        build: A function of (config, Context) that returns a Setup. It is None for models that
            are imported and not trained.
        metrics: The logged values that have a direction.
        config: The schema of the task's keys: RunConfig, or a subclass of it.
        best_by: The metrics that choose the best checkpoint, of which the later break ties. By
            default the first of `metrics`.
        run: What `holdover.load` returns: a subclass of Run. By default it is Run itself.
        objects: The sections that an object from Python may replace, each with its `recorder`.
        resume_keys: The task's keys that `resume` may change. They must change no result.
        eval_keys: The keys that `eval` may change.
        fold_key: The key that chooses the held-out fold. `eval SWEEP` pools the runs that differ
            in nothing else.
        on_new_fingerprint: Warns or refuses when a resume finds other data.
        next_command: A command to suggest after training, with {} in place of the run.
        faster_precision: A function of (config, Context) that spares `precision=auto` its timing.
            It returns the one that is faster on a device with bf16, or None if it cannot tell.
    """

    build: Callable[[Any, Context], Setup] | None
    metrics: tuple[Metric, ...]
    config: type[RunConfig] = RunConfig
    best_by: tuple[str, ...] = ()
    run: Callable[..., Any] | None = None
    objects: Mapping[str, Recorder] = field(default_factory=dict)
    resume_keys: tuple[str, ...] = ()
    eval_keys: tuple[str, ...] = ()
    fold_key: str | None = None
    on_new_fingerprint: Callable[[], None] = _refuse_new_data
    next_command: str | None = None
    faster_precision: Callable[[Any, Context], Precision | None] = lambda config, context: None

    def __post_init__(self) -> None:
        if self.build and not (self.metrics and all(isinstance(m, Metric) for m in self.metrics)):
            raise UserError('TaskSpec: give metrics such as (Metric("val_loss", False),)')


def recorders_of(spec: TaskSpec) -> dict[str, Recorder]:
    return {**spec.objects, **_COMMON_OBJECTS}


def metrics_of(spec: TaskSpec, config: RunConfig) -> dict[str, Metric]:
    """The task's own and the user's, by logged name."""
    metrics = {metric.name: metric for metric in spec.metrics}
    for metric in declared_metrics(config.metrics):
        if metric.name in metrics:
            raise UserError(f"metrics: the task logs a {metric.name} of its own; rename yours")
        metrics[metric.name] = metric
    return metrics


def best_by(spec: TaskSpec, config: RunConfig) -> tuple[Metric, ...]:
    """What ranks a run's checkpoints. The first is its main metric, and the others break ties."""
    metrics, names = metrics_of(spec, config), spec.best_by or (spec.metrics[0].name,)
    if chosen := config.best_by:
        chosen = chosen if chosen in metrics or f"val_{chosen}" not in metrics else f"val_{chosen}"
        if chosen.startswith("test_"):
            raise UserError(f"best_by: a test set chooses nothing; use val_{chosen[5:]}")
        if chosen not in metrics:
            raise UserError(
                f"best_by: {chosen} is not declared; {suggest(chosen, metrics)} "
                f"(a logged value is declared by metrics.{chosen}.higher_is_better=true or false)"
            )
        names = (chosen, *names)
    return tuple(metrics[name] for name in dict.fromkeys(names))
