"""Images and labels that a user's own code gives, in place of files in a known layout."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from holdover.data.images import FURTHER_CHANNEL, has_further_channel, standardize
from holdover.data.labels import check_label_array, from_label_arrays, require_two
from holdover.data.preprocessing import block_of
from holdover.data.source import SPLITS, TRAIN, Pictures, Source, from_pictures
from holdover.errors import UserError, suggest


def arrays(given: Any, origin: str, *, labelled: bool = True, numeric: bool = False) -> Source:
    """A source from data in memory.

    Args:
        given: `(images, labels)`, or a mapping from `train`, `val` and `test` to such pairs. The
            images are one array, or a sequence of arrays, PIL images or paths. The labels are whole
            numbers or names, or for each image a row with 0 or 1 for each class.
        origin: A name for the data. The decode cache keeps one version of each.
        labelled: If false, images may also come without labels.
        numeric: Whether the labels are numbers to predict, one or a row of them an image.
    """
    source, labels = _unpack(given, origin, labelled=labelled)
    if not labelled and any(part is None for part in labels.values()):
        return source
    counts = np.bincount(source.splits)
    for split, part in labels.items():
        try:
            check_label_array(np.asarray(part), counts[split], numeric=numeric)
        except ValueError as error:
            raise UserError(f"data: {SPLITS[split]} labels: {error}") from error
    found = from_label_arrays(list(labels.values()), source.names, "data", numeric=numeric)
    if labelled and found.labels.ndim == 1:
        require_two(found.classes, "data: it", "a classifier needs two or more")
    return replace(source, labels=found.labels, classes=found.classes)


def with_raw_labels(given: Any, origin: str, noun: str) -> tuple[Source, list[Any]]:
    """The images without labels, and beside them each one's label, which messages call `noun`."""
    source, labels = _unpack(given, origin, labelled=True)
    for split, part in labels.items():
        if not hasattr(part, "__len__") or len(part) != np.sum(source.splits == split):
            raise UserError(f"data: {SPLITS[split]} needs one {noun} for each image")
    return source, list(chain(*labels.values()))


def _unpack(given: Any, origin: str, *, labelled: bool) -> tuple[Source, dict[int, Any]]:
    """The pictures, and the labels of each split that `given` has."""
    parts = given if isinstance(given, Mapping) else {SPLITS[TRAIN]: given}
    if unknown := [name for name in parts if name not in SPLITS]:
        raise UserError(f"data: {unknown[0]!r} is not a split; {suggest(unknown[0], SPLITS)}")
    if SPLITS[TRAIN] not in parts:
        raise UserError("data: there is no train split")
    pictures, labels, refusal = {}, {}, ""
    for split, name in enumerate(SPLITS):
        if name in parts:
            is_pair = isinstance(parts[name], tuple) and len(parts[name]) == 2
            if labelled and not is_pair:
                found = type(parts[name]).__name__
                raise UserError(f"data: expected a tuple (images, labels) for {name}, not {found}")
            images, labels[split] = parts[name] if is_pair else (parts[name], None)
            try:
                pictures[split] = _pictures(images)
            except (ValueError, TypeError) as error:
                raise UserError(f"data: {name} images: {error}") from error
            if _has_further_channel(images):
                refusal = f"data: {FURTHER_CHANNEL}"
    return replace(from_pictures(origin, pictures, None, ()), refusal=refusal), labels


def _has_further_channel(images: Any) -> bool:
    return any(
        has_further_channel(np.asarray(image)[None]) for image in images if hasattr(image, "shape")
    )


def _pictures(images: Any) -> list[Pictures]:
    if isinstance(images, str | os.PathLike) or not len(images):
        raise UserError("expected one or more images, in an array or a sequence")
    if getattr(images, "ndim", 1) > 1:
        return [standardize(np.asarray(images))]
    return [
        Path(image) if isinstance(image, str | os.PathLike) else block_of(number, image)
        for number, image in enumerate(images)
    ]
