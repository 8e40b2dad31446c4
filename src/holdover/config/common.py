"""The keys that every run has."""

from typing import Annotated, Literal, Self

from pydantic import Field, SerializeAsAny

from holdover.config.optimization import (
    ANY_OPTIMIZER,
    ANY_SCHEDULE,
    Descent,
    OwnDescent,
    OwnSchedule,
    Schedule,
    resolve_lengths,
)
from holdover.config.schema import Count, Flag, Natural, Section
from holdover.machine.devices import DeviceName


class Every(Section):
    every: Count


class RunConfig(Section):
    experiment: str | None
    task: str
    seed: Natural
    epochs: Count
    batch_size: Count
    run_dir: str | None
    device: DeviceName
    threads: Annotated[Count, Field(le=1024)] | None = None
    precision: Literal["fp32", "bf16"]
    deterministic: Flag
    profile: Flag = False
    checkpoint: Every
    eval: Every
    schedule: Annotated[SerializeAsAny[Schedule | OwnSchedule], ANY_SCHEDULE]
    optimizer: Annotated[SerializeAsAny[Descent | OwnDescent], ANY_OPTIMIZER]

    @property
    def dtype(self) -> str:
        """What networks compute in. Parameters and buffers are float32 regardless."""
        return {"fp32": "float32", "bf16": "bfloat16"}[self.precision]

    def with_lengths(self, updates_per_epoch: int) -> Self:
        schedule = resolve_lengths(self.schedule, self.epochs, updates_per_epoch)
        return self.model_copy(update={"schedule": schedule})
