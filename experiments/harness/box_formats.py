"""Rewrites a set of boxes as Roboflow exports COCO and VOC, and scores results with pycocotools."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from holdover.data.boxes import Boxed

SETS = ("train", "valid", "test")

Objects = list[tuple[int, float, float, float, float]]  # class, left, top, width and height


def write_coco(boxed: Boxed, folder: Path) -> None:
    """The ids are neither dense nor in the order of the photos."""
    categories = [{"id": 5 * k + 2, "name": name} for k, name in enumerate(boxed.source.classes)]
    files: dict[Path, dict[str, list]] = {}
    for number, (photo, (width, height), objects) in enumerate(_copied(boxed, folder)):
        empty = {"info": {}, "categories": categories[::-1], "images": [], "annotations": []}
        content, id_ = files.setdefault(photo.parent, empty), 7919 * number % 1_000_003
        image = {"id": id_, "file_name": photo.name, "width": width, "height": height}
        content["images"].append(image)
        for label, x, y, w, h in objects:
            ids = {"id": len(content["annotations"]) + 1, "image_id": id_}
            shape = {"bbox": [x, y, w, h], "area": w * h, "iscrowd": 0}
            shape["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]
            content["annotations"].append(ids | shape | {"category_id": categories[label]["id"]})
    for parent, content in files.items():
        (parent / "_annotations.coco.json").write_text(json.dumps(content))


def write_voc(boxed: Boxed, folder: Path) -> None:
    for photo, (width, height), objects in _copied(boxed, folder):
        elements = "".join(
            f"<object><name>{escape(boxed.source.classes[label])}</name><bndbox><xmin>{x}</xmin>"
            f"<ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
            for label, x, y, w, h in objects
        )
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        photo.with_suffix(".xml").write_text(f"<annotation>{size}{elements}</annotation>")


def by_pycocotools(annotations: Path, results: Path) -> dict[str, float]:
    known = COCO(annotations)
    scoring = COCOeval(known, known.loadRes(str(results)), "bbox")
    for stage in scoring.evaluate, scoring.accumulate, scoring.summarize:
        stage()
    return {"map50": float(scoring.stats[1]), "map": float(scoring.stats[0])}


def _copied(boxed: Boxed, folder: Path) -> Iterator[tuple[Path, tuple[int, int], Objects]]:
    """Copies each photo to its set's folder, and gives the copy, its size and its objects."""
    source = boxed.source
    for name, photo, split in zip(source.names, source.pictures(), source.splits, strict=True):
        (folder / SETS[split]).mkdir(parents=True, exist_ok=True)
        copy = Path(shutil.copy(photo, folder / SETS[split]))
        with Image.open(copy) as image:
            width, height = image.size
        objects = [
            (int(label), (x - w / 2) * width, (y - h / 2) * height, w * width, h * height)
            for label, x, y, w, h in boxed.boxes[name].tolist()
        ]
        yield copy, (width, height), objects
