"""The keys that all image tasks share."""

from typing import Annotated, Literal

from pydantic import Field, SerializeAsAny

from holdover.config.common import Every
from holdover.config.schema import (
    AnySection,
    Custom,
    Decay,
    Flag,
    NonNegative,
    Probability,
    Section,
    plain_or_own,
)
from holdover.tasks import GradientConfig
from holdover.tasks.vision.data_config import ANY_DATA, Data


class Augment(Section):
    flip: Flag
    turn: Flag
    shift: Probability
    jitter: Probability
    erase: Probability
    zoom: Decay
    rotate: Annotated[NonNegative, Field(le=180)] = 0.0
    hue: Annotated[NonNegative, Field(le=0.5)] = 0.0
    mixup: NonNegative = 0.0


class OwnAugment(Augment, Custom):
    model_config = Custom.model_config


class ImageConfig(GradientConfig):
    model: AnySection
    data: Annotated[SerializeAsAny[Data], ANY_DATA]
    augment: Annotated[SerializeAsAny[Augment], plain_or_own(Augment, OwnAugment)]


class Scoring(Every):
    split: Literal["train", "val", "test"] | None = None


class ScoringAny(Every):
    split: Literal["train", "val", "test", "all"] | None = None
