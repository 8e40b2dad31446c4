"""The keys of `task: yolo`. conf/ has their defaults, and docs/darknet.md their meaning."""

from typing import Annotated, Literal, Self

from pydantic import SerializeAsAny, model_validator

from holdover.config.schema import (
    Flag,
    MissingKey,
    Natural,
    NonNegative,
    Positive,
    Probability,
    Section,
    one_of,
)
from holdover.layers.yolo import BoxLoss, YoloLoss
from holdover.tasks.detect.config import ANY_BOXES, BoxedData
from holdover.tasks.vision.config import ImageConfig


class DarknetSection(Section):
    name: str
    freeze: Natural | Flag
    batch_stats: Literal["update", "freeze"]
    anchors: tuple[tuple[Positive, Positive], ...] | None


class YoloLossSection(Section):
    iou_loss: BoxLoss
    iou_thresh: Probability
    ignore_thresh: Probability
    rescore: Flag
    box_weight: NonNegative
    objectness_weight: NonNegative
    class_weight: NonNegative

    def build(self) -> YoloLoss:
        return YoloLoss(**self.settings())


class YoloConfig(ImageConfig):
    model: Annotated[DarknetSection, one_of({"darknet": DarknetSection}, own=None)]
    data: Annotated[SerializeAsAny[BoxedData], ANY_BOXES]
    loss: YoloLossSection

    @model_validator(mode="after")
    def _suits_a_darknet_model(self) -> Self:
        if not self.init_from:
            raise MissingKey(
                "init_from is missing; add init_from=RUN, from `holdover import-darknet`"
            )
        if self.data.normalize:
            raise ValueError(
                "data.normalize: a Darknet model takes pixels from 0 to 1; make it null"
            )
        return self
