"""The keys of `task: classify`. conf/ has their defaults, and docs/classify.md their meaning."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainValidator,
    SerializeAsAny,
    model_validator,
)

from holdover.config.common import Every
from holdover.config.schema import AnySection, Count, Decay, Flag, Own, Section, one_of
from holdover.tasks.vision.config import ImageConfig


def _class_weights(value: Any) -> Any:
    numbers = list(value.values()) if isinstance(value, dict) else value
    if value in (None, "balanced") or (
        isinstance(numbers, list)
        and all(type(number) in (int, float) and 0 < number < math.inf for number in numbers)
    ):
        return value
    raise ValueError(f"must be balanced, or weights above 0 as [1,5] or {{cat:5}}, not {value!r}")


def _absolute_if_local(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.absolute()) if source and path.exists() else source


class Plain(Section):
    name: str


class Resnet(Plain):
    depth: Literal[18, 34, 50] | None
    width: Count | None
    stem: Literal["small", "full"] | None
    pretrained: Annotated[str, AfterValidator(_absolute_if_local)] | None
    freeze: Flag

    @model_validator(mode="after")
    def _freezes_only_what_has_learned(self) -> Self:
        if self.freeze and self.pretrained is None:
            raise ValueError("model.freeze would keep a random backbone; set model.pretrained")
        return self


class Recurrent(Plain):
    hidden: Count
    strips: Count


ANY_MODEL = one_of(
    {"lenet": Plain, "convnet": Plain, "resnet": Resnet, "gru": Recurrent, "crnn": Recurrent}
)


class Loss(Section):
    label_smoothing: Decay
    class_weights: Annotated[Any, PlainValidator(_class_weights)]


class OwnLoss(Loss, Own):
    model_config = Own.model_config

    @model_validator(mode="after")
    def _gets_plain_labels(self) -> Self:
        if self.label_smoothing:
            raise ValueError(
                "loss.label_smoothing has no effect on a loss of your own; set it to 0"
            )
        return self


def _either_loss(entries: Any) -> Loss:
    """A target of null is the built-in loss, so that one sweep can hold both."""
    if not (isinstance(entries, dict) and "_target_" in entries):
        return Loss.model_validate(entries)
    if entries["_target_"] is None:
        return Loss.model_validate({k: v for k, v in entries.items() if k in Loss.model_fields})
    return OwnLoss.model_validate(entries)


class ClassifyConfig(ImageConfig):
    model: Annotated[AnySection, ANY_MODEL]
    loss: Annotated[SerializeAsAny[Loss], BeforeValidator(_either_loss)]


class Scoring(Every):
    split: Literal["train", "val", "test", "all"] | None = None


class EvalConfig(ClassifyConfig):
    """`holdover eval` has one key more."""

    eval: Scoring
