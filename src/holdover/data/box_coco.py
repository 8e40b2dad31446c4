"""COCO's JSON, as COCO itself, Roboflow, CVAT and Label Studio lay it out."""

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pycocotools import mask as coco

from holdover.data.box_annotations import (
    Annotated,
    Annotation,
    Object,
    PhotoFinder,
    class_name,
    turned,
    within_limit,
)
from holdover.data.box_layouts import photos_among
from holdover.data.files import files_under, refuse, some, with_extension
from holdover.data.images import MAX_PIXELS
from holdover.data.mask_pixels import about
from holdover.data.own_splits import folder_splits, names_a_set, own_splits
from holdover.errors import UserError
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

Id = int | str
T = TypeVar("T")

_MOST_MEGABYTES = 2000  # COCO's own training set has 470.
_COMPRESSED = re.compile("[0-o]*[0-O]")  # The characters from P on say that another follows.
_USUAL_NAME = re.compile(r"(?i)(^|/)(instances_[^/]*|[^/]*\.coco)\.json$")


class Photo(NamedTuple):
    id: Id
    file_name: str
    size: tuple[float, float]  # width and height, or zeros


class Category(NamedTuple):
    id: Id
    name: str
    supercategory: Any


class RunLengths(NamedTuple):
    size: tuple[int, ...]  # height and width
    counts: str | list[int]

    def encoded(self) -> Any:
        """For pycocotools, whose C code trusts what it is given. So that is checked here."""
        height, width = self.size
        runs = {"size": [height, width], "counts": self.counts}
        if min(self.size) > 0 and height * width <= MAX_PIXELS:
            if isinstance(self.counts, str):
                if _COMPRESSED.fullmatch(self.counts) and _fills_its_photo(runs):
                    return runs
            elif sum(self.counts) == height * width and min(self.counts) >= 0:
                return coco.frPyObjects(runs, height, width)
        raise UserError(f"has run lengths that do not add up to its {width} x {height} pixels")


class CocoFile(NamedTuple):
    images: list[Photo]
    categories: list[Category]  # in the order of their ids
    objects: dict[str, list[Object]]  # by the id of their photo, as text


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and path.is_file()


def coco_files(files: Mapping[str, Path]) -> dict[str, Path]:
    """The files that are COCO's, by their usual names, or else by their content."""
    jsons = {name: file for name, file in files.items() if name.lower().endswith(".json")}
    usual = {file.parent for name, file in jsons.items() if _USUAL_NAME.search(name)}

    def is_wanted(name: str, file: Path) -> bool:
        # Beside instances_val.json lie the captions and the keypoints of the same photos.
        is_possible = file.parent not in usual or names_a_set(file.stem)
        return bool(_USUAL_NAME.search(name)) or (is_possible and _lists_photos(file))

    return {name: file for name, file in jsons.items() if is_wanted(name, file)}


def folder_of(file: Path) -> Path:
    """The data set that a COCO file belongs to."""
    folder = file.absolute().parent
    return folder.parent if folder.name.lower() == "annotations" else folder


def read_coco(
    root: Path, files: Mapping[str, Path], photos: Mapping[str, Path], task: str
) -> Annotated:
    """The photos that these files list. Classes are matched by name, since ids may differ.

    Args:
        root: The folder that the names of the files and of the photos are relative to.
        files: The COCO files.
        photos: Every photo below `root`.
        task: The folder of VOC's ImageSets whose lists apply.
    """
    found = _listed(root, files, photos, task)
    if unlisted := [name for name in photos if name not in found.photos]:
        log.warning(f"these photos are in no COCO file, and go unused: {some(unlisted, 3)}")
    return found


def read_chosen(file: Path, folder: Path | None, extension: str | None, task: str) -> Annotated:
    """One file that the user named. Its photos lie in `folder`, or else round it."""
    folder = folder or folder_of(file)
    photos = with_extension(photos_among(files_under(folder)), extension)
    return _listed(folder, {Path(os.path.relpath(file, folder)).as_posix(): file}, photos, task)


def parse_coco(file: Path) -> CocoFile:
    """pycocotools' own reader checks nothing, and would fail later with no word of the place."""
    text = read_text(within_limit(file, _MOST_MEGABYTES))
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}") from None
    with about(str(file)):
        images = _entries(content, "images", _photo)
        categories = _entries(content, "categories", _category)
        labels = {str(own.id): own.name for own in categories}
        objects: dict[str, list[Object]] = {str(photo.id): [] for photo in images}
        if len(objects) < len(images) or len(labels) < len(categories):
            key = "images" if len(objects) < len(images) else "categories"
            raise UserError(f"two of its {key} have the same id; give each its own")

        def add(entry: Any) -> None:
            label = _with_id(labels, entry["category_id"], "category")
            _with_id(objects, entry["image_id"], "image").append(_object(entry, label))

        _entries({"annotations": []} | content, "annotations", add)
    categories.sort(key=lambda own: (len(str(own.id)), str(own.id)))
    return CocoFile(images, _without_heading(categories, content.get("annotations", [])), objects)


def _entries(content: Any, key: str, read: Callable[[Any], T]) -> list[T]:
    if not (isinstance(content, dict) and isinstance(content.get(key), list)):
        raise UserError(f"it is not COCO's JSON, which has a list of `{key}`")
    entries: list[T] = []
    for entry in content[key]:
        try:
            entries.append(read(entry))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            fault = (
                f"has no {error}" if type(error) is KeyError else "has a value of the wrong type"
            )
            fault = str(error) if isinstance(error, UserError) else fault
            raise UserError(f"{key}[{len(entries)}] {fault}") from None
    return entries


def _with_id(entries: Mapping[str, T], id_: Any, kind: str) -> T:
    if str(_id(id_)) not in entries:
        raise UserError(f"names the {kind} {id_!r}, which the file does not have")
    return entries[str(_id(id_))]


def _id(value: Any) -> Id:
    """A table library may have turned a whole number into a float."""
    return value if isinstance(value, str) else int(value)


def _photo(entry: Any) -> Photo:
    size = float(entry.get("width") or 0), float(entry.get("height") or 0)
    return Photo(_id(entry["id"]), entry["file_name"].strip(), size)


def _category(entry: Any) -> Category:
    if entry["name"] is None or not class_name(entry["name"]):
        raise UserError("has no name")
    return Category(_id(entry["id"]), class_name(entry["name"]), entry.get("supercategory"))


def _object(entry: Any, label: str) -> Object:
    """Without a `bbox` its corners are those of its outline, or else NaN."""
    outline = _outline(entry.get("segmentation"))
    corners = math.nan, math.nan, math.nan, math.nan
    if entry.get("bbox"):
        if len(entry["bbox"]) != 4:
            raise UserError("has a `bbox` that is not four numbers, [x, y, width, height]")
        x, y, w, h = map(float, entry["bbox"])
        degrees = float((entry.get("attributes") or {}).get("rotation", 0))
        corners = turned((x, y, x + w, y + h), degrees)
    elif isinstance(outline, list):
        xs, ys = ([x for polygon in outline for x in polygon[axis::2]] for axis in (0, 1))
        corners = min(xs), min(ys), max(xs), max(ys)
    elif outline:
        x, y, w, h = coco.toBbox(outline.encoded()).tolist()
        corners = x, y, x + w, y + h
    return Object(label, corners, is_crowd=bool(int(entry.get("iscrowd") or 0)), outline=outline)


def _outline(segmentation: Any) -> list[list[float]] | RunLengths | None:
    """Run lengths, or the polygons that have three points or more."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        counts, size = segmentation["counts"], tuple(map(int, segmentation["size"]))
        return RunLengths(size, counts if isinstance(counts, str) else list(map(int, counts)))
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return [list(map(float, polygon)) for polygon in polygons if len(polygon) >= 6] or None


def _fills_its_photo(runs: Any) -> bool:
    """pycocotools refuses runs that are too long. Those that are too short do not come back."""
    try:
        return coco.encode(coco.decode(runs))["counts"].decode() == runs["counts"]
    except ValueError:
        return False


def _without_heading(categories: list[Category], annotations: list[Any]) -> list[Category]:
    """Roboflow's first category is only the heading of the others, and no object has it."""
    if len(categories) < 2:
        return categories
    first, *others = categories
    is_heading = first.supercategory == "none" and first.name in [c.supercategory for c in others]
    is_used = any(str(_id(own["category_id"])) == str(first.id) for own in annotations)
    return others if is_heading and not is_used else categories


def _lists_photos(file: Path) -> bool:
    text = read_text(within_limit(file, _MOST_MEGABYTES))
    return '"images"' in text and ('"file_name"' in text or '"category_id"' in text)


def _listed(
    root: Path, files: Mapping[str, Path], photos: Mapping[str, Path], task: str
) -> Annotated:
    finder, faults = PhotoFinder(photos), []
    annotations: dict[str, Annotation] = {}
    classes: dict[str, None] = {}
    file_of = {}
    for file_name, file in files.items():
        content = parse_coco(file)
        classes |= dict.fromkeys(own.name for own in content.categories)
        for id_, written, size in content.images:
            annotation = Annotation(f"{written!r} in {file}", size, content.objects[str(id_)])
            name = finder.find(written, file_name)
            if name is None:
                faults.append(f"{annotation.where} is not among the photos")
            elif name in annotations:
                raise UserError(
                    f"data.path: {name} is labelled twice, as {annotations[name].where} and as "
                    f"{annotation.where}; remove one, or give the one JSON file that you mean"
                )
            else:
                annotations[name], file_of[name] = annotation, file_name
    refuse(faults)
    listed = {name: file for name, file in photos.items() if name in annotations}
    # A file's own name may give its set, as one of its folders may.
    paths = {name: f"{name[: -len('.json')]}/*" for name in files}
    sets = folder_splits(root, paths.values())
    known = {name: sets[paths[file_of[name]]] for name in listed} if sets else None
    splits = own_splits(root, listed, known, images=photos, task=task)
    return Annotated(listed, annotations, tuple(classes), splits)
