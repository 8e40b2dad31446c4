"""COCO's JSON and VOC's XML, as Roboflow, CVAT and Label Studio export them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pycocotools import mask as coco

from holdover.data.box_results import coco_ids
from holdover.data.boxes import labelled_photos, padded
from holdover.data.masks import masked_photos
from holdover.errors import UserError

# pycocotools calls NumPy in a way that NumPy has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

WIDTH, HEIGHT = 40, 20
CAT, DOG = [0.25, 0.3, 0.3, 0.4], [0.75, 0.75, 0.5, 0.5]
PIXELS = {"cat": [4, 2, 12, 8], "dog": [20, 10, 20, 10]}
# The sets have photos of the same name, so that one cannot stand in for another.
SETS = {"train": {"1": ["dog", "cat"], "2": []}, "valid": {"1": ["cat"]}, "test": {"1": ["dog"]}}
WANTED = [(0, [[1, *DOG], [0, *CAT]]), (0, []), (1, [[0, *CAT]]), (2, [[1, *DOG]])]


def save(path, content=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        Image.new("RGB", (WIDTH, HEIGHT)).save(path)
    else:
        Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def as_coco(photos, written="{}.jpg", ids=(7, 90)):
    """Its ids are neither dense nor ordered."""
    category = dict(zip(PIXELS, ids, strict=True))
    images = [
        {"id": 50 - 9 * int(n), "file_name": written.format(n), "width": WIDTH, "height": HEIGHT}
        for n in reversed(photos)
    ]
    annotations = [
        {"image_id": 50 - 9 * int(n), "category_id": category[name], "bbox": PIXELS[name]}
        for n, names in photos.items()
        for name in names
    ]
    categories = [{"id": category[name], "name": name} for name in reversed(PIXELS)]
    return {"images": images, "annotations": annotations, "categories": categories}


def as_voc(names, extra="", size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object><name> {name} </name>{extra}<part><name>paw</name><bndbox><xmin>0</xmin>"
        f"</bndbox></part><bndbox><ymax>{y + h}</ymax><xmin>{x}.0</xmin><ymin>{y}</ymin>"
        f"<xmax>{x + w}</xmax></bndbox></object>\n"
        for name in names
        for x, y, w, h in [PIXELS[name]]
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    head = '<?xml version="1.0" encoding="utf-8"?>\n<annotation><filename>old.jpg</filename>'
    return f"{head}{sides}\n{objects}</annotation>"


def assert_wanted(path="set"):
    source, boxes, ignored = labelled_photos(path)
    assert (source.classes, ignored) == (("cat", "dog"), {})
    found = sorted(zip(source.splits, source.names, strict=True))
    for (split, name), (wanted_split, rows) in zip(found, WANTED, strict=True):
        assert split == wanted_split
        assert_allclose(boxes[name], np.reshape(rows, (-1, 5)), atol=1e-6)


@pytest.mark.parametrize(
    ("file", "photo", "written"),
    [
        ("{set}/_annotations.coco.json", "{set}/{n}.jpg", "{}.jpg"),
        ("annotations/instances_{set}2017.json", "{set}2017/{n}.jpg", "{}.jpg"),
        ("annotations/instances_{set}.json", "images/{set}/{n}.JPG", "{}.JPG"),
        ("{set}/result.json", "{set}/images/{n}.jpg", "images\\{}.jpg"),
        ("{set}/result.json", "{set}/images/{n}.jpg", "../../media/upload/3/{}.jpg"),
        ("{set}.json", "photos/{set}-{n}.jpg", "{set}-{{}}.jpg"),
        ("blood_test_{set}set.json", "photos/{set}-{n}.jpg", "{set}-{{}}.jpg"),
        ("ann/{set}/labels.json", "photos/{set}-{n}.jpg", "{set}-{{}}.jpg"),
        ("{set}.json", "photos/{set} {n}.jpg", "/data/local-files/?d={set}%20{{}}.jpg"),
    ],
)
def test_coco_is_read_with_its_own_split(file, photo, written, caplog):
    for name, photos in SETS.items():
        own = written.format(set=name) if "{set}" in written else written
        content = as_coco(photos, own, ids=(7, 90) if name != "valid" else (3, 2))
        save("set/" + file.format(set=name), content)
        for n in photos:
            save("set/" + photo.format(set=name, n=n))
    assert_wanted()
    assert not caplog.text


@pytest.mark.parametrize(
    ("file", "photo"),
    [("{set}/{n}.xml", "{set}/{n}.jpg"), ("{set}/Annotations/{n}.XML", "{set}/images/{n}.png")],
)
def test_voc_is_read_with_its_own_split(file, photo, caplog):
    for name, photos in SETS.items():
        for n, objects in photos.items():
            save("set/" + file.format(set=name, n=n), as_voc(objects))
            save("set/" + photo.format(set=name, n=n))
    assert_wanted()
    assert not caplog.text


@pytest.mark.parametrize("by_lists", [False, True])
def test_a_file_that_is_given_by_name_keeps_the_split(by_lists):
    names = ["1", "2", "3"] if by_lists else ["train/1", "train/2", "test/3"]
    content = as_coco({n: ["cat"] for n in "321"})
    for name, image, own in zip(names, content["images"], content["annotations"], strict=True):
        image["file_name"], own["segmentation"] = f"{name}.jpg", [[4, 2, 9, 2, 9, 5]]
        save(f"set/{name}.jpg")
    save("set/all.json", content)
    if by_lists:
        save("set/test.txt", "3.jpg")
    for found in labelled_photos("set/all.json"), masked_photos("set", "set/all.json"):
        splits = dict(zip(found.source.names, found.source.splits, strict=True))
        assert [splits[f"{name}.jpg"] for name in names] == [0, 0, 2]


def test_two_exports_with_the_same_frames_keep_their_own_lists():
    for task, (train, val) in {"a": "12", "b": "21"}.items():
        save(f"set/{task}/ImageSets/Main/train.txt", train)
        save(f"set/{task}/ImageSets/Main/val.txt", val)
        for n in "12":
            save(f"set/{task}/Annotations/{n}.xml", as_voc(["cat"]))
            save(f"set/{task}/JPEGImages/{n}.jpg")
    assert labelled_photos("set").source.splits.tolist() == [0, 1, 1, 0]


def test_xml_is_read_in_the_encoding_that_it_declares():
    save("set/1.jpg")
    text = as_voc(["cat"]).replace("utf-8", "GB2312").replace(" cat ", "猫")
    for encoding in "gb2312", "utf-8":
        Path("set/1.xml").write_bytes(text.encode(encoding))
        assert labelled_photos("set").source.classes == ("猫",)


def test_vocs_lists_give_the_split_and_its_masks_are_no_photos():
    for name, photos in SETS.items():
        save(f"set/ImageSets/Main/{name}.txt", "\n".join(name + n for n in photos))
        save(f"set/ImageSets/Main/cat_{name}.txt", "train1 -1")
        for n, objects in photos.items():
            save(f"set/Annotations/{name}{n}.xml", as_voc(objects, size=(0, 0)))
            save(f"set/JPEGImages/{name}{n}.jpg")
            save(f"set/SegmentationClass/{name}{n}.png")
    assert_wanted()


def test_what_nobody_labelled_is_not_taken_for_background(caplog):
    for name in "train/1", "train/2", "test/1":
        save(f"voc/{name}.jpg")
        save(f"coco/{name}.jpg")
    save("voc/train/1.xml", as_voc(["cat"]))
    save("coco/train/_annotations.coco.json", as_coco({"1": ["cat"]}))
    save("coco/test/_annotations.coco.json", as_coco({"1": []}))
    for path in "voc", "coco":
        caplog.clear()
        assert labelled_photos(path).source.names == ("train/1.jpg",)
        assert "go unused: train/2.jpg" in caplog.text
        assert "no test photo has a label" in caplog.text


def one_photo(change=lambda content: None, **entries):
    content = as_coco({"1": ["cat", "dog"]})
    content["annotations"][0] |= entries
    change(content)
    save("set/1.jpg")
    save("set/_annotations.coco.json", content)


def test_roboflows_heading_is_no_class_and_a_named_file_is_one_set():
    def as_roboflow(content):
        heading = {"id": 0, "name": "pets", "supercategory": "none"}
        content["categories"] = [
            heading,
            *(c | {"supercategory": "pets"} for c in content["categories"]),
        ]

    one_photo(as_roboflow)
    assert labelled_photos("set/_annotations.coco.json").source.classes == ("cat", "dog")
    save("names.txt", "emu\ndog\ncat")
    assert labelled_photos("set", "names.txt").boxes["1.jpg"][:, 0].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("entries", "box"),
    [
        ({"bbox": [], "segmentation": [[4, 2, 9, 2, 9, 5], [9, 9, 16, 9, 16, 10]]}, CAT),
        ({"bbox": ["4", "2.0", 12, 8], "image_id": "41", "segmentation": []}, CAT),
        ({"bbox": [6, 0, 8, 12], "attributes": {"rotation": 90.0, "occluded": False}}, CAT),
        (
            {"bbox": [], "segmentation": {"size": [20, 40], "counts": [82, *[8, 12] * 11, 8, 490]}},
            CAT,
        ),
        ({"bbox": [20, 10, 23, 11]}, DOG),
    ],
)
def test_a_box_may_be_outlined_turned_or_over_the_edge(entries, box):
    one_photo(**entries)
    assert_allclose(labelled_photos("set").boxes["1.jpg"][0], [0, *box], atol=1e-6)


def test_crowds_are_counted_and_may_be_trained_on(caplog):
    one_photo(iscrowd=1)
    with pytest.raises(UserError, match=r"every object of cat is a crowd.* data\.crowds=train"):
        labelled_photos("set")
    _, boxes, ignored = labelled_photos("set", crowds="train")
    assert_allclose(boxes["1.jpg"], [[0, *CAT], [1, *DOG]])
    assert not ignored
    one_photo(lambda c: c["annotations"].append(c["annotations"][1] | {"iscrowd": 1}))
    assert len(labelled_photos("set").ignored["1.jpg"]) == 1
    assert "1 of 3 objects are crowds" in caplog.text


def test_crowds_and_difficult_objects_are_set_aside():
    one_photo(iscrowd=1)
    save("voc/1.jpg")
    save(
        "voc/1.xml", as_voc(["cat", "dog"]).replace("</name>", "</name><difficult>1</difficult>", 1)
    )
    for path, is_crowd in ("set", 1), ("voc", 0):
        _, boxes, ignored = labelled_photos(path, crowds="ignore")
        assert_allclose(boxes["1.jpg"], [[1, *DOG]])
        assert_allclose(ignored["1.jpg"], [[0, *CAT, is_crowd]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c["images"][0].update(width=10**9), r"1e\+09 x 20 pixels, and .* has 40 x 20"),
        (lambda c: c["images"][0].update(width=20, height=40), "turned after it was labelled"),
        (lambda c: c["images"][0].update(file_name="2.jpg"), "'2.jpg' in .* not among the photos"),
        (lambda c: c["images"].append(c["images"][0]), "two of its images have the same id"),
        (lambda c: c["images"].append(c["images"][0] | {"id": 3}), "1.jpg is labelled twice"),
        (lambda c: c["annotations"][1].update(category_id=8), r"\[1\] names the category 8"),
        (lambda c: c["annotations"][1].update(image_id=8), r"\[1\] names the image 8"),
        (lambda c: c["annotations"][1].update(bbox=[1, 2, 3]), "that is not four numbers"),
        (lambda c: c["annotations"][1].update(bbox=[9, 9, -3, 2]), "reversed or outside"),
        (lambda c: c["annotations"][1].update(bbox=[90, 9, 3, 2]), "reversed or outside"),
        (lambda c: [a.update(bbox=CAT) for a in c["annotations"]], "is in fractions"),
        (lambda c: [a.update(iscrowd=1) for a in c["annotations"]], "is a crowd"),
        (lambda c: c.pop("categories"), "has a list of `categories`"),
    ],
)
def test_a_faulty_coco_file_is_refused_with_the_cause(change, cause):
    one_photo(change)
    with pytest.raises(UserError, match=cause):
        labelled_photos("set")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY b "cat">]><annotation>&b;</annotation>', "defines XML entities"),
        (as_voc(["cat"])[:-3], "1.xml is not valid XML"),
        (as_voc(["cat"]).replace("4.0", "four"), "<bndbox/xmin> must be a number, not 'four'"),
        (as_voc(["cat"], size=(80, 40)), "resized after it was labelled"),
        ("<annotations><image/></annotations>", "export the boxes as YOLO, COCO or PASCAL VOC"),
    ],
)
def test_a_faulty_voc_file_is_refused_with_the_cause(text, cause):
    save("set/1.jpg")
    save("set/1.xml", text)
    with pytest.raises(UserError, match=cause):
        labelled_photos("set")


def test_one_photo_cannot_pad_all_others_past_the_limit():
    with pytest.raises(UserError, match="limit of 100,000,000"):
        padded([np.zeros((20_000, 5)), *[np.zeros((1, 5))] * 5000])


def test_results_take_the_ids_of_the_file_that_lists_the_photos():
    for name, ids in ("train", (7, 90)), ("valid", (3, 2)):
        save(f"set/annotations/instances_{name}.json", as_coco({"1": []}, ids=ids))
        save(f"set/images/{name}/1.jpg")
    photo = Path("set/images/valid/1.jpg")
    ids = coco_ids([photo], ["Cat", "dog"], None)
    assert (ids.images, ids.categories) == ({photo: 41}, {"Cat": 3, "dog": 2})
    with pytest.raises(UserError, match=r"are several, .*name it with --annotations"):
        coco_ids([photo, Path("set/images/train/1.jpg")], ["cat"], None)
    assert coco_ids([photo], ["dog"], "set/annotations/instances_valid.json").images == {photo: 41}


SHAPE = np.zeros((HEIGHT, WIDTH), np.uint8)
SHAPE[2:10, 4:16] = 1
SIZE = {"size": [HEIGHT, WIDTH]}
COMPRESSED = coco.encode(np.asfortranarray(SHAPE))["counts"].decode()
ALL = [[0, 0, 40, 0, 40, 20, 0, 20]]


def outlined(outline, **entries):
    one_photo(
        lambda c: c["annotations"][1].update(segmentation=ALL), segmentation=outline, **entries
    )


@pytest.mark.parametrize(
    "outline",
    [
        [[4, 2, 16, 2, 16, 10, 4, 10]],
        [[4, 2, 9, 2, 9, 10, 4, 10], [9, 2, 16, 2, 16, 10, 9, 10], [1, 1, 5, 5]],
        SIZE | {"counts": [82, *[8, 12] * 11, 8, 490]},
        SIZE | {"counts": COMPRESSED},
    ],
    ids=["polygon", "polygons", "run lengths", "compressed"],
)
def test_outlines_become_masks_with_the_small_object_on_top(outline):
    outlined(outline, iscrowd=isinstance(outline, dict))
    for place in ("set",), ("set/_annotations.coco.json",), ("set", "set/_annotations.coco.json"):
        source, masks, values = masked_photos(*place)
        assert source.classes == ("background", "cat", "dog")
        assert values == {"background": [0], "cat": [1], "dog": [2]}
        assert_array_equal(masks["1.jpg"].unpacked(), 2 - SHAPE)


def test_a_box_without_an_outline_is_unlabelled_and_classes_go_by_name():
    one_photo(segmentation=SIZE | {"counts": COMPRESSED})
    wanted = 2 * SHAPE.astype(int)
    wanted[10:, 20:] = -1
    found = masked_photos("set", classes={"rest": [0], "dog": [128], "cat": [255]})
    assert_array_equal(found.masks["1.jpg"].unpacked(), wanted)
    with pytest.raises(UserError, match="the COCO file also has dog"):
        masked_photos("set", classes=["rest", "cat"])


def test_a_coco_file_may_outline_only_a_few_of_the_photos():
    outlined(ALL)
    for n in "234":
        save(f"set/{n}.jpg")
    assert masked_photos("set").source.names == ("1.jpg",)


def test_pictures_of_masks_come_before_a_coco_file():
    one_photo()
    with pytest.raises(UserError, match="has no polygons or run lengths"):
        masked_photos("set")
    Image.fromarray(255 * SHAPE).save("set/1_mask.png")
    assert masked_photos("set").source.classes == ("0", "255")


@pytest.mark.parametrize(
    ("outline", "cause"),
    [
        ({"size": [10**6, 10**6], "counts": [10**12]}, r"have the size \(1000000, 1000000\)"),
        (SIZE | {"counts": [10, 10**12]}, "do not add up"),
        (SIZE | {"counts": [900, -100]}, "do not add up"),
        (SIZE | {"counts": COMPRESSED[:8]}, "do not add up"),
        (SIZE | {"counts": COMPRESSED + "oo1"}, "do not add up"),
        (SIZE | {"counts": "o"}, "do not add up"),
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
        ([[0, 0, 5, 0, 5, 5, 1]], "not pairs"),
        ([[0, 0, 40, 20] * 20_000], "limit of 1,000,000 pixels"),
    ],
)
def test_a_faulty_outline_is_refused_with_the_cause(outline, cause):
    outlined(outline)
    with pytest.raises(UserError, match=cause):
        masked_photos("set")
