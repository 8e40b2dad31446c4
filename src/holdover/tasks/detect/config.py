"""The keys of `task: detect`. conf/ has their defaults, and docs/darknet.md their meaning."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny

from holdover import data
from holdover.config.schema import AnySection, Count, Flag, NonNegative, Section, one_of
from holdover.data.boxes import labelled_photos, with_boxes
from holdover.tasks.classify.config import ANY_MODEL, Scoring
from holdover.tasks.vision.config import Folder, ImageConfig, Place


class Boxes(Folder):
    names: Place | None
    extension: str | None

    def prepare(self, preprocessing: data.Preprocessing | None = None, **_: Any) -> data.ImageData:
        source, boxes = labelled_photos(self.path, self.names, self.extension, self.group)
        return with_boxes(self._split(source, preprocessing), boxes)


class Layer(Section):
    side: Annotated[Count, Field(le=64)]
    num: Annotated[Count, Field(le=64)]
    softmax: Flag
    sqrt: Flag
    rescore: Flag
    object_scale: NonNegative
    noobject_scale: NonNegative
    class_scale: NonNegative
    coord_scale: NonNegative


class DetectConfig(ImageConfig):
    data: Annotated[SerializeAsAny[Boxes], one_of({"boxes": Boxes}, own=None)]
    model: Annotated[AnySection, ANY_MODEL]
    detection: Layer


class Sides(Scoring):
    split: Literal["train", "val", "test"] | None = None


class EvalConfig(DetectConfig):
    """`holdover eval` has one key more."""

    eval: Sides
