"""The keys of `task: detect`. conf/ has their defaults, and docs/darknet.md their meaning."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, model_validator

from holdover import data
from holdover.config.parts import one_of
from holdover.config.schema import Count, Flag, NonNegative, Place, Section
from holdover.data.box_layouts import Points
from holdover.data.boxes import (
    Boxed,
    BoxedImages,
    Crowds,
    boxed_arrays,
    labelled_photos,
    with_boxes,
)
from holdover.tasks import Context
from holdover.tasks.vision.config import BackboneConfig
from holdover.tasks.vision.data_config import Data, Folder, OwnData


class BoxedData(Data):
    """Images whose labels are boxes."""

    def boxed(self, context: Context, split_version: int) -> Boxed:
        raise NotImplementedError

    def prepare(
        self,
        context: Context,
        preprocessing: data.Preprocessing | None = None,
        *,
        labelled: bool = True,
        **how: Any,
    ) -> BoxedImages:
        # A stored run's way of reading serves only to find its own split again.
        boxed = self.boxed(context, 2 if how.get("whole") else self.split_version)
        return with_boxes(self._split(boxed.source, preprocessing, context, **how), boxed)


class Boxes(BoxedData, Folder):
    names: Place | None
    extension: str | None
    stratify: Literal["all_boxes", "first_box"] = "first_box"
    points: Points | None = None
    crowds: Crowds | None = None

    def boxed(self, context: Context, split_version: int) -> Boxed:
        how = self.group, self.stratify, self.points, split_version, self.crowds
        return labelled_photos(self.path, self.names, self.extension, *how)


class OwnBoxes(BoxedData, OwnData):
    name: str = "own"

    @model_validator(mode="before")
    @classmethod
    def _drop_stratify(cls, entries: Any) -> Any:
        return {key: value for key, value in entries.items() if key != "stratify"}

    def boxed(self, context: Context, split_version: int) -> Boxed:
        return boxed_arrays(self._arrays(context), str(self.label), split_version)


# These say where the photos and their boxes are, so `eval` may change them to read other data.
SOURCE_KEYS = ("data.path", "data.names", "data.extension", "data.points", "data.crowds")
ANY_BOXES = one_of({"boxes": Boxes}, OwnBoxes)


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
    data: Annotated[SerializeAsAny[BoxedData], ANY_BOXES]
    detection: DetectionSection
