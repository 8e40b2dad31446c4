"""The keys of `task: classify`. conf/ has their defaults, and docs/classify.md their meaning."""

from typing import Annotated, Self

from pydantic import (
    SerializeAsAny,
    model_validator,
)

from holdover.config.schema import Custom, Decay, Section, plain_or_own
from holdover.tasks.vision.backbone_config import BackboneConfig
from holdover.tasks.vision.class_weights import ClassWeights


class LossSection(Section):
    label_smoothing: Decay
    class_weights: ClassWeights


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
