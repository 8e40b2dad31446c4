"""COCO's results format: a detector's boxes, under the ids of the data set's own COCO file."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from holdover.data.box_annotations import PhotoFinder
from holdover.data.box_coco import Id, coco_files, folder_of, parse_coco
from holdover.data.box_layouts import photos_among
from holdover.data.files import existing, files_under, some
from holdover.errors import UserError
from holdover.report.boxes import Box
from holdover.report.outputs import check_outputs, writing

log = logging.getLogger(__name__)

Found = tuple[Path, list[Box]]

_FOLDERS_UP = 3  # From images/default/1.jpg, CVAT's annotations/ lies in the third.


@dataclass(frozen=True)
class CocoIds:
    """What one COCO file calls some photos, and a model's classes."""

    file: Path
    images: dict[Path, Id]
    categories: dict[str, Id]

    def results(self, photo: Path, boxes: Iterable[Box]) -> Iterator[dict[str, Any]]:
        for label, score, (left, top, right, bottom) in boxes:
            if photo in self.images and label in self.categories:
                ids = {"image_id": self.images[photo], "category_id": self.categories[label]}
                bbox = [round(x, 4) for x in (left, top, right - left, bottom - top)]
                yield {**ids, "bbox": bbox, "score": score}


def coco_ids(photos: Sequence[Path], classes: Sequence[str], annotations: str | None) -> CocoIds:
    """From the file `annotations`, or else from the one COCO file near the photos that has them."""
    files = [existing(annotations, "--annotations")] if annotations else _files_near(photos)
    found = [ids for ids in (_ids_in(file, photos, classes) for file in files) if ids.images]
    if len(found) != 1:
        fault = f"there are several, {some(own.file for own in found)}"
        if not found:
            fault = f"{annotations} does not" if annotations else "none lies with them"
        raise UserError(
            f"--coco: the ids come from the one COCO file that lists these photos, and {fault}; "
            "name it with --annotations"
        )
    (ids,) = found
    if not ids.categories:
        raise UserError(f"--coco: {ids.file} has none of the model's classes, {some(classes)}")
    if unlisted := [photo for photo in photos if photo not in ids.images]:
        log.warning(f"--coco: {ids.file} has no id for {some(unlisted, 3)}, which are left out")
    if unknown := [name for name in classes if name not in ids.categories]:
        log.warning(f"--coco: {ids.file} has no id for {some(unknown, 3)}, which are left out")
    return ids


def saving_results(found: Iterable[Found], ids: CocoIds, path: Path) -> Iterator[Found]:
    """Passes on each photo with its boxes. The file appears when the last has passed."""
    check_outputs([path], "--coco", (".json",), [ids.file])
    with writing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write("[")
        separator = "\n"
        for photo, boxes in found:
            for result in ids.results(photo, boxes):
                file.write(separator + json.dumps(result))
                separator = ",\n"
            yield photo, boxes
        file.write("\n]\n")


def _files_near(photos: Sequence[Path]) -> list[Path]:
    """For each folder of photos, the COCO files in it or else in the nearest folder above it."""
    files: dict[Path, None] = {}
    for photo in {photo.parent: photo for photo in photos}.values():
        for folder in _absolute(photo).parents[:_FOLDERS_UP]:
            near = [*folder.glob("*.json"), *folder.glob("[aA]nnotations/*.json")]
            if found := coco_files({str(file): file for file in sorted(near)}):
                files |= dict.fromkeys(found.values())
                break
    return list(files)


def _ids_in(file: Path, photos: Sequence[Path], classes: Sequence[str]) -> CocoIds:
    content, folder = parse_coco(file), _absolute(folder_of(file))
    asked = {_absolute(photo): photo for photo in photos}
    # The file's other photos compete too, or train/1.jpg would lend its id to val/1.jpg.
    top = os.path.commonpath([folder, *asked])
    others = photos_among(files_under(folder)).values() if Path(top) == folder else ()
    paths = {path.relative_to(top).as_posix(): path for path in (*others, *asked)}
    finder, own_name = PhotoFinder(paths), _absolute(file).relative_to(top).as_posix()
    names = ((finder.find(image.file_name, own_name), image.id) for image in content.images)
    images = {asked[paths[name]]: id_ for name, id_ in names if name and paths[name] in asked}
    exact = {own.name: own.id for own in content.categories}
    folded = {name.casefold(): id_ for name, id_ in exact.items()}
    known = (name for name in classes if name.casefold() in folded)
    return CocoIds(file, images, {name: exact.get(name, folded[name.casefold()]) for name in known})


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (Path.resolve would lose the name of a link)
