"""The keys that all image tasks share."""

from functools import cache
from typing import Annotated, Literal

from pydantic import Field, SerializeAsAny, create_model

from holdover.config.common import Every, RunConfig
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


class _Scoring(Every):
    split: Literal["train", "val", "test", "all"] | None = None


@cache
def with_eval_split(schema: type[RunConfig]) -> type[RunConfig]:
    """The keys of `holdover eval`, which are the task's own and `eval.split`."""
    return create_model(schema.__name__, __base__=schema, eval=(_Scoring, ...))
