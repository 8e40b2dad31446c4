"""The keys of `task: detect`. conf/ has their defaults, and docs/darknet.md their meaning."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, model_validator

from holdover import data
from holdover.config.schema import Count, Flag, NonNegative, Place, Section, one_of
from holdover.data.boxes import boxed_arrays, labelled_photos, with_boxes
from holdover.tasks import Context
from holdover.tasks.vision.backbone_config import BackboneConfig
from holdover.tasks.vision.config import Scoring
from holdover.tasks.vision.data_config import Data, Folder, OwnData


class Boxes(Folder):
    names: Place | None
    extension: str | None
    stratify: Literal["all_boxes", "first_box"] = "first_box"

    def prepare(
        self, context: Context, preprocessing: data.Preprocessing | None = None, **_: Any
    ) -> data.ImageData:
        where = self.path, self.names, self.extension, self.group
        source, boxes = labelled_photos(*where, self.stratify)
        return with_boxes(self._split(source, preprocessing), boxes)


class OwnBoxes(OwnData):
    @model_validator(mode="before")
    @classmethod
    def _drop_stratify(cls, entries: Any) -> Any:
        return {key: value for key, value in entries.items() if key != "stratify"}

    def prepare(
        self, context: Context, preprocessing: data.Preprocessing | None = None, **_: Any
    ) -> data.ImageData:
        source, boxes = boxed_arrays(self._arrays(context), str(self.label))
        return with_boxes(self._split(source, preprocessing), boxes)


class DetectionSection(Section):
    side: Annotated[Count, Field(le=64)]
    num: Annotated[Count, Field(le=64)]
    softmax: Flag
    sqrt: Flag
    rescore: Flag
    object_scale: NonNegative
    noobject_scale: NonNegative
    class_scale: NonNegative
    coord_scale: NonNegative


class DetectConfig(BackboneConfig):
    data: Annotated[SerializeAsAny[Data], one_of({"boxes": Boxes}, OwnBoxes)]
    detection: DetectionSection


class DetectEvalConfig(DetectConfig):
    """`holdover eval` has one key more."""

    eval: Scoring
