"""COCO's JSON, VOC's XML, and YOLO's files and lists, however they are saved or damaged."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from holdover import UserError
from holdover.data.boxes import labelled_photos
from holdover.data.masks import masked_photos
from holdover.data.source import TRAIN, VAL

# pycocotools calls NumPy in a way that NumPy has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

SHAPE = np.zeros((16, 16), np.uint8, order="F")
SHAPE[4:8, 4:12] = 1
OUTLINES = [
    [[4, 4, 12, 4, 12, 8, 4, 8]],
    {"size": [16, 16], "counts": [68, *[4, 12] * 7, 4, 72]},
    {"size": [16, 16], "counts": coco.encode(SHAPE)["counts"].decode()},
]
COCO = {
    "images": [{"id": 5, "file_name": "a.png", "width": 16, "height": 16}],
    "categories": [{"id": 3, "name": "Zèbre", "supercategory": "none"}],
    "annotations": [
        {"image_id": 5, "category_id": 3, "bbox": [4, 4, 8, 4], "segmentation": own, "iscrowd": 0}
        for own in OUTLINES
    ],
}
VOC = """<annotation><size><width>16</width><height>16</height></size>
<object><name>Zèbre</name><difficult>0</difficult>
<bndbox><xmin>4</xmin><ymin>4</ymin><xmax>12</xmax><ymax>8</ymax></bndbox>
</object></annotation>"""
YOLO = {
    "data.yaml": "path: .\ntrain: [train.txt]\nnames:\n  0: Zèbre",
    "train.txt": "data/images/a.png",
    "labels/a.txt": "0 .25 .25 .75 .25 .75 .5 .25 .5",
}
COCO_TEXT = json.dumps(COCO, ensure_ascii=False).replace("}, ", "},\n")
FORMATS = [{"a.coco.json": COCO_TEXT}, {"a.xml": VOC}, YOLO]
ODDITIES = [None, True, -1, 0, 1e300, float("nan"), 10**30, "", "é\n", [], [[]], {}, [1], [[1] * 6]]


def write(rng, retyped, files):
    for folder in "images", "labels":
        Path(folder).mkdir()
    Image.new("L", (16, 16)).save("images/a.png")
    for name, text in files.items():
        Path(name).write_bytes(retyped(rng, text.splitlines()))


@pytest.mark.parametrize("files", FORMATS, ids=["coco", "voc", "yolo"])
def test_it_reads_back_or_explains_its_damage(files, cases, retyped, assert_damage_is_explained):
    for rng in cases(8):
        write(rng, retyped, files)
        source, boxes, _ = labelled_photos(".")
        assert source.classes == ("Zèbre",)
        assert boxes["images/a.png"].tolist() == [[0, 0.5, 0.375, 0.5, 0.25]]
        for name in files:
            # Damage to one file may show in another, so the line need only be about something.
            assert_damage_is_explained(rng, Path(name), lambda: labelled_photos("."), name=" ")


def test_outlines_read_back_or_explain_their_damage(cases, retyped, assert_damage_is_explained):
    for rng in cases(8):
        write(rng, retyped, FORMATS[0])
        np.testing.assert_array_equal(masked_photos(".").masks["images/a.png"].unpacked(), SHAPE)
        assert_damage_is_explained(rng, Path("a.coco.json"), lambda: masked_photos("."), name=" ")


def test_lists_and_obj_data_read_back_or_explain_their_damage(
    cases, retyped, assert_damage_is_explained
):
    for rng in cases(8):
        line = str(rng.choice(["{}", "data/images/{}.png", "C:\\me\\images\\{}.jpg 1", '"{}",0']))
        files = {
            "obj.data": "classes = 1\ntrain = data/train.txt\nvalid=data/mine.txt\neval = coco",
            "train.txt": "\n".join(map(line.format, "aé")),
            "mine.txt": line.format("b"),
        }
        write(rng, retyped, files | {f"labels/{stem}.txt": "0 .5 .5 .2 .2" for stem in "abé"})
        for stem in "bé":
            Image.new("L", (16, 16)).save(f"images/{stem}.png")
        source = labelled_photos(".").source
        sets = {Path(name).stem: own for name, own in zip(source.names, source.splits, strict=True)}
        assert sets == {"a": TRAIN, "é": TRAIN, "b": VAL}
        for name in files:
            assert_damage_is_explained(rng, Path(name), lambda: labelled_photos("."), name=" ")


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize("read", [labelled_photos, masked_photos])
def test_any_value_in_any_place_of_a_coco_file_costs_one_line_at_most(read, cases, retyped):
    for rng in cases(150):
        content = json.loads(COCO_TEXT)
        places = list(places_in(content))
        holder, key = places[rng.integers(len(places))]
        holder[key] = ODDITIES[rng.integers(len(ODDITIES))]
        write(rng, retyped, {"a.coco.json": json.dumps(content)})
        try:
            lines = list(read(".").source.names)
        except UserError as error:
            lines = str(error).splitlines()
        assert len(lines) == 1
