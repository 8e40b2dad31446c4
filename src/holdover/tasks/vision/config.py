"""The `data` group, and the other keys that image tasks share. docs/data.md explains them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, PlainValidator, SerializeAsAny, model_validator

from holdover import data
from holdover.config.common import RunConfig
from holdover.config.schema import Count, Decay, Flag, Natural, Probability, Section, one_of
from holdover.data.source import TEST, VAL
from holdover.errors import UserError

_SPLIT_KEYS = ("val_fraction", "test_fraction", "fold", "folds", "split_seed")


def _size(value: Any) -> int | list[int] | None:
    sides = value if isinstance(value, list) and len(value) == 2 else [value]
    if value is None or all(type(side) is int and 0 < side <= 4096 for side in sides):
        return value
    raise ValueError(f"must be a number of pixels up to 4096, or [height,width], not {value!r}")


# Absolute, so that a run can be resumed from another working folder.
Place = Annotated[
    str, AfterValidator(lambda path: path and str(Path(path).expanduser().absolute()))
]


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

    def source(self, *, labelled: bool = True) -> data.Source:
        where = self.settings(without=tuple(Data.model_fields))
        if self.name == "folder":  # the one source that can come without labels
            where["labelled"] = labelled
        return getattr(data, self.name)(**where)

    def prepare(
        self, preprocessing: data.Preprocessing | None = None, *, labelled: bool = True
    ) -> data.ImageData:
        return self._split(self.source(labelled=labelled), preprocessing)

    def _split(
        self, source: data.Source, preprocessing: data.Preprocessing | None
    ) -> data.ImageData:
        for key, side in ("val_fraction", VAL), ("test_fraction", TEST):
            if self.fold is None and getattr(self, key) is not None and side in source.sides:
                raise UserError(f"data.{key} has no effect: the data brings that set; make it null")
        chosen = {key: value for key in _SPLIT_KEYS if (value := getattr(self, key)) is not None}
        return data.prepare(
            source, size=self.size, channels=self.channels, preprocessing=preprocessing, **chosen
        )


class Published(Data):
    path: Place | None


class Archive(Data):
    path: Place


class Folder(Archive):
    group: str | None


class Table(Folder):
    labels: Place
    id_column: str | None
    label_column: str | None
    extension: str | None


class Augment(Section):
    flip: Flag
    turn: Flag
    shift: Probability
    jitter: Probability
    erase: Probability
    zoom: Decay


ANY_DATA = one_of(
    {
        "digits": Data,
        **dict.fromkeys(("mnist", "fashion_mnist", "cifar10"), Published),
        "npz": Archive,
        "folder": Folder,
        "table": Table,
    },
    own=None,
)


class ImageConfig(RunConfig):
    devices: Count | None
    ema: Decay | None
    data: Annotated[SerializeAsAny[Data], ANY_DATA]
    augment: Augment
