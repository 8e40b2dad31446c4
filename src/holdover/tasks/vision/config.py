"""The keys that the image tasks share."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    create_model,
    model_validator,
)

from holdover.config.common import Every, RunConfig
from holdover.config.parts import one_of, or_own
from holdover.config.schema import AnySection, Count, Decay, Flag, NonNegative, Probability, Section
from holdover.errors import UserError, suggest
from holdover.tasks import GradientConfig
from holdover.tasks.vision.data_config import ANY_DATA, Data

_PARTS = ("stem", "layer1", "layer2", "layer3", "layer4")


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


class ImageConfig(GradientConfig):
    model: AnySection
    data: Annotated[SerializeAsAny[Data], ANY_DATA]
    augment: Annotated[SerializeAsAny[Augment], or_own(Augment)]


class _Scoring(Every):
    split: Literal["train", "val", "test", "all"] | None = None


@cache
def with_eval_split(schema: type[RunConfig]) -> type[RunConfig]:
    """The keys of `holdover eval`, which are the task's own and `eval.split`."""
    return create_model(schema.__name__, __base__=schema, eval=(_Scoring, ...))


def _absolute_if_local(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.absolute()) if source and path.exists() else source


def _freeze(value: Any) -> bool | str:
    if isinstance(value, bool) or value in _PARTS:
        return value
    raise ValueError(
        f"must be true, false or the last part to freeze ({', '.join(_PARTS)}), not {value!r}"
    )


class Named(Section):
    name: str


class Resnet(Named):
    depth: Literal[18, 34, 50] | None
    width: Count | None
    stem: Literal["small", "full"] | None
    pretrained: Annotated[str, AfterValidator(_absolute_if_local)] | None
    freeze: Annotated[Any, PlainValidator(_freeze)]

    @property
    def frozen(self) -> int:
        """How many of the stem and the stages do not learn."""
        if isinstance(self.freeze, bool):
            return len(_PARTS) * self.freeze
        return _PARTS.index(self.freeze) + 1


class Recurrent(Named):
    hidden: Count
    strips: Count


ANY_BACKBONE = one_of(
    {"lenet": Named, "convnet": Named, "resnet": Resnet, "gru": Recurrent, "crnn": Recurrent}
)


class BackboneConfig(ImageConfig):
    """The keys of a task whose network maps an image to a vector."""

    model: Annotated[AnySection, ANY_BACKBONE]

    @model_validator(mode="after")
    def _has_one_source_of_weights(self) -> Self:
        if isinstance(resnet := self.model, Resnet):
            if resnet.freeze and not (resnet.pretrained or self.init_from):
                raise ValueError(
                    "model.freeze would keep a random backbone; set model.pretrained or init_from"
                )
            if resnet.pretrained and self.init_from:
                raise ValueError("init_from takes the place of model.pretrained; give one of them")
        return self


def _checked(value: Any) -> Any:
    numbers = list(value.values()) if isinstance(value, dict) else value
    if value in (None, "balanced") or (
        isinstance(numbers, list)
        and all(type(number) in (int, float) and 0 < number < math.inf for number in numbers)
    ):
        return value
    raise ValueError(f"must be balanced, or weights above 0 as [1,5] or {{cat:5}}, not {value!r}")


ClassWeights = Annotated[Any, PlainValidator(_checked)]


def weights_from_counts(
    choice: Any, counts: np.ndarray, classes: Sequence[str]
) -> tuple[float, ...] | None:
    """A weight for each class, or None. `counts` says how often each occurs in training."""
    if choice == "balanced":
        return tuple((counts.sum() / len(classes) / np.maximum(counts, 1)).tolist())
    if isinstance(choice, dict):
        named = {str(name): weight for name, weight in choice.items()}
        for name in named.keys() - set(classes):
            raise UserError(f"loss.class_weights: no class is {name}; {suggest(name, classes)}")
        return tuple(float(named.get(name, 1)) for name in classes)
    if choice is not None and len(choice) != len(classes):
        raise UserError(f"loss.class_weights: give one for each of {', '.join(classes)}")
    return None if choice is None else tuple(map(float, choice))
