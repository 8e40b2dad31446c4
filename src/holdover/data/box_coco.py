"""COCO's JSON, as COCO itself, Roboflow, CVAT and Label Studio lay it out."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from holdover.data.box_annotations import (
    Annotated,
    Annotation,
    Corners,
    Object,
    PhotoFinder,
    class_name,
    read_limited,
    turned,
)
from holdover.data.box_layouts import photos_among
from holdover.data.faults import refuse
from holdover.data.files import files_under, some, with_extension
from holdover.data.own_splits import SPLIT_OF
from holdover.data.source import TRAIN
from holdover.errors import UserError

log = logging.getLogger(__name__)

Id = int | str
_MOST_MEGABYTES = 2000  # COCO's own training set has 470.
_USUAL_NAME = re.compile(r"(?i)(^|/)(instances_[^/]*|[^/]*\.coco)\.json$")


@dataclass(slots=True)
class Photo:
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


@dataclass(slots=True)
class Category:
    id: Id
    name: str | int
    supercategory: Any = None


@dataclass(slots=True)
class RunLengths:
    size: tuple[int, int]  # height and width
    counts: str | list[int]


@dataclass(slots=True)
class Attributes:
    rotation: float = 0


@dataclass(slots=True)
class Instance:
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float] | tuple[()] | None = None
    segmentation: list[list[float]] | RunLengths | list[float] | None = None
    iscrowd: bool | None = False
    attributes: Attributes | list[Any] | None = None

    @property
    def outline(self) -> list[list[float]] | RunLengths | None:
        """Its run lengths, or those of its polygons that have three points or more."""
        if isinstance(self.segmentation, RunLengths):
            return self.segmentation
        polygons: Any = self.segmentation or [[]]
        polygons = polygons if isinstance(polygons[0], list) else [polygons]
        return [polygon for polygon in polygons if len(polygon) >= 6] or None


@dataclass(slots=True)
class CocoFile:
    images: list[Photo]
    categories: list[Category]
    annotations: Sequence[Instance] = ()

    def classes(self) -> list[Category]:
        """In the order of their ids, without the unused heading that Roboflow puts first."""
        used = {str(own.category_id) for own in self.annotations}
        ordered = sorted(self.categories, key=lambda own: (len(str(own.id)), str(own.id)))
        headings = [own.supercategory for own in ordered[1:]]
        is_heading = ordered and ordered[0].name in headings and str(ordered[0].id) not in used
        return ordered[1:] if is_heading and ordered[0].supercategory == "none" else ordered


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def coco_files(files: Mapping[str, Path]) -> dict[str, Path]:
    """The files that are COCO's, by their usual names, or else by their content."""
    jsons = {name: file for name, file in files.items() if name.lower().endswith(".json")}
    usual = {file.parent for name, file in jsons.items() if _USUAL_NAME.search(name)}
    # Beside instances_val.json lie the captions and the keypoints of the same photos.
    return {
        name: file
        for name, file in jsons.items()
        if (_USUAL_NAME.search(name) if file.parent in usual else _lists_photos(file))
    }


def folder_of(file: Path) -> Path:
    """The data set that a COCO file belongs to."""
    folder = file.absolute().parent
    return folder.parent if folder.name.lower() == "annotations" else folder


def read_coco(files: Mapping[str, Path], photos: Mapping[str, Path]) -> Annotated:
    """The photos that these files list. Classes are matched by name, since ids may differ."""
    found = _listed(files, photos)
    if unlisted := [name for name in photos if name not in found.photos]:
        log.warning(f"these photos are in no COCO file, and go unused: {some(unlisted, 3)}")
    return found


def read_chosen(file: Path, folder: Path | None, extension: str | None) -> Annotated:
    """One file that the user named, as one set. Its photos lie in `folder`, or else round it."""
    folder = folder or folder_of(file)
    photos = with_extension(photos_among(files_under(folder)), extension)
    return _listed({Path(os.path.relpath(file, folder)).as_posix(): file}, photos)


def parse_coco(file: Path) -> CocoFile:
    try:
        content = _validator().validate_json(read_limited(file, _MOST_MEGABYTES))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"][:3])) or "its text"
        raise UserError(f"{file} is not COCO's JSON: {place}: {first['msg']}") from None
    for key, entries in ("images", content.images), ("categories", content.categories):
        if len({str(own.id) for own in entries}) < len(entries):
            raise UserError(f"{file}: two of its {key} have the same id; give each its own")
    if nameless := [own.id for own in content.categories if not class_name(own.name)]:
        raise UserError(f"{file}: the category with the id {nameless[0]!r} has no name")
    return content


@cache
def _validator() -> TypeAdapter[CocoFile]:
    return TypeAdapter(CocoFile)


def _lists_photos(file: Path) -> bool:
    text = read_limited(file, _MOST_MEGABYTES)
    return '"images"' in text and ('"file_name"' in text or '"category_id"' in text)


def _listed(files: Mapping[str, Path], photos: Mapping[str, Path]) -> Annotated:
    finder, faults = PhotoFinder(photos), []
    annotations: dict[str, Annotation] = {}
    classes: dict[str, None] = {}
    splits = {}
    for file_name, file in files.items():
        content = parse_coco(file)
        classes |= dict.fromkeys(class_name(own.name) for own in content.classes())
        words = re.findall("[a-z]+", file.stem.lower())
        split = next((SPLIT_OF[word] for word in words if word in SPLIT_OF), TRAIN)
        for written, annotation in _annotations(content, file):
            name = finder.find(written, file_name)
            if name is None:
                faults.append(f"{annotation.where} is not among the photos")
            elif name in annotations:
                raise UserError(
                    f"data.path: {name} is labelled twice, as {annotations[name].where} and as "
                    f"{annotation.where}; remove one, or give the one JSON file that you mean"
                )
            else:
                annotations[name], splits[name] = annotation, split
    refuse(faults)
    listed = {name: file for name, file in photos.items() if name in annotations}
    has_sets = len(files) > 1 and any(splits.values())
    return Annotated(listed, annotations, tuple(classes), splits if has_sets else {})


def _annotations(content: CocoFile, file: Path) -> Iterator[tuple[str, Annotation]]:
    """Each photo's `file_name`, with what the file says of it."""
    labels = {str(own.id): class_name(own.name) for own in content.categories}
    objects: dict[str, list[Object]] = {str(photo.id): [] for photo in content.images}
    for number, own in enumerate(content.annotations):
        try:
            label, corners = labels[str(own.category_id)], _corners(own)
            found = Object(label, corners, is_crowd=bool(own.iscrowd), outline=own.outline)
            objects[str(own.image_id)].append(found)
        except KeyError as error:
            key = "image" if str(own.category_id) in labels else "category"
            raise UserError(f"{file}: annotations.{number}: no {key} has the id {error}") from None
    for photo in content.images:
        where, size = f"{photo.file_name!r} in {file}", (photo.width or 0, photo.height or 0)
        yield photo.file_name, Annotation(where, size, objects[str(photo.id)])


def _corners(own: Instance) -> Corners:
    """Those of its box, or else of its polygons. They are NaN if it has neither."""
    if own.bbox:
        x, y, w, h = own.bbox
        degrees = own.attributes.rotation if isinstance(own.attributes, Attributes) else 0
        return turned((x, y, x + w, y + h), degrees)
    if not isinstance(own.outline, list):
        return np.nan, np.nan, np.nan, np.nan
    xs, ys = ([x for polygon in own.outline for x in polygon[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)
