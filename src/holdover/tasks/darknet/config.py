"""The keys that `holdover eval` takes for an imported detector, which has no data of its own."""

from typing import Literal

from pydantic import ConfigDict, Field

from holdover.config.schema import Place, Section
from holdover.data.box_layouts import Points
from holdover.machine.devices import DeviceName, MatmulPrecision


class ScoredData(Section):
    path: Place
    names: Place | None = None
    extension: str | None = None
    points: Points | None = None


class ScoredSplit(Section):
    split: Literal["train", "val", "test", "all"] | None = None


class ImportedEvalConfig(Section):
    model_config = ConfigDict(extra="ignore")  # The stored keys only describe the import.

    device: DeviceName
    deterministic: bool = False
    matmul_precision: MatmulPrecision = "default"
    data: ScoredData
    eval: ScoredSplit = Field(default_factory=ScoredSplit)
