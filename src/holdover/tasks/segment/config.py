"""The keys of `task: segment`. conf/ has their defaults, and docs/segment.md their meaning."""

from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, SerializeAsAny, model_validator

from holdover import data
from holdover.config.parts import Part, one_of, or_own
from holdover.config.schema import AnySection, Count, NonNegative, Place, Section
from holdover.data.mask_classes import Declared
from holdover.data.mask_pixels import Value, code_of
from holdover.data.masks import Masked, MaskedData, masked_arrays, masked_photos, with_masks
from holdover.tasks import Context
from holdover.tasks.vision.config import BackboneConfig, ClassWeights, Named, Resnet
from holdover.tasks.vision.data_config import Data, Folder, OwnData


def _listed(values: Any) -> list[Value]:
    return [] if values is None else values if isinstance(values, list) else [values]


def _mask_values(values: Any) -> Any:
    for value in _listed(values):
        code_of(value)
    return values


def _classes(classes: Any) -> Any:
    if isinstance(classes, dict) and all(_listed(values) for values in classes.values()):
        return {str(name): _mask_values(values) for name, values in classes.items()}
    is_list = isinstance(classes, list) and all(type(item) in (str, int) for item in classes)
    if classes is None or (is_list and len(set(map(str, classes))) == len(classes)):
        return classes
    raise ValueError(
        "must be different names as [background,cell], or each name's value as "
        f"{{background:0,cell:255}}, not {classes!r}"
    )


class MaskKeys(Data):
    """What masks from files and masks from the user's own code have in common."""

    classes: Annotated[Any, PlainValidator(_classes)] = None
    ignore: Annotated[Any, PlainValidator(_mask_values)] = None

    def prepare(
        self,
        context: Context,
        preprocessing: data.Preprocessing | None = None,
        *,
        labelled: bool = True,
        **how: Any,
    ) -> MaskedData:
        # A stored run's way of reading serves only to find its own split again.
        reading = self.model_copy(update={"split_version": 2}) if how.get("whole") else self
        masked = reading._masked(context, self._declared, _listed(self.ignore))
        return with_masks(self._split(masked.source, preprocessing, context, **how), masked)

    def _masked(self, context: Context, classes: Declared, ignore: list[Value]) -> Masked:
        raise NotImplementedError

    @property
    def _declared(self) -> Declared:
        if isinstance(self.classes, dict):
            return {name: _listed(values) for name, values in self.classes.items()}
        if self.classes and all(type(item) is int or item[:1] == "#" for item in self.classes):
            return {str(value): [value] for value in self.classes}
        return self.classes and list(map(str, self.classes))


class MaskFiles(MaskKeys, Folder):
    masks: Place | None
    suffix: str | None
    extension: str | None

    def _masked(self, context: Context, classes: Declared, ignore: list[Value]) -> Masked:
        keys = ("extension", "suffix", "group", "split_version")
        how = {key: getattr(self, key) for key in keys}
        return masked_photos(self.path, self.masks, classes=classes, ignore=ignore, **how)


class OwnMasks(MaskKeys, OwnData):
    name: str = "own"

    def _masked(self, context: Context, classes: Declared, ignore: list[Value]) -> Masked:
        given = self._arrays(context)
        return masked_arrays(given, str(self.label), classes, ignore, self.split_version)


class BatchNormUnet(Named):
    widths: Annotated[tuple[Count, ...], Field(min_length=1, max_length=10)]
    stride: Annotated[Count, Field(le=2)]


class PixelLoss(Section):
    cross_entropy: NonNegative
    dice: NonNegative
    class_weights: ClassWeights

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if issubclass(type(self), Part):
            if (self.cross_entropy, self.dice) != (1, 1):
                raise ValueError(
                    "loss.cross_entropy and loss.dice have no effect on a loss of your own; "
                    "leave both at 1"
                )
        elif not self.cross_entropy and (self.class_weights or not self.dice):
            fault = "loss.class_weights weight only that" if self.dice else "so is loss.dice"
            raise ValueError(f"loss.cross_entropy is 0, and {fault}; raise it")
        return self


class SegmentConfig(BackboneConfig):
    model: Annotated[AnySection, one_of({"bn_unet": BatchNormUnet, "resnet": Resnet})]
    data: Annotated[SerializeAsAny[MaskKeys], one_of({"masks": MaskFiles}, OwnMasks)]
    loss: Annotated[SerializeAsAny[PixelLoss], or_own(PixelLoss)]
