"""The `model` group of the tasks whose network maps an image to a vector."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, PlainValidator, model_validator

from holdover.config.schema import (
    AnySection,
    Count,
    Section,
    one_of,
)
from holdover.tasks.vision.config import ImageConfig

_PARTS = ("stem", "layer1", "layer2", "layer3", "layer4")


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
