"""The keys of `task: classify`. conf/ has their defaults, and docs/classify.md their meaning."""

import math
from typing import Annotated, Any, Self

from pydantic import (
    PlainValidator,
    SerializeAsAny,
    model_validator,
)

from holdover.config.schema import Custom, Decay, Section, plain_or_own
from holdover.tasks.vision.backbone_config import BackboneConfig
from holdover.tasks.vision.config import ScoringAny


def _class_weights(value: Any) -> Any:
    numbers = list(value.values()) if isinstance(value, dict) else value
    if value in (None, "balanced") or (
        isinstance(numbers, list)
        and all(type(number) in (int, float) and 0 < number < math.inf for number in numbers)
    ):
        return value
    raise ValueError(f"must be balanced, or weights above 0 as [1,5] or {{cat:5}}, not {value!r}")


class LossSection(Section):
    label_smoothing: Decay
    class_weights: Annotated[Any, PlainValidator(_class_weights)]


class OwnLoss(LossSection, Custom):
    model_config = Custom.model_config

    @model_validator(mode="after")
    def _gets_plain_labels(self) -> Self:
        if self.label_smoothing:
            raise ValueError(
                "loss.label_smoothing has no effect on a loss of your own; "
                "set it to 0, and smooth the labels in your loss if you want that"
            )
        return self


class ClassifyConfig(BackboneConfig):
    loss: Annotated[SerializeAsAny[LossSection], plain_or_own(LossSection, OwnLoss)]


class ClassifyEvalConfig(ClassifyConfig):
    """The keys of `holdover eval`, which adds `eval.split`."""

    eval: ScoringAny
