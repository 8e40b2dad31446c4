"""The keys that every run has."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PlainValidator, SerializeAsAny, model_validator

from holdover.config.hooks import CallbackSections, MetricSections
from holdover.config.optimization import (
    ANY_OPTIMIZER,
    ANY_SCHEDULE,
    OptimizerSection,
    OwnOptimizer,
    OwnSchedule,
    Plateau,
    Schedule,
    resolve_lengths,
)
from holdover.config.schema import Count, Flag, Natural, Place, Section, words_or_count
from holdover.machine.devices import DeviceName, MatmulPrecision, Precision

NOT_DIVISIBLE = (
    "distributed=true divides each batch of a `gradient_task` among processes, and this task is "
    "none: an agent, for one, draws its batches from episodes that only its own process has; "
    "leave it out, and use more machines for a sweep of seeds"
)


class Every(Section):
    every: Count


class Checkpointing(Every):
    keep: Annotated[Any, PlainValidator(words_or_count("all"))] = 2


class RunConfig(Section):
    """The keys of every run, which docs/runs.md explains. A task's own config extends it."""

    experiment: str | None
    task: str | dict[str, Any]
    seed: Natural
    epochs: Count
    batch_size: Count
    run_dir: str | None
    device: DeviceName
    threads: Annotated[Count, Field(le=1024)] | None = None
    precision: Precision
    matmul_precision: MatmulPrecision = "default"
    deterministic: Flag
    profile: Flag = False
    distributed: Flag = False
    init_from: Place | None = None
    init_checkpoint: Annotated[Any, PlainValidator(words_or_count("last", "best"))] = "last"
    best_by: str | None = None
    early_stop: Count | None = None
    metrics: MetricSections = Field(default_factory=dict)
    callbacks: CallbackSections = ()
    checkpoint: Checkpointing
    eval: Every
    schedule: Annotated[SerializeAsAny[Schedule | OwnSchedule], ANY_SCHEDULE]
    optimizer: Annotated[SerializeAsAny[OptimizerSection | OwnOptimizer], ANY_OPTIMIZER]
    # The keys that the command line gave, so that one without effect can be refused while a
    # recipe's own value passes. A run does not store them.
    typed: tuple[str, ...] = Field(default=(), exclude=True)
    # Likewise those that the user's own files gave for the options in use.
    in_own_files: tuple[str, ...] = Field(default=(), exclude=True)
    # By group, each option of the user's that only sets a built-in part's keys. It names the run.
    own_options: dict[str, str] = Field(default_factory=dict, exclude_if=lambda names: not names)

    watches_val_loss: ClassVar[bool] = False  # Whether the task can follow `schedule=plateau`.
    divides_batches: ClassVar[bool] = False  # Whether it can take `distributed=true`.

    @model_validator(mode="after")
    def _starts_from_something(self) -> Self:
        if self.init_checkpoint != "last" and not self.init_from:
            raise ValueError("init_checkpoint has no effect without init_from=RUN")
        return self

    @model_validator(mode="after")
    def _can_follow_its_schedule(self) -> Self:
        if isinstance(self.schedule, Plateau) and not self.watches_val_loss:
            raise ValueError("schedule=plateau watches a val_loss, which this task lacks")
        return self

    @model_validator(mode="after")
    def _can_be_distributed(self) -> Self:
        if self.distributed and not self.divides_batches:
            raise ValueError(NOT_DIVISIBLE)
        return self

    @property
    def dtype(self) -> str:
        """What networks compute in. Parameters and buffers are float32 regardless."""
        return {"fp32": "float32", "bf16": "bfloat16"}[self.precision]

    @property
    def follows_horizon(self) -> bool:
        """Whether something beside the rate changes over `schedule.horizon`."""
        return False

    def for_timing(self) -> Self:
        """The config of a task that is built only so that `precision=auto` can time its step."""
        # The shape of the first batch may depend on the seed, and all seeds need one answer.
        return self.model_copy(update={"seed": 0})

    def with_lengths(self, updates_per_epoch: int) -> Self:
        """The same config with its schedule's lengths, such as `10%`, counted in updates.

        Args:
            updates_per_epoch: How many steps of the optimiser an epoch takes.
        """
        schedule = resolve_lengths(self.schedule, self.epochs, updates_per_epoch)
        return self.model_copy(update={"schedule": schedule})
