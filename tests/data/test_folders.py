import shutil

import numpy as np
import pytest

from holdover.data import Preprocessing, folder, prepare
from holdover.data.source import TEST, TRAIN, VAL
from holdover.errors import UserError


@pytest.fixture
def lay_out(tmp_path, save):
    def lay_out(folders, count=1):
        for name in folders.split():
            for i in range(count):
                save(f"set/{name}/{i}.png")
        return tmp_path / "set"

    return lay_out


def test_classes_come_in_natural_order(lay_out):
    source = folder(lay_out("grade10 grade2/deep Zebra e\u0301cho"))
    assert source.classes == ("grade2", "grade10", "Zebra", "écho")
    assert source.names == ("grade2/deep/0.png", "grade10/0.png", "Zebra/0.png", "écho/0.png")
    assert source.labels.tolist() == [0, 1, 2, 3]


def test_own_splits_are_kept(lay_out):
    data = prepare(folder(lay_out("Train/a Train/b valid/a valid/b test/b")))
    assert data.train.names == ("Train/a/0.png", "Train/b/0.png")
    assert data.val.names == ("valid/a/0.png", "valid/b/0.png")
    assert data.test.labels.tolist() == [1]


def test_val_is_cut_from_train_where_there_is_none(lay_out):
    data = prepare(folder(lay_out("train/a train/b test/a test/b", 5)), val_fraction=0.2)
    assert (len(data.train), len(data.val), len(data.test)) == (8, 2, 10)
    assert all(name.startswith("train/") for name in data.val.names)


def test_train_can_be_a_class(lay_out):
    assert folder(lay_out("bus train")).classes == ("bus", "train")


def test_images_need_no_labels_where_the_caller_says_so(lay_out, unsplit):
    data = unsplit(folder(lay_out(".", 3), labelled=False))
    assert (data.classes, len(data.train), data.val, data.test) == ((), 3, None, None)


@pytest.mark.parametrize(
    ("folders", "group", "message"),
    [
        (".", None, "outside any class folder: 0.png"),
        ("a b .", None, "outside any class folder: 0.png"),
        ("all/a all/b", None, "only the class 'all'"),
        ("train/a train/b extra/a", None, "outside train, val and test: extra/a"),
        ("train_set/a test_set/a pred/a", None, "outside train, val and test: pred/a"),
        ("train_set test_set", None, "outside any class folder"),
        ("train/cat train/dog test/Cat", None, "no images of Cat"),
        ("test/a test/b", None, "no train folder"),
        ("a b", "(", "not a regular expression"),
        ("a b", "a", "needs brackets"),
        ("a/p1 b", r"(p\d)", "no group in b/0.png"),
    ],
)
def test_a_bad_layout_is_explained(lay_out, folders, group, message):
    with pytest.raises(UserError, match=message):
        folder(lay_out(folders), group)


def test_what_goes_unused_gets_a_warning(lay_out, caplog):
    root = lay_out("train/a train/b test")
    (root / "train/empty").mkdir()
    assert len(folder(root)) == 2
    for words in ("1 images go unused", "not classes: empty"):
        assert words in caplog.text


@pytest.mark.parametrize("mask", ["0.bmp", "0_mask.png", "0_mask_1.png"])
def test_masks_beside_photos_are_no_samples(lay_out, save, noise, caplog, mask):
    root = lay_out("a b")
    save(f"set/a/{mask}", noise((8, 10), top=3))
    save("set/b/0.jpg")
    assert folder(root).names == ("a/0.png", "b/0.jpg", "b/0.png")
    assert f"not used as photos: a/{mask}" in caplog.text
    assert len(folder(root, split_version=1)) == 4


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("training_set", "test_set", TEST),
        ("train_images", "val_images", VAL),
        ("seg_train/seg_train", "seg_test/seg_test", TEST),
        ("train", "dev", VAL),
    ],
)
def test_sets_above_the_classes_may_have_longer_names(lay_out, train, other, split):
    root = lay_out(f"{train}/cats {train}/dogs {other}/cats")
    source = folder(root)
    assert source.classes == ("cats", "dogs")
    assert dict(zip(source.names, source.splits, strict=True))[f"{other}/cats/0.png"] == split
    assert sorted(source.splits) == [TRAIN, TRAIN, split]


@pytest.mark.parametrize(
    "classes", ["blood_test train", "blood_test bus car train", "control test"]
)
def test_classes_that_sound_like_sets_stay_classes(lay_out, classes):
    source = folder(lay_out(classes))
    assert (source.classes, source.splits.any()) == (tuple(classes.split()), False)


def test_a_patient_stays_on_one_side(lay_out):
    root = lay_out(" ".join(f"{label}/p{i}" for label in "ab" for i in range(5)), 2)
    data = prepare(folder(root, group=r"/(p\d)/"), val_fraction=0.2, test_fraction=0.2)
    patients = [{n.split("/")[1] for n in s.names} for s in (data.train, data.val, data.test)]
    assert list(map(len, patients)) == [3, 1, 1]


def test_leaks_between_own_splits_are_reported(lay_out, unsplit, caplog):
    root = lay_out("train/a/p1 train/b/p2 test/a/p1")
    shutil.copy(root / "train/a/p1/0.png", root / "test/a/p1/0.png")
    unsplit(folder(root))
    assert "as copies of test images: train/a/p1/0.png = test/a/p1/0.png" in caplog.text
    with pytest.raises(UserError, match="share the groups p1"):
        unsplit(folder(root, group=r"(p\d)"))


@pytest.mark.parametrize("headers_too", [False, True])
def test_broken_images_are_listed_at_once(lay_out, headers_too):
    root = lay_out("a b", 3)
    for name in ("a/0.png", "b/2.png"):
        (root / name).write_bytes((root / name).read_bytes()[:100])
    if headers_too:
        (root / "a/1.png").write_text("<html>")
        (root / "b/0.png").write_bytes(b"")
        (root / "b/gone.png").symlink_to("nowhere")
    with pytest.raises(UserError, match=r"a/0.png: .*truncated.*b/2.png: .*truncated") as caught:
        prepare(folder(root))
    assert str(caught.value).count(".png: ") == (5 if headers_too else 2)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(9, 7)] * 2, (9, 7, 1)),
        ([(8, 8), (10, 20, 3), (90, 30)], (10, 20, 3)),
        ([(300, 600)] * 2, (112, 224, 1)),
    ],
)
def test_size_and_channels_come_from_the_data(tmp_path, save, noise, unsplit, shapes, expected):
    for i, shape in enumerate(shapes):
        save(f"{i}.bmp", noise(shape))
    data = unsplit(folder(tmp_path, labelled=False))
    assert data.preprocessing == Preprocessing(*expected)
    assert data.train.take([1, 0, 1]).shape == (3, *expected)
    assert data.train.nbytes == len(shapes) * np.prod(expected)


def test_a_saved_preprocessing_wins(lay_out, unsplit):
    saved = Preprocessing(3, 4, 1, 1023)
    taken = unsplit(folder(lay_out("a b")), size=9, preprocessing=saved).train.take([0])
    assert (taken.shape, taken.dtype) == ((1, 3, 4, 1), np.uint16)


def test_the_fingerprint_follows_content_labels_and_split_only(tmp_path, lay_out, save):
    def fingerprint(root, **options):
        return prepare(folder(root), **options).fingerprint

    root = lay_out("a b", 6)
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    seen = [fingerprint(root)]
    assert fingerprint(copy, size=4) == seen[0]
    seen.append(fingerprint(root, split_seed=1))
    save("set/a/0.png")
    seen.append(fingerprint(root))
    (copy / "a/5.png").rename(copy / "b/!.png")
    seen.append(fingerprint(copy))
    assert len(set(seen)) == 4
