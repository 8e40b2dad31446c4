"""Masks from the polygons and run lengths of COCO's JSON."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco

from holdover.data.box_annotations import Annotated, Annotation
from holdover.data.box_coco import (
    RunLengths,
    coco_files,
    is_json,
    parse_coco,
    read_chosen,
    read_coco,
)
from holdover.data.box_layouts import photos_among
from holdover.data.files import EXTENSIONS, files_under, some, with_extension
from holdover.data.mask_classes import MAX_CLASSES, Declared
from holdover.data.mask_files import has_mask_pictures
from holdover.data.mask_pixels import Value, about
from holdover.data.mask_values import IGNORED
from holdover.data.source import UNUSED
from holdover.errors import UserError

_BACKGROUND = "background"
_LONGEST_POLYGON = 10**6  # pixels round it, for each of which pycocotools takes 80 bytes


def outlines_in(root: Path, masks: Path | None, extension: str | None) -> Annotated | None:
    """What the data's COCO files say, or None where its masks are pictures."""
    if is_json(masks or root):
        found = read_chosen(masks or root, root if masks else None, extension, "Segmentation")
    elif masks or not root.is_dir():
        return None
    else:
        files = files_under(root)
        jsons = coco_files(files)
        images = {name: file for name, file in files.items() if file.suffix.lower() in EXTENSIONS}
        listed = sum(len(parse_coco(file).images) for file in jsons.values())
        # A folder that has a picture of each mask as well has twice as many images as it lists.
        if not listed or (2 * listed <= len(images) and has_mask_pictures(images, extension)):
            return None
        photos = with_extension(photos_among(files), extension)
        found = read_coco(root, jsons, photos, "Segmentation")
    if not any(own.outline for photo in found.annotations.values() for own in photo.objects):
        raise UserError(
            f"data.path: {masks or root} has no polygons or run lengths; export the objects' "
            "outlines too, or train a detector on their boxes"
        )
    used = {name: file for name, file in found.photos.items() if found.splits.get(name) != UNUSED}
    return found._replace(photos=used)


def classes_of(
    found: Annotated, declared: Declared
) -> tuple[dict[str, list[Value]], dict[str, int]]:
    """Each class's value in the masks that `predict` writes, and each category's class number.

    The first class is the background. Categories are matched to declared classes by name.
    """
    own = [name for name in found.classes if name.casefold() != _BACKGROUND]
    names = list(declared or (_BACKGROUND, *own))
    if not 2 <= len(names) <= MAX_CLASSES:
        raise UserError(
            f"data.path: a segmenter has from 2 classes to the limit of {MAX_CLASSES}, "
            f"and with the background these are {len(names):,}"
        )
    numbers = {name: 0 for name in found.classes if name not in own}
    numbers |= {name: number for number, name in enumerate(names)}
    used = {own.label for photo in found.annotations.values() for own in photo.objects}
    if unknown := sorted(used - numbers.keys()):
        raise UserError(
            f"data.classes: the COCO file also has {some(unknown)}, and the classes are "
            f"{some(names, 10)}; give the background's name and then each category's"
        )
    if isinstance(declared, Mapping):
        return {name: list(values) for name, values in declared.items()}, numbers
    return {name: [number] for number, name in enumerate(names)}, numbers


def drawn_mask(annotation: Annotation, photo: Path, numbers: Mapping[str, int]) -> np.ndarray:
    """Each pixel's class number. A small object lies on top of a large one."""
    width, height = annotation.checked_size(photo)
    mask = np.zeros((height, width), np.int16)
    if boxed := [own for own in annotation.objects if not own.outline]:
        # Somewhere in such a box is an object, so its pixels are not known to be background.
        boxes = annotation._replace(objects=boxed).boxes(photo) * (width, height, width, height)
        for x, y, w, h in boxes:
            mask[round(y - h / 2) : round(y + h / 2), round(x - w / 2) : round(x + w / 2)] = IGNORED
    with about(annotation.where):
        outlined = (own for own in annotation.objects if own.outline)
        shapes = [(_encoded(own.outline, height, width), numbers[own.label]) for own in outlined]
        for runs, number in sorted(shapes, key=lambda shape: -int(coco.area(shape[0]))):
            x, y, w, h = coco.toBbox(runs).astype(int)
            window = np.s_[y : y + h, x : x + w]
            mask[window][coco.decode(runs)[window] > 0] = number
    return mask


def _encoded(outline: Sequence[Sequence[float]] | RunLengths, height: int, width: int) -> Any:
    """As pycocotools' run lengths. Its C code trusts what it is given, so that is checked here."""
    if not isinstance(outline, RunLengths):
        for polygon in outline:
            _check_polygon(polygon, height, width)
        return coco.merge(coco.frPyObjects(outline, height, width))
    if outline.size != (height, width):
        raise UserError(f"its run lengths have the size {outline.size}, not ({height}, {width})")
    return outline.encoded()


def _check_polygon(polygon: Sequence[float], height: int, width: int) -> None:
    if len(polygon) % 2:
        raise UserError(f"a polygon has {len(polygon)} numbers, which are not pairs of x and y")
    points, size = np.reshape(polygon, (-1, 2)), np.array([width, height])
    if not (abs(points - size / 2) <= 2 * size).all():
        raise UserError(f"a polygon lies far outside its {width} x {height} pixels")
    if abs(np.diff(points, axis=0)).max(1).sum() > _LONGEST_POLYGON:
        raise UserError(f"a polygon's edge is past the limit of {_LONGEST_POLYGON:,} pixels")
