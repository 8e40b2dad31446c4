"""The `data` group of the image tasks. docs/data.md explains its keys."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from holdover import data
from holdover.config.parts import Part, one_of
from holdover.config.schema import Count, Decay, Flag, Natural, Place, Section
from holdover.data.dataset import AllowedSize
from holdover.data.groups import with_named_groups
from holdover.data.labels import refuse_markers, refuse_twins, with_names
from holdover.data.preprocessing import Fit
from holdover.data.source import TEST, TRAIN, VAL
from holdover.errors import UserError, blame
from holdover.tasks import Context
from holdover.tasks.vision.history import inherited, stored_split

_SPLIT_KEYS = ("val_fraction", "test_fraction", "fold", "folds", "split_seed", "split_version")


def _size(value: Any) -> int | list[int] | None:
    sides = value if isinstance(value, list) and len(value) == 2 else [value]
    if value is None or all(type(side) is int and 0 < side <= 4096 for side in sides):
        return value
    raise ValueError(f"must be a number of pixels up to 4096, or [height,width], not {value!r}")


def _is_text(value: Any) -> bool:
    """Whether it can be a name. YAML reads one such as 2 as a number."""
    return type(value) in (str, int) and value != ""


def _names(value: Any) -> dict[str, str] | list[str] | None:
    if isinstance(value, dict) and all(map(_is_text, [*value, *value.values()])):
        return {str(label): str(name) for label, name in value.items()}
    if value is None or (isinstance(value, list) and all(map(_is_text, value))):
        return value and list(map(str, value))
    raise ValueError(f"must be names such as {{1:cat,2:dog}} or [cat,dog], not {value!r}")


def _name_or_false(value: Any) -> str | Literal[False] | None:
    if value is None or value is False:
        return value
    if _is_text(value):
        return str(value)
    raise ValueError(f"must be text, or false for none, not {value!r}")


def _headings(value: Any) -> str | list[str] | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list) and value and all(map(_is_text, value)):
        return list(map(str, value))
    if _is_text(value):
        return str(value)
    raise ValueError(f"must be a heading, or several as [a,b], not {value!r}")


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
    split_version: Literal[1, 2] = 2
    unseen: Flag = False
    fit: Fit = "stretch"

    @model_validator(mode="after")
    def _has_no_idle_key(self) -> Self:
        if self.fold is None and self.folds is not None:
            raise ValueError("data.folds has no effect without data.fold; add data.fold=0")
        if self.fold is not None and self.test_fraction is not None:
            raise ValueError("data.test_fraction has no effect: data.fold is the test set")
        return self

    def source(self, context: Context, *, labelled: bool = True) -> data.Source:
        return getattr(data, self.name)(**self._arguments(labelled))

    def _arguments(self, labelled: bool) -> dict[str, Any]:
        """The arguments of the function in `holdover.data` that has this option's name."""
        where = self.settings(without=(*Data.model_fields, "names"))
        if self.name in ("folder", "table"):
            where["split_version"] = self.split_version
        # Of the sources on disk, only a folder can come without labels.
        return where | ({"labelled": labelled} if self.name == "folder" else {})

    def prepare(
        self,
        context: Context,
        preprocessing: data.Preprocessing | None = None,
        *,
        labelled: bool = True,
        **how: Any,
    ) -> data.ImageData:
        """`how` has the options of `_split`."""
        source = self.source(context, labelled=labelled)
        if labelled and self.split_version > 1:
            self._refuse_unclear(source.classes)
        return self._split(source, preprocessing, context, **how)

    def _refuse_unclear(self, classes: Sequence[str]) -> None:
        """Stops at labels that may or may not be classes of their own."""
        names = getattr(self, "names", None) or ()
        vouched = {*names, *names.values()} if isinstance(names, dict) else set(names)
        refuse_twins(classes, vouched)
        if isinstance(self, LabelTable) and self.missing is None:
            refuse_markers([name for name in classes if name not in vouched], "set data.missing=[]")
        elif not isinstance(self, Folder):  # Nobody calls a folder None by accident.
            refuse_markers([name for name in classes if name not in vouched], "rename it")

    def with_split_of(self, stored: Mapping[str, Any]) -> Self:
        """These images, split by the keys of another run's `data`."""
        return self.model_copy(update={key: stored.get(key) for key in _SPLIT_KEYS})

    def _split(
        self,
        source: data.Source,
        preprocessing: data.Preprocessing | None,
        context: Context,
        *,
        whole: bool = False,
        allowed: AllowedSize | None = None,
    ) -> data.ImageData:
        """With `whole`, for `eval.split=all`, every image is in one set."""
        for key, split in ("val_fraction", VAL), ("test_fraction", TEST):
            is_set = self.fold is None and getattr(self, key) is not None
            if is_set and split in source.splits and not whole:
                raise UserError(f"data.{key} has no effect: the data brings that set; make it null")
        if isinstance(self, Folder) and self.group is None and self.split_version > 1:
            source = with_named_groups(source)
        settled = (
            np.full(len(source), TRAIN) if whole else stored_split(context.folder, len(source))
        )
        return data.prepare(
            source,
            size=self.size,
            channels=self.channels,
            fit=self.fit,
            allowed=allowed,
            preprocessing=preprocessing,
            seen=inherited(self, context),
            splits=settled,
            **{key: getattr(self, key) for key in _SPLIT_KEYS if getattr(self, key) is not None},
        )


class OwnData(Data, Part):
    """Arrays of the user's own, or a function that returns them."""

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
    group: Annotated[Any, PlainValidator(_name_or_false)]


class Labelled(Archive):
    names: Annotated[Any, PlainValidator(_names)] = None

    def source(self, context: Context, *, labelled: bool = True) -> data.Source:
        source = super().source(context, labelled=labelled)
        return with_names(source, self.names) if self.names else source


class ClassFolders(Labelled, Folder):
    pass


class LabelTable(Labelled, Folder):
    labels: Place
    id_column: str | None
    label_column: Annotated[Any, PlainValidator(_headings)]
    split_column: Annotated[Any, PlainValidator(_name_or_false)] = None
    extension: str | None
    missing: tuple[str | int | float, ...] | None = ()
    multilabel: Flag | None = None
    separator: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _separates_only_several_labels(self) -> Self:
        if self.separator and (self.multilabel is False or isinstance(self.label_column, list)):
            raise ValueError("data.separator is for one column that lists several labels a cell")
        return self


# These say where the images and their labels are, so `eval` may change them to read other data.
SOURCE_KEYS = (
    "data",
    *(f"data.{key}" for key in LabelTable.model_fields if key not in Data.model_fields),
)

ANY_DATA = one_of(
    {
        "digits": Data,
        **dict.fromkeys(("mnist", "fashion_mnist", "cifar10"), Published),
        "npz": Labelled,
        "folder": ClassFolders,
        "table": LabelTable,
    },
    OwnData,
)
