"""Photos with boxes, from YOLO's label files, COCO's JSON or VOC's XML."""

import hashlib
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from holdover.data.box_annotations import Annotated
from holdover.data.box_coco import coco_files, is_json, read_chosen, read_coco
from holdover.data.box_layouts import (
    Layout,
    Points,
    has_label_files,
    layout_of,
    photos_among,
)
from holdover.data.box_voc import read_voc
from holdover.data.box_yolo import FIVE_NUMBERS, MAX_CLASSES, checked, numbers_among, read_yolo
from holdover.data.dataset import ImageData, Split
from holdover.data.files import PathLike, each, existing, files_under, some, with_extension
from holdover.data.groups import groups_of
from holdover.data.lists import read_names
from holdover.data.memory import with_raw_labels
from holdover.data.own_splits import own_splits
from holdover.data.source import SPLITS, TRAIN, UNUSED, Source, from_files
from holdover.errors import UserError

log = logging.getLogger(__name__)

_MOST_PADDED_BOXES = 10**8  # They take 2 GB.

Crowds = Literal["ignore", "train"]  # what becomes of the objects that COCO marks as `iscrowd`
Rows = dict[str, np.ndarray]  # by the name of their photo


class Boxed(NamedTuple):
    """Photos with their objects. A box is (x, y, w, h), in fractions of its photo's size.

    Attributes:
        source: The photos.
        boxes: Each one's rows of (class, x, y, w, h).
        ignored: Rows of (class, x, y, w, h, whether it is a crowd) for the photos with crowds or
            difficult objects, which a detector neither has to find nor pays for finding.
    """

    source: Source
    boxes: Rows
    ignored: Rows


@dataclass(frozen=True, eq=False)
class BoxedImages(ImageData):
    ignored: Rows


class _Labels(NamedTuple):
    photos: dict[str, Path]
    splits: dict[str, int]
    classes: tuple[str, ...]
    boxes: Rows
    ignored: Rows


def labelled_photos(
    path: PathLike,
    names: PathLike | None = None,
    extension: str | None = None,
    group: Any = None,
    stratify: Literal["all_boxes", "first_box"] = "all_boxes",
    points: Points | None = None,
    split_version: int = 2,
    crowds: Crowds | None = None,
) -> Boxed:
    """The arguments are the keys of `data=boxes`."""
    root = existing(path, "data.path")
    found = _from_annotations(root, names, extension, crowds)
    if found is None:
        layout = layout_of(root, names, as_stored=split_version == 1)
        found = _from_yolo(root, layout, names, extension, points)
    photos, splits, classes, boxes, ignored = found
    boxes = _with_area(boxes) if split_version == 1 else _once(_with_area(boxes))
    if not any(map(len, boxes.values())):
        cause = "is a crowd or difficult" if ignored else "is missing or has no area"
        raise UserError(f"data.path: {root} has no box to learn or score, as each one {cause}")
    origin, groups = f"boxes {root.resolve()} {extension}", groups_of(photos, group)
    source = from_files(origin, photos, classes=classes, splits=splits, groups=groups)
    return Boxed(_with_objects(source, boxes, stratify == "all_boxes"), boxes, ignored)


def boxed_arrays(given: Any, origin: str, split_version: int = 2) -> Boxed:
    """Like `labelled_photos`, for what `arrays` takes. A label is an image's rows of boxes."""
    (source, labels), boxes = with_raw_labels(given, origin, "list of boxes"), {}
    for name, rows in zip(source.names, labels, strict=True):
        try:
            sound = [checked([float(value) for value in row], MAX_CLASSES) for row in rows]
        except (TypeError, ValueError) as error:
            reason = error if isinstance(error, UserError) else FIVE_NUMBERS
            raise UserError(f"data: the boxes of image {name}: {reason}") from error
        boxes[name] = np.array(sound, np.float32).reshape(-1, 5)
    boxes = _with_area(boxes) if split_version == 1 else _once(_with_area(boxes))
    if not any(map(len, boxes.values())):
        raise UserError("data: no image has a box")
    return Boxed(_with_objects(source, boxes, stratify=True), boxes, {})


def with_boxes(data: ImageData, boxed: Boxed) -> BoxedImages:
    """Each image's label becomes its boxes, as `padded` gives them, relative to the model's input.

    An object that a crop cuts off stays among them, so that it counts as missed.
    """
    labels = padded(list(boxed.boxes.values()))
    row_of, ignored = {name: row for row, name in enumerate(boxed.boxes)}, dict(boxed.ignored)

    def labelled(split: Split) -> Split:
        own = labels[[row_of[name] for name in split.names]]
        for name, rows, frame in zip(split.names, own, data.frames(split), strict=True):
            count = len(boxed.boxes[name])
            rows[:count, 1:] = frame.place(rows[:count, 1:])
            if name in ignored:
                ignored[name] = ignored[name].copy()
                ignored[name][:, 1:5] = frame.place(ignored[name][:, 1:5])
        return replace(split, labels=own)

    digest = hashlib.sha256(data.fingerprint.encode() + labels.tobytes())
    for rows in boxed.ignored.values():
        digest.update(rows.tobytes())
    changed: dict[str, Any] = {name: labelled(split) for name, split in data.splits.items()}
    changed["fingerprint"] = digest.hexdigest()
    return BoxedImages(**vars(data) | changed, ignored=ignored)


def in_view(rows: np.ndarray) -> np.ndarray:
    """Padded boxes, of which those whose centre a crop has cut off have become padding too."""
    is_inside = (abs(rows[..., 1:3] - 0.5) <= 0.5).all(-1, keepdims=True)
    return np.where(is_inside, rows, np.float32(-1))


def ignored_in(ignored: Rows, names: Iterable[str]) -> list[np.ndarray]:
    """The crowds and difficult objects of each of these photos."""
    none = np.zeros((0, 6), np.float32)
    return [ignored.get(name, none) for name in names]


def padded(boxes: Sequence[np.ndarray]) -> np.ndarray:
    """[images, most boxes in one, 5], with rows of -1 where an image has fewer."""
    most = max(map(len, boxes))
    if len(boxes) * most > _MOST_PADDED_BOXES:
        raise UserError(
            f"data.path: {len(boxes):,} photos times the {most:,} boxes of the fullest is past "
            f"the limit of {_MOST_PADDED_BOXES:,}; cut the fullest photos into tiles"
        )
    labels = np.full((len(boxes), most, 5), -1, np.float32)
    for own, rows in zip(labels, boxes, strict=True):
        own[: len(rows)] = rows
    return labels


def _from_yolo(
    root: Path, layout: Layout, names: PathLike | None, extension: str | None, points: Points | None
) -> _Labels:
    photos = with_extension(layout.photos, extension)
    owners = {file.with_suffix(""): name for name, file in photos.items()}
    if twins := [name for name, file in photos.items() if owners[file.with_suffix("")] != name]:
        raise UserError(
            f"{root}: images of two extensions share a label file ({some(twins, 3)}); "
            "set data.extension to that of the photos"
        )
    files = {name: layout.label_file(photo) for name, photo in photos.items()}
    present = {name for name, file in files.items() if file.is_file()}
    if not present:
        raise UserError(
            f"data.path: no photo has a label file, such as {next(iter(files.values()))}, and "
            f"{root} holds no COCO JSON or VOC XML; give the folder that holds photos and labels"
        )
    # Darknet wants a file for every photo, so there a missing one is a fault.
    present = set(files) if layout.is_darknet else present
    photos = _in_labelled_sets(photos, layout.splits, present)
    if empty := [name for name in photos if name not in present]:
        log.warning(f"photos without a label file count as holding no object: {some(empty, 3)}")
    files = {name: files[name] for name in photos}
    return _Labels(photos, layout.splits, *read_yolo(layout, files, names, points), {})


def _from_annotations(
    root: Path, names: PathLike | None, extension: str | None, crowds: Crowds | None
) -> _Labels | None:
    """What COCO's or VOC's files say, or None where YOLO's label files are to be read."""
    found = (
        read_chosen(root, None, extension, "Main") if is_json(root) else _annotated(root, extension)
    )
    if found is None:
        return None
    found = _with_crowds(found, crowds)
    with_objects = {name for name, own in found.annotations.items() if own.objects}
    photos = _in_labelled_sets(found.photos, found.splits, with_objects)
    if unlabelled := [name for name in photos if name not in found.annotations]:
        log.warning(f"these photos have no XML file, and go unused: {some(unlabelled, 3)}")
    photos = {name: file for name, file in photos.items() if name in found.annotations}
    classes = read_names(names, "data.names") if names else found.classes
    return _Labels(photos, found.splits, classes, *_rows(found, photos, classes))


def _annotated(root: Path, extension: str | None) -> Annotated | None:
    files = files_under(root) if root.is_dir() else {}
    photos = photos_among(files)
    if not photos or has_label_files(root, files):
        return None
    if jsons := coco_files(files):
        return read_coco(root, jsons, with_extension(photos, extension), "Main")
    if xmls := {name: file for name, file in files.items() if file.suffix.lower() == ".xml"}:
        found = read_voc(xmls, with_extension(photos, extension))
        return found._replace(splits=own_splits(root, found.photos))
    return None


def _with_crowds(found: Annotated, crowds: Crowds | None) -> Annotated:
    """CVAT marks every object that was painted with its brush as a crowd."""
    objects = [own for annotation in found.annotations.values() for own in annotation.objects]
    marked = [own.label for own in objects if own.is_crowd]
    if crowds == "train":
        annotations = {
            name: own._replace(objects=[o._replace(is_crowd=False) for o in own.objects])
            for name, own in found.annotations.items()
        }
        return found._replace(annotations=annotations)
    if marked and crowds is None:
        advice = "set data.crowds=train if they are single objects, as those of CVAT's brush are"
        if unlearnt := sorted(set(marked) - {own.label for own in objects if not own.is_crowd}):
            raise UserError(
                f"data.path: every object of {some(unlearnt)} is a crowd (iscrowd), so there is "
                f"none to learn or score; {advice}, or else data.crowds=ignore"
            )
        log.warning(
            f"{len(marked):,} of {len(objects):,} objects are crowds (iscrowd), which are neither "
            f"learnt nor scored; {advice}"
        )
    return found


def _rows(
    found: Annotated, photos: Mapping[str, Path], classes: Sequence[str]
) -> tuple[Rows, Rows]:
    """The `boxes` and the `ignored` of Boxed."""
    objects = [own for annotation in found.annotations.values() for own in annotation.objects]
    if len(classes) > MAX_CLASSES:
        raise UserError(f"data.path: {len(classes):,} classes is past the limit of {MAX_CLASSES:,}")
    if objects and all(max(own.corners) < 2 for own in objects):
        where = next(iter(found.annotations.values())).where
        raise UserError(f"data.path: every box, as of {where}, is in fractions; give pixels")
    used = list(dict.fromkeys(own.label for own in objects))
    number_of = dict(zip(used, numbers_among(classes, used), strict=True))

    def read(name: str) -> tuple[np.ndarray, np.ndarray]:
        annotation = found.annotations[name]
        facts = [(number_of[o.label], o.is_crowd, o.is_difficult) for o in annotation.objects]
        labels, is_crowd, is_difficult = np.reshape(facts, (-1, 3)).T
        rows = np.column_stack([labels, annotation.boxes(photos[name]), is_crowd]).astype("f4")
        is_ignored = is_crowd + is_difficult > 0
        return rows[~is_ignored, :5], rows[is_ignored]

    rows = dict(zip(photos, list(each(read, photos)), strict=True))
    boxes = {name: own for name, (own, _) in rows.items()}
    return boxes, {name: own for name, (_, own) in rows.items() if len(own)}


def _in_labelled_sets(
    photos: Mapping[str, Path], splits: Mapping[str, int], labelled: Collection[str]
) -> dict[str, Path]:
    """The photos of the sets in which some are `labelled`. A test set's labels are often secret."""
    sets = {name: splits.get(name, TRAIN) for name in photos}
    kept = {sets[name] for name in photos if name in labelled} - {UNUSED}
    for split in sorted(set(sets.values()) - kept - {UNUSED}):
        fault = f"no {SPLITS[split]} photo has a label"
        if split == TRAIN:
            raise UserError(f"data.path: {fault}; give a folder with both photos and labels")
        log.warning(f"{fault}, so that set is passed over")
    return {name: file for name, file in photos.items() if sets[name] in kept}


def _with_area(boxes: Rows) -> Rows:
    kept = {name: rows[(rows[:, 3:] > 0).all(1)] for name, rows in boxes.items()}
    if names := [name for name, rows in boxes.items() if len(kept[name]) < len(rows)]:
        lost = sum(len(boxes[name]) - len(kept[name]) for name in names)
        log.warning(f"passed over {lost} box{'es' * (lost > 1)} without area, in {some(names, 3)}")
    return kept


def _once(boxes: Rows) -> Rows:
    """Without repeated boxes, whose second copy no detector could find."""
    distinct = {name: dict.fromkeys(map(tuple, rows.tolist())) for name, rows in boxes.items()}
    return {name: np.array(list(own), np.float32).reshape(-1, 5) for name, own in distinct.items()}


def _with_objects(source: Source, boxes: Rows, stratify: bool) -> Source:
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
