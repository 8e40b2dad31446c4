"""Photos with Darknet's label files: beside each one, a .txt with `class x y w h` a line."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from holdover.data.dataset import ImageData, Split
from holdover.data.faults import refuse
from holdover.data.files import (
    LABEL_FILES,
    PathLike,
    existing,
    images_under,
    some,
    stamp_of,
    with_extension,
)
from holdover.data.folders import groups_of, splits_of
from holdover.data.memory import unpack
from holdover.data.names import read_names
from holdover.data.source import SPLITS, TRAIN, Source, count, from_pictures
from holdover.errors import UserError
from holdover.formats.numbers import numbers_in
from holdover.formats.text import read_text

_MAX_CLASSES = 10_000
_NAMES = ("classes.txt", "classes.names", "obj.names")
_FIVE_NUMBERS = "expected five numbers, class x y w h"


def labelled_photos(
    path: PathLike,
    names: PathLike | None,
    extension: str | None,
    group: str | None,
    stratify: Literal["all_boxes", "first_box"] = "all_boxes",
) -> tuple[Source, dict[str, np.ndarray]]:
    """The photos, and by name their boxes: rows of (class, x, y, w, h), relative to the photo."""
    root = existing(path, "data.path")
    files = _photos(root, extension)
    names = names or next((root / name for name in _NAMES if (root / name).is_file()), None)
    classes = read_names(names, "data.names") if names else ()
    boxes, faults = {}, []
    for name, file in files.items():
        try:
            boxes[name] = _read_boxes(file.with_suffix(".txt"), len(classes) or _MAX_CLASSES)
        except UserError as error:
            faults.append(str(error))
    refuse(faults)
    if not any(map(len, boxes.values())):
        raise UserError(f"data.path: every label file in {root} is empty")
    splits, paths = splits_of(root, files), tuple(files.values())
    source = Source(
        origin=f"boxes {root.resolve()} {extension}",
        pictures=lambda: paths,
        stamp=lambda: stamp_of(paths),
        names=tuple(files),
        labels=np.zeros(len(files)),
        classes=classes,
        splits=np.array([splits.get(name, TRAIN) for name in files]),
        groups=None if group is None else groups_of(files, group),
    )
    return _with_objects(source, boxes, stratify == "all_boxes"), boxes


def boxed_arrays(given: Any, origin: str) -> tuple[Source, dict[str, np.ndarray]]:
    """Like `labelled_photos`, for what `arrays` takes. A label is an image's rows of boxes."""
    pictures, labels = unpack(given, labelled=True)
    for split, part in labels.items():
        if not hasattr(part, "__len__") or len(part) != count(pictures[split]):
            raise UserError(f"data: {SPLITS[split]} needs one list of boxes for each image")
    source, boxes = from_pictures(origin, pictures, None, ()), {}
    each_image = (rows for part in labels.values() for rows in part)
    for name, rows in zip(source.names, each_image, strict=True):
        try:
            checked = [_checked([float(value) for value in row], _MAX_CLASSES) for row in rows]
        except (TypeError, ValueError) as error:
            reason = error if isinstance(error, UserError) else _FIVE_NUMBERS
            raise UserError(f"data: the boxes of image {name}: {reason}") from error
        boxes[name] = np.array(checked, np.float32).reshape(-1, 5)
    if not any(map(len, boxes.values())):
        raise UserError("data: no image has a box")
    return _with_objects(source, boxes, stratify=True), boxes


def _with_objects(source: Source, boxes: Mapping[str, np.ndarray], stratify: bool) -> Source:
    numbers = [rows[:, 0].astype(int).tolist() for rows in boxes.values()]
    first = next(own[0] for own in numbers if own)
    return replace(
        source,
        labels=np.array([own[0] if own else first for own in numbers], np.int32),
        classes=source.classes
        or tuple(map(str, range(max(max(own, default=0) for own in numbers) + 1))),
        objects=tuple(tuple(sorted(set(own))) for own in numbers),
        stratify_by_objects=stratify,
    )


def with_boxes(data: ImageData, boxes: dict[str, np.ndarray]) -> ImageData:
    """Each label becomes [most boxes in a photo, 5], padded with rows of -1."""
    most = max(map(len, boxes.values()))
    padded = {
        name: np.pad(rows, ((0, most - len(rows)), (0, 0)), constant_values=-1)
        for name, rows in boxes.items()
    }

    def boxed(split: Split) -> Split:
        return replace(split, labels=np.stack([padded[name] for name in split.names]))

    digest = hashlib.sha256(data.fingerprint.encode() + np.stack([*padded.values()]).tobytes())
    splits: dict = {name: boxed(split) for name, split in data.splits.items()}
    return replace(data, **splits, fingerprint=digest.hexdigest())


def _photos(root: Path, extension: str | None) -> dict[str, Path]:
    files = with_extension(images_under(root, beside=LABEL_FILES), extension)
    owners = {file.with_suffix(""): name for name, file in files.items()}
    if twins := [name for name, file in files.items() if owners[file.with_suffix("")] != name]:
        raise UserError(
            f"{root}: images of two extensions share a label file ({some(twins, 3)}); "
            "set data.extension to that of the photos"
        )
    return files


def _read_boxes(path: Path, classes: int) -> np.ndarray:
    if not path.is_file() and not (path := path.with_suffix(".TXT")).is_file():
        raise UserError(
            f"{path.with_suffix('.txt')} is missing (a photo with no object needs an empty one)"
        )
    rows = []
    for number, line in enumerate(read_text(path, "data.path").splitlines(), start=1):
        try:
            rows += [_checked(row, classes)] if (row := numbers_in(line)) else []
        except ValueError as error:
            reason = error if isinstance(error, UserError) else _FIVE_NUMBERS
            raise UserError(f"{path}, line {number}: {reason}") from error
    return np.array(rows, np.float32).reshape(-1, 5)


def _checked(row: Sequence[float], classes: int) -> Sequence[float]:
    if len(row) != 5:
        raise UserError(_FIVE_NUMBERS)
    if not (row[0].is_integer() and 0 <= row[0] < classes):
        raise UserError(f"the class must be a whole number from 0 to {classes - 1}")
    if not (all(0 <= value <= 1.001 for value in row[1:]) and min(row[3:]) > 0):
        raise UserError(
            "x y w h must be fractions of the image's size, from 0 to 1, and not pixels"
        )
    return row
