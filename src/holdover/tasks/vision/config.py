"""The keys that the image tasks share."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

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
from holdover.config.schema import (
    AnySection,
    Count,
    Decay,
    Flag,
    NonNegative,
    Positive,
    Probability,
    Section,
)
from holdover.core.modules import fields_of
from holdover.errors import UserError, suggest
from holdover.models import ConvNeXt, ViT
from holdover.tasks import GradientConfig
from holdover.tasks.vision.data_config import ANY_DATA, Data

_SMALL_BELOW = 64  # pixels; a smaller image cannot afford to shrink much in the first layer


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
    resized_crop: Annotated[Positive, Field(lt=1)] | None = None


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


def absolute_if_local(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.absolute()) if source and path.exists() else source


def _rates(value: Any) -> Any:
    rates = list(value.values()) if isinstance(value, dict) else [value]
    if value is None or all(type(rate) in (int, float) and 0 < rate < math.inf for rate in rates):
        return value
    raise ValueError(f"must be a rate above 0, or one a part as {{stem:1e-5}}, not {value!r}")


class Named(Section):
    name: str

    def shape(self) -> dict[str, Any]:
        """The fields of the network."""
        return self.settings(without=tuple(Tunable.model_fields))


class Tunable(Named):
    """A network that can start from pretrained weights, and whose parts can be held back."""

    pretrained: Annotated[str, AfterValidator(absolute_if_local)] | None
    freeze: Any  # Only the network knows its parts.
    backbone_lr: Annotated[Any, PlainValidator(_rates)] = None
    layer_decay: Annotated[Positive, Field(le=1)] | None = None

    # At a higher rate, Adam undoes what the network has learnt.
    safe_lr: ClassVar[float] = math.inf

    def from_scratch(self, height: int, width: int) -> dict[str, Any]:
        """Values for the fields that are still null, for images of this size."""
        raise NotImplementedError


class Resnet(Tunable):
    depth: Literal[18, 34, 50] | None
    width: Count | None
    stem: Literal["small", "full"] | None

    def from_scratch(self, height: int, width: int) -> dict[str, Any]:
        stem = "small" if min(height, width) < _SMALL_BELOW else "full"
        return {"depth": 18, "width": 64, "stem": stem}


_ByStage = Annotated[tuple[Count, ...], Field(min_length=1, max_length=8)]


class Convnext(Tunable):
    depths: _ByStage | None
    widths: _ByStage | None
    epsilon: Positive | None

    safe_lr: ClassVar[float] = 2e-4

    def from_scratch(self, height: int, width: int) -> dict[str, Any]:
        return fields_of(ConvNeXt(0))


class Vit(Tunable):
    depth: Count | None
    width: Count | None
    heads: Count | None
    patch: Count | None
    grid: Count | None
    antialias: Flag | None
    layer_scale: Flag | None
    epsilon: Positive | None

    safe_lr: ClassVar[float] = 2e-5

    def from_scratch(self, height: int, width: int) -> dict[str, Any]:
        patch = self.patch or (4 if min(height, width) < _SMALL_BELOW else 16)
        tiny = ViT(0, patch=patch)
        grid = tiny.allowed_side(max(height, width)) // patch
        return fields_of(tiny) | {"grid": grid, "heads": max((self.width or tiny.width) // 64, 1)}


class Recurrent(Named):
    hidden: Count
    strips: Count


ANY_BACKBONE = one_of(
    {
        **{"lenet": Named, "convnet": Named, "gru": Recurrent, "crnn": Recurrent},
        **{"resnet": Resnet, "convnext": Convnext, "vit": Vit},
    }
)


class BackboneConfig(ImageConfig):
    """The keys of an image task: those of GradientConfig, and `model`, `data` and `augment`."""

    model: Annotated[AnySection, ANY_BACKBONE]

    @model_validator(mode="after")
    def _has_one_source_of_weights(self) -> Self:
        if isinstance(self.model, Tunable) and self.model.pretrained and self.init_from:
            raise ValueError("init_from takes the place of model.pretrained; give one of them")
        return self

    @property
    def safe_backbone_lr(self) -> float | None:
        """The rate for a trained backbone where `base_lr` would ruin it, or else None."""
        section = self.model
        if not isinstance(section, Tunable):
            return None
        is_trained = section.pretrained or self.init_from
        is_sgd = getattr(self.optimizer, "name", None) in ("sgd", "nesterov")
        is_unsafe = is_trained and not is_sgd and self.schedule.base_lr > section.safe_lr
        return section.safe_lr if is_unsafe else None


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
