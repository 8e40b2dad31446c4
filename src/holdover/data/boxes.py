"""Photos with label files: for each one, a .txt with `class x y w h` on each line."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from holdover.data.box_layouts import Layout, layout_of, names_among
from holdover.data.dataset import ImageData, Split
from holdover.data.faults import refuse
from holdover.data.files import PathLike, existing, some, with_extension
from holdover.data.folders import groups_of
from holdover.data.memory import with_raw_labels
from holdover.data.names import read_names
from holdover.data.source import SPLITS, TRAIN, Source, from_files
from holdover.errors import UserError
from holdover.formats.numbers import numbers_in
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

_MAX_CLASSES = 10_000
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
    layout = layout_of(root)
    names = names or layout.names
    files = _labelled(_photos(root, layout, extension), layout)
    classes = read_names(names, "data.names") if names else ()
    if not names and (nearby := names_among(files.values())):
        log.warning(f"the classes have only numbers; for their names, add data.names={nearby}")
    boxes, faults = {}, []
    for name, file in files.items():
        try:
            boxes[name] = _read_boxes(layout.label_file(file), len(classes) or _MAX_CLASSES, layout)
        except UserError as error:
            faults.append(str(error))
    refuse(faults)
    boxes = _with_area(boxes)
    if not any(map(len, boxes.values())):
        raise UserError(f"data.path: every label file in {root} is empty")
    origin, groups = f"boxes {root.resolve()} {extension}", groups_of(files, group)
    source = from_files(origin, files, classes=classes, splits=layout.splits, groups=groups)
    return _with_objects(source, boxes, stratify == "all_boxes"), boxes


def boxed_arrays(given: Any, origin: str) -> tuple[Source, dict[str, np.ndarray]]:
    """Like `labelled_photos`, for what `arrays` takes. A label is an image's rows of boxes."""
    (source, labels), boxes = with_raw_labels(given, origin, "list of boxes"), {}
    for name, rows in zip(source.names, labels, strict=True):
        try:
            checked = [_checked([float(value) for value in row], _MAX_CLASSES) for row in rows]
        except (TypeError, ValueError) as error:
            reason = error if isinstance(error, UserError) else _FIVE_NUMBERS
            raise UserError(f"data: the boxes of image {name}: {reason}") from error
        boxes[name] = np.array(checked, np.float32).reshape(-1, 5)
    boxes = _with_area(boxes)
    if not any(map(len, boxes.values())):
        raise UserError("data: no image has a box")
    return _with_objects(source, boxes, stratify=True), boxes


def _with_objects(source: Source, boxes: Mapping[str, np.ndarray], stratify: bool) -> Source:
    """Records each photo's classes. Its label is that of its first box, or of the data's first."""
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
    """Each image's label becomes its boxes, as `padded` gives them."""
    labels, row_of = padded(list(boxes.values())), {name: row for row, name in enumerate(boxes)}

    def boxed(split: Split) -> Split:
        return replace(split, labels=labels[[row_of[name] for name in split.names]])

    digest = hashlib.sha256(data.fingerprint.encode() + labels.tobytes())
    splits: dict = {name: boxed(split) for name, split in data.splits.items()}
    return replace(data, **splits, fingerprint=digest.hexdigest())


def padded(boxes: Sequence[np.ndarray]) -> np.ndarray:
    """[images, most boxes in one, 5], with rows of -1 where an image has fewer."""
    most = max(map(len, boxes))
    return np.stack([np.pad(b, ((0, most - len(b)), (0, 0)), constant_values=-1) for b in boxes])


def _photos(root: Path, layout: Layout, extension: str | None) -> dict[str, Path]:
    files = with_extension(layout.photos, extension)
    owners = {file.with_suffix(""): name for name, file in files.items()}
    if twins := [name for name, file in files.items() if owners[file.with_suffix("")] != name]:
        raise UserError(
            f"{root}: images of two extensions share a label file ({some(twins, 3)}); "
            "set data.extension to that of the photos"
        )
    return files


def _labelled(files: dict[str, Path], layout: Layout) -> dict[str, Path]:
    """In Ultralytics' layout a photo with no object needs no label file, but a set needs some."""
    if layout.is_darknet:
        return files
    missing = [name for name, file in files.items() if not layout.label_file(file).is_file()]
    labelled_sets = {layout.splits[name] for name in files.keys() - missing}
    unused = [name for name in missing if layout.splits[name] not in labelled_sets]
    for split, name in {layout.splits[name]: name for name in reversed(unused)}.items():
        example = layout.label_file(files[name])
        fault = f"no {SPLITS[split]} photo has a label file, such as {example}"
        if split == TRAIN or not labelled_sets:
            raise UserError(f"data.path: {fault}")
        log.warning(f"{fault}, so that set is passed over")
    if empty := [name for name in missing if layout.splits[name] in labelled_sets]:
        log.warning(f"photos without a label file count as holding no object: {some(empty, 3)}")
    return {name: file for name, file in files.items() if layout.splits[name] in labelled_sets}


def _with_area(boxes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    kept = {name: rows[(rows[:, 3:] > 0).all(1)] for name, rows in boxes.items()}
    if names := [name for name, rows in boxes.items() if len(kept[name]) < len(rows)]:
        lost = sum(len(boxes[name]) - len(kept[name]) for name in names)
        log.warning(f"passed over {lost} box{'es' * (lost > 1)} without area, in {some(names, 3)}")
    return kept


def _read_boxes(path: Path, classes: int, layout: Layout) -> np.ndarray:
    if layout.is_darknet and not path.is_file():
        raise UserError(f"{path} is missing (a photo with no object needs an empty one)")
    rows, text = [], read_text(path, "data.path") if path.is_file() else ""
    for number, line in enumerate(text.splitlines(), start=1):
        try:
            rows += [_checked(_as_box(row, layout), classes)] if (row := numbers_in(line)) else []
        except ValueError as error:
            reason = error if isinstance(error, UserError) else _FIVE_NUMBERS
            raise UserError(f"{path}, line {number}: {reason}") from error
    return np.array(rows, np.float32).reshape(-1, 5)


def _as_box(row: Sequence[float], layout: Layout) -> Sequence[float]:
    """Roboflow writes an object that was outlined as `class x y x y ...`, even among boxes."""
    if layout.has_keypoints:
        return row[:5]
    if layout.is_darknet or len(row) < 7 or len(row) % 2 == 0:
        return row
    points = np.reshape(row[1:], (-1, 2))
    low, high = points.min(0), points.max(0)
    return [row[0], *(low + high) / 2, *(high - low)]


def _checked(row: Sequence[float], classes: int) -> Sequence[float]:
    if len(row) != 5:
        raise UserError(_FIVE_NUMBERS)
    if not (row[0].is_integer() and 0 <= row[0] < classes):
        raise UserError(f"the class must be a whole number from 0 to {classes - 1}")
    if outside := [value for value in row[1:] if not 0 <= value <= 1.001]:
        cause = "and not pixels" if max(outside) >= 2 else f"not {outside[0]:g}"
        raise UserError(f"x y w h must be fractions of the image's size, from 0 to 1, {cause}")
    return row
