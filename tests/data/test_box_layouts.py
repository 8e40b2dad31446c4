"""Data sets as Ultralytics and Roboflow lay them out."""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from PIL import Image

from holdover.data.boxes import labelled_photos
from holdover.data.source import SPLITS
from holdover.errors import UserError

ROBOFLOW, ULTRALYTICS = "{split}/{kind}", "{kind}/{split}"
NAMES = "names: [cat, dog]\n"
WANTED = {"a": ("train", 0), "b": ("train", 1), "c": ("val", 1), "d": ("test", 0)}
ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))


def lay_out(pattern=ROBOFLOW, yaml=None):
    for stem, (split, label) in WANTED.items():
        split = "valid" if (split, pattern) == ("val", ROBOFLOW) else split
        images, labels = (
            Path("set", pattern.format(split=split, kind=k)) for k in ("images", "labels")
        )
        for folder in images, labels:
            folder.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), ord(stem)).save(images / f"{stem}.jpg")
        (labels / f"{stem}.txt").write_text(f"{label} 0.5 0.5 0.2 0.4\n")
    Path("set/data.yaml").write_text(NAMES if yaml is None else yaml)


def read(path="set", **options):
    source, boxes, _ = labelled_photos(path, **options)
    assert source.classes == ("cat", "dog")
    pairs = zip(source.names, source.splits, strict=True)
    return {Path(name).stem: (SPLITS[split], *boxes[name][:, 0]) for name, split in pairs}


def three(prefix, pattern=ROBOFLOW):
    folders = {"train": "train", "val": "valid" if pattern == ROBOFLOW else "val", "test": "test"}
    places = {key: pattern.format(split=name, kind="images") for key, name in folders.items()}
    return "".join(f"{key}: {prefix}{place}\n" for key, place in places.items()) + NAMES


@pytest.mark.parametrize("pattern", [ROBOFLOW, ULTRALYTICS])
@pytest.mark.parametrize(
    ("top", "prefix"),
    [
        ("", ""),
        ("", "../"),
        ("path: .\n", "./"),
        ("path: null\n", "set/"),
        ("path: ~\n", "/content/set/"),
        ("path: set\n", ""),
        ("path: ../datasets/set\n", ""),
        ("\ufeffpath: ../set  # the root\r\n", ".\\"),
    ],
)
def test_paths_read_as_they_are_usually_spelt(pattern, top, prefix, caplog):
    lay_out(pattern, top + three(prefix, pattern))
    assert read() == read("set/data.yaml") == WANTED
    assert not caplog.text


@pytest.mark.parametrize("pattern", [ROBOFLOW, ULTRALYTICS])
@pytest.mark.parametrize(
    ("top", "prefix", "cause"),
    [
        ("path: ../datasets/pets\n", "", "`path` is ../datasets/pets, which is no folder"),
        ("path: /home/someone/pets\n", "", "`path` is /home/someone/pets, which is no folder"),
        ("", "/content/pets-3/", "`train` is /content/pets-3/.*, which is missing"),
        ("", "C:\\Users\\me\\pets\\", "`train` is C:.*, which is missing"),
    ],
)
def test_other_data_stands_in_for_a_missing_path_only_in_a_stored_run(pattern, top, prefix, cause):
    lay_out(pattern, top + three(prefix, pattern))
    with pytest.raises(UserError, match=cause):
        read()
    assert read(split_version=1) == WANTED


@pytest.mark.parametrize("pattern", [ROBOFLOW, ULTRALYTICS])
def test_the_folders_give_the_split_where_no_file_does(pattern):
    lay_out(pattern)
    assert read() == WANTED
    for one_set in {pattern.format(split="test", kind="images"), "test" * (pattern == ROBOFLOW)} - {
        ""
    }:
        assert read(f"set/{one_set}") == {"d": ("train", 0)}


def test_sets_may_be_lists_and_files_of_paths_from_elsewhere():
    lay_out(yaml="train: [train.txt, test]\nvalid: valid\ntest:\nnames: {0: cat, 1: dog}")
    Path("set/train.txt").write_text("./train/images/b.jpg\n\n/gone/train/images/a.jpg\n")
    assert read() == WANTED | {"d": ("train", 0)}
    Path("pets.yml").write_text("path: set\n" + three(""))
    assert read("pets.yml") == WANTED


def test_sets_that_are_absent_repeated_or_unlabelled_are_passed_over_with_a_warning(caplog):
    lay_out(yaml="train: train/images\nval: [train/images, ../gone/images]\ntest: test\n" + NAMES)
    for name in "set/test/labels/d.txt", "set/train/labels/b.txt":
        Path(name).unlink()
    assert read() == {"a": ("train", 0), "b": ("train",)}
    causes = ("gone/images", "2 photos of `val`", "no test photo has", "no object: train/images/b")
    assert [cause for cause in causes if cause not in caplog.text] == []


def test_outlines_become_boxes_and_boxes_without_area_are_passed_over(caplog):
    lay_out()
    Path("set/train/labels/a.txt").write_text("0 .5 .5 0 .1\n1 .1 .2 .5 .2 .3 .8\n")
    boxes = labelled_photos("set")[1]
    assert_allclose(boxes["train/images/a.jpg"], [[1, 0.3, 0.5, 0.4, 0.6]])
    assert "1 box without area, in train/images/a.jpg" in caplog.text


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        ("train: nowhere/images\n" + NAMES, "`train` is nowhere/images, which is missing"),
        ("train: data.yaml\n" + NAMES, "lists photos that do not exist"),
        ("train: train\nval: vaild\n" + NAMES, "`val` is vaild, which is missing"),
        (ALIASES + "train: *a9\n" + NAMES, "no lists inside it, up to the limit of 1,000"),
        (ALIASES + "train: train\npath: *a9\n" + NAMES, "`path` is not one folder"),
        (ALIASES + "train: train\nnames: *a9\n", "needs `names`"),
        ("train: [a", "not valid YAML"),
        ("train: train\nnames: [cat]", "from 0 to 0"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(yaml, cause):
    lay_out(yaml=yaml)
    with pytest.raises(UserError, match=cause):
        read()


def test_bccd_reads_with_its_own_split(real_data, caplog):
    source, *_ = labelled_photos(real_data("bccd"))
    assert [list(source.splits).count(split) for split in range(3)] == [205, 87, 72]
    assert source.classes == ("RBC", "WBC", "Platelets")
    assert "2 boxes without area" in caplog.text


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4)).save(name) if text is None else Path(name).write_text(text)


def labelled(folder, stems, label=0):
    """In Darknet's layout, or in the other one if the folder is called images."""
    labels = folder.replace("images", "labels")
    photos = {f"{folder}/{stem}.png": None for stem in stems}
    return photos | {f"{labels}/{stem}.txt": f"{label} .5 .5 .2 .4" for stem in stems}


def sets(path="set", **options):
    source = labelled_photos(path, **options).source
    pairs = list(zip(source.names, source.splits, strict=True))
    return ["".join(Path(name).stem for name, own in pairs if own == split) for split in range(3)]


def test_darknets_and_cvats_lists_give_the_split():
    write(labelled("set/obj", "abcde"))
    write({"set/train.txt": "data/obj/a.png\ndata/obj/c.png", "set/valid.txt": "data/obj/b.png"})
    assert sets() == sets("set/obj") == ["ac", "b", ""]
    assert sets(split_version=1) == ["abcde", "", ""]
    write({"set/obj.data": "train = data/train.txt\rvalid = data/mine.txt", "set/mine.txt": "e"})
    assert sets() == ["ac", "e", ""]
    write(labelled("cvat/obj_Train_data", "ab") | labelled("cvat/obj_Validation_data", "a"))
    write({"cvat/Train.txt": "data/obj_Train_data/a.png\ndata/obj_Train_data/b.png"})
    write({"cvat/Validation.txt": "data/obj_Validation_data/a.png"})
    assert sets("cvat") == ["ab", "a", ""]


def test_cvats_default_subset_is_for_training_and_another_is_asked_about():
    for key, stem in ("Train", "a"), ("default", "b"), ("Test", "c"):
        write(labelled(f"set/images/{key}", stem) | {f"set/{key}.txt": f"images/{key}/{stem}.png"})
    yaml = NAMES + "Train: Train.txt\ndefault: default.txt\nTest: Test.txt\n"
    write({"set/data.yaml": yaml})
    assert list(map(set, sets())) == [{"a", "b"}, set(), {"c"}]
    write({"set/data.yaml": yaml + "night: night.txt"})
    with pytest.raises(UserError, match="`night` is not train, val or test"):
        sets()


def test_a_set_inside_another_is_held_out_and_a_copy_of_one_is_none():
    write(labelled("set/images", "ab") | labelled("set/images/val", "c"))
    write({"set/data.yaml": "train: images\nval: images/val\n" + NAMES})
    assert sets() == ["ab", "c", ""]
    write({"set/data.yaml": "train: images\nval: images\n" + NAMES})
    assert sets() == ["abc", "", ""]
    write(
        labelled("darknet", "ab") | dict.fromkeys(("darknet/train.txt", "darknet/val.txt"), "a\nb")
    )
    assert sets("darknet") == ["ab", "", ""]


@pytest.mark.parametrize("inner", ["", "/images", "/train/images"])
@pytest.mark.parametrize("file", ["classes.txt", "data.yaml", "labels.txt", "pets.names"])
def test_sets_with_different_class_lists_are_matched_by_name(inner, file):
    for name, classes in ("a", ["cat", "dog"]), ("b", ["dog", "emu", "cat"]):
        text = "\n".join(classes) if file != "data.yaml" else f"names: {classes}"
        write(labelled(f"set/{name}{inner}", name) | {f"set/{name}/{file}": text})
    source, boxes, _ = labelled_photos("set")
    assert source.classes == ("cat", "dog", "emu")
    assert [rows[0, 0] for rows in boxes.values()] == [0, 1]
    write(labelled(f"set/c{inner}", "c"))
    with pytest.raises(UserError, match="name different classes, and no such file goes with c/"):
        labelled_photos("set")


def test_several_sets_in_one_folder_keep_their_splits():
    write(labelled("set/x/train/images", "a") | labelled("set/x/valid/images", "b"))
    write(labelled("set/y/images/train2017", "c") | labelled("set/y/images/test", "d"))
    assert list(map(set, sets())) == [{"a", "c"}, {"b"}, {"d"}]


def boxes_of(text, **options):
    write({"set/images/a.png": None, "set/labels/a.txt": text})
    return labelled_photos("set", **options).boxes["images/a.png"]


def test_a_repeated_box_counts_once_except_in_a_stored_run():
    text = "1 .5 .5 .2 .4\n0 .5 .5 .2 .4\n1 0.50 0.5 0.2 0.4"
    assert boxes_of(text)[:, 0].tolist() == [1, 0]
    assert len(boxes_of(text, split_version=1)) == 3


@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("0 .7 .3 .3 .2 .68 .28 .72 .33", [0.7, 0.3, 0.3, 0.2]),
        ("0 .7 .3 .3 .2 0 0 .72 .33 .6 .3", [0.7, 0.3, 0.3, 0.2]),
        ("0 .5 .5 .6 .6 .4 .4 2 .6 .6 1", [0.5, 0.5, 0.6, 0.6]),
        ("0 .5 .5 .6 .6 .4 .4 2", [0.5, 0.5, 0.6, 0.6]),
        ("0 .7 .3 .3 .2 .68 .28 .91 .72 .33 .87", [0.7, 0.3, 0.3, 0.2]),
        ("0 .7 .3 .3 .2 .68 .28 .91", [0.7, 0.3, 0.3, 0.2]),
        ("0 .4 .4 .6 .4 .7 .5 .6 .6 .4 .6", [0.55, 0.5, 0.3, 0.2]),
        ("0 .4 .4 .6 .4 .6 .6 .4 .6", [0.5, 0.5, 0.2, 0.2]),
        ("0 .8 .7 .9 .8 .8 .9 .7 .8", [0.8, 0.8, 0.2, 0.2]),
        ("0 .1 .1 .9 .1 .5 .9", [0.5, 0.5, 0.8, 0.8]),
    ],
)
def test_keypoints_are_told_from_outlines(text, box):
    assert_allclose(boxes_of(text), [[0, *box]], atol=1e-6)


def test_points_that_may_be_either_are_asked_about():
    text = "0 .5 .5 .6 .6 .4 .4 .7 .7"
    with pytest.raises(UserError, match=r"data\.points=keypoints or data\.points=outline"):
        boxes_of(text)
    assert_allclose(boxes_of(text, points="outline"), [[0, 0.55, 0.55, 0.3, 0.3]], atol=1e-6)
    write({"pose.yaml": "kpt_shape: [2, 2]\n" + NAMES})
    for options in {"points": "keypoints"}, {"names": "pose.yaml"}:
        assert_allclose(boxes_of(text, **options), [[0, 0.5, 0.5, 0.6, 0.6]])
