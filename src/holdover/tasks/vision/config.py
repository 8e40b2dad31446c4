"""The `data` group, and the other keys that image tasks share. docs/data.md explains them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, PlainValidator, SerializeAsAny, model_validator

from holdover import data
from holdover.config.common import Every
from holdover.config.schema import (
    AnySection,
    Count,
    Custom,
    Decay,
    Flag,
    Natural,
    Place,
    Probability,
    Section,
    one_of,
    plain_or_own,
)
from holdover.data.source import TEST, VAL
from holdover.errors import UserError, blame
from holdover.tasks import Context, GradientConfig

_SPLIT_KEYS = ("val_fraction", "test_fraction", "fold", "folds", "split_seed")


def _size(value: Any) -> int | list[int] | None:
    sides = value if isinstance(value, list) and len(value) == 2 else [value]
    if value is None or all(type(side) is int and 0 < side <= 4096 for side in sides):
        return value
    raise ValueError(f"must be a number of pixels up to 4096, or [height,width], not {value!r}")


class Data(Section):
    name: str
    size: Annotated[Any, PlainValidator(_size)]
    channels: Literal[1, 3] | None
    normalize: Flag | None
    val_fraction: Decay | None
    test_fraction: Decay | None
    fold: Natural | None
    folds: Count | None
    split_seed: Natural

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.fold is None and self.folds is not None:
            raise ValueError("data.folds has no effect without data.fold; add data.fold=0")
        if self.fold is not None and self.test_fraction is not None:
            raise ValueError("data.test_fraction has no effect: data.fold is the test set")
        return self

    def source(self, context: Context, *, labelled: bool = True) -> data.Source:
        where = self.settings(without=tuple(Data.model_fields))
        if self.name == "folder":  # Of the sources on disk, only a folder can come without labels.
            where["labelled"] = labelled
        return getattr(data, self.name)(**where)

    def prepare(
        self,
        context: Context,
        preprocessing: data.Preprocessing | None = None,
        *,
        labelled: bool = True,
    ) -> data.ImageData:
        return self._split(self.source(context, labelled=labelled), preprocessing)

    def _split(
        self, source: data.Source, preprocessing: data.Preprocessing | None
    ) -> data.ImageData:
        for key, split in ("val_fraction", VAL), ("test_fraction", TEST):
            if self.fold is None and getattr(self, key) is not None and split in source.splits:
                raise UserError(f"data.{key} has no effect: the data brings that set; make it null")
        chosen = {key: value for key in _SPLIT_KEYS if (value := getattr(self, key)) is not None}
        return data.prepare(
            source, size=self.size, channels=self.channels, preprocessing=preprocessing, **chosen
        )


class OwnData(Data, Custom):
    """Arrays of the user's own, or a function that returns them."""

    model_config = Custom.model_config
    name: str = "own"

    @model_validator(mode="before")
    @classmethod
    def _drop_unset_keys(cls, entries: Any) -> Any:
        """The keys that the replaced option left null, such as `path`, are no arguments."""
        return {k: v for k, v in entries.items() if v is not None or k in Data.model_fields}

    def source(self, context: Context, *, labelled: bool = True) -> data.Source:
        return data.arrays(self._arrays(context), str(self.label), labelled=labelled)

    def _arrays(self, context: Context) -> Any:
        part = context.part(self, "data")
        with blame(f"data: {self.label}"):
            return part() if callable(part) else part


class Published(Data):
    path: Place | None


class Archive(Data):
    path: Place


class Folder(Archive):
    group: str | None


class LabelTable(Folder):
    labels: Place
    id_column: str | None
    label_column: str | None
    extension: str | None
    missing: tuple[str | int | float, ...] | None = ()


class Augment(Section):
    flip: Flag
    turn: Flag
    shift: Probability
    jitter: Probability
    erase: Probability
    zoom: Decay


class OwnAugment(Augment, Custom):
    model_config = Custom.model_config


ANY_DATA = one_of(
    {
        "digits": Data,
        **dict.fromkeys(("mnist", "fashion_mnist", "cifar10"), Published),
        "npz": Archive,
        "folder": Folder,
        "table": LabelTable,
    },
    OwnData,
)


class ImageConfig(GradientConfig):
    model: AnySection
    data: Annotated[SerializeAsAny[Data], ANY_DATA]
    augment: Annotated[SerializeAsAny[Augment], plain_or_own(Augment, OwnAugment)]


def _absolute_if_local(source: str) -> str:
    path = Path(source).expanduser()
    return str(path.absolute()) if source and path.exists() else source


class Named(Section):
    name: str


class Resnet(Named):
    depth: Literal[18, 34, 50] | None
    width: Count | None
    stem: Literal["small", "full"] | None
    pretrained: Annotated[str, AfterValidator(_absolute_if_local)] | None
    freeze: Flag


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


class Scoring(Every):
    split: Literal["train", "val", "test"] | None = None
