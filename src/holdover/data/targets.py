"""Labels of every form: one class an image, several classes, or numbers to predict."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from holdover.data.files import some
from holdover.data.labels import as_text, encode
from holdover.data.source import Source
from holdover.errors import UserError

log = logging.getLogger(__name__)

LARGEST_NUMBER = 1e18  # Its square still fits into float32.
_FEW = 0.05  # If only this fraction of the rows makes data multi-label, they may be mistakes.


class Targets(NamedTuple):
    """The `labels` and `classes` of a Source."""

    labels: np.ndarray
    classes: tuple[str, ...]


def from_ticks(
    ticks: np.ndarray,
    classes: Sequence[str],
    names: Sequence[str],
    where: object,
    multilabel: bool | None = None,
) -> Targets:
    """From a boolean for each image and class. They are one-hot if every image has one class.

    Args:
        ticks: Whether each class applies, as [images, classes].
        classes: The name of each column.
        names: The name of each image, for messages.
        where: The file, for messages.
        multilabel: Whether an image may have none or several. By default the ticks decide.
    """
    odd = [names[row] for row in np.flatnonzero(ticks.sum(1) != 1).tolist()]
    if odd and multilabel is False:
        raise UserError(
            f"{where}: these have no class or several: {some(odd)}; "
            "mend them, or set data.multilabel=true"
        )
    if multilabel is None and 0 < len(odd) <= _FEW * len(ticks):
        log.warning(f"{where}: it counts as multi-label only because of these rows: {some(odd)}")
    is_multilabel = multilabel or odd
    return Targets(ticks if is_multilabel else ticks.argmax(1).astype(np.int32), tuple(classes))


def from_label_arrays(
    parts: Sequence[Any], names: Sequence[str], where: object, *, numeric: bool
) -> Targets:
    """From each split's array of labels, once `check_label_array` has passed it.

    Args:
        parts: The arrays. A DataFrame's headings name its columns, and others are numbered.
        names: The name of each image, for messages.
        where: The data's name, for messages.
        numeric: Whether the labels are numbers to predict.
    """
    tables = [np.asarray(part).reshape(len(part), -1) for part in parts if len(part)]
    if len({table.shape[1] for table in tables}) > 1:
        raise UserError(f"{where}: the splits' labels have different numbers of columns")
    columns = tuple(map(str, getattr(parts[0], "columns", range(tables[0].shape[1]))))
    if numeric:
        return Targets(np.concatenate(tables).astype(float), columns)
    if len(columns) > 1:
        return from_ticks(np.concatenate(tables) > 0, columns, names, where)
    return Targets(*encode([label for table in tables for label in as_text(table)]))


def check_label_array(labels: np.ndarray, count: int, *, numeric: bool) -> None:
    """Refuses an array that does not hold the labels of `count` images."""
    if labels.shape[:1] != (count,) or labels.ndim > 2 or 0 in labels.shape[1:]:
        raise UserError(
            f"the shape {labels.shape} is not one label for each of {count} images, nor one row"
        )
    if numeric:
        if labels.dtype.kind not in "biuf" or not (abs(labels * 1.0) <= LARGEST_NUMBER).all():
            raise UserError(f"targets must be numbers up to {LARGEST_NUMBER}, with none missing")
    elif labels.size > count:
        if labels.dtype.kind not in "biuf" or set(np.unique(labels)) - {1} not in (
            {0},
            {-1},
            set(),
        ):
            raise UserError(
                "one-hot and multi-label rows must hold only 0 and 1, or only -1 and 1; "
                "use task=regress for numbers"
            )
    elif labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise UserError(
            "labels must be whole numbers or text, not continuous or missing; "
            "use task=regress for numbers"
        )
    elif labels.dtype == object and not all(isinstance(n, str | int) for n in labels.ravel()):
        raise UserError("labels must be whole numbers or text, and none may be missing")


def with_names(source: Source, names: Mapping[str, str] | Sequence[str]) -> Source:
    """Renames the classes, which keep their order. Those that get the same name are merged.

    Args:
        source: The data.
        names: A name by label, or one name for each numbered class in ascending order.
    """
    if not isinstance(names, Mapping):
        is_numbered = all(re.fullmatch(r"-?\d+", label) for label in source.classes)
        if not is_numbered or len(names) != len(source.classes):
            raise UserError(
                f"data.names: a list needs one name for each class number, and the labels are "
                f"{some(source.classes, 10)}; name them as {{1:cat,2:dog}}, or make it null"
            )
        names = dict(zip(sorted(source.classes, key=int), names, strict=True))
    if unused := [label for label in names if label not in source.classes]:
        log.warning(f"data.names: no image has the label {some(unused)}")
    renamed = [names.get(label, label) for label in source.classes]
    number = {name: i for i, name in enumerate(dict.fromkeys(renamed))}
    if source.labels.ndim == 1:
        labels = np.array([number[name] for name in renamed], np.int32)[source.labels]
        return replace(source, labels=labels, classes=tuple(number))
    if len(number) < len(renamed):
        raise UserError("data.names: only single labels can be merged; give each its own name")
    return replace(source, classes=tuple(renamed))
