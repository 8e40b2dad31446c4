"""Copies of a picture are found in any format and size, and look-alikes are left apart."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from holdover.data import arrays, digits, folder, prepare
from holdover.data.copies import copies, identities_of
from holdover.data.source import UNUSED
from holdover.errors import UserError


def encoded(picture, kind="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, kind, **options)
    return np.asarray(Image.open(file))


def resized(picture, side):
    return np.asarray(Image.fromarray(picture).resize((side, side), Image.Resampling.BILINEAR))


def numbers(pictures):
    blocks = (np.atleast_3d(picture)[None] for picture in pictures)
    return copies(np.concatenate([identities_of(block, 255) for block in blocks]))


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize(
    "copy",
    [
        encoded,
        lambda picture: encoded(picture, quality=50),
        lambda picture: encoded(picture, "WEBP"),
        lambda picture: encoded(resized(picture, 32)),
        lambda picture: resized(picture, 101),
        lambda picture: np.asarray(Image.fromarray(picture).convert("L")),
        lambda picture: picture.astype(np.uint16) * 257,
    ],
)
def test_each_copy_is_found_and_nothing_else(noise, copy, count):
    pictures = [resized(noise((16, 16, 3)), 64) for _ in range(count)]
    originals, found = numbers([*pictures, *map(copy, pictures)]).reshape(2, -1)
    assert len(set(originals)) == count
    assert found.tolist() == originals.tolist()


def test_digits_are_no_copies_of_each_other_but_their_jpegs_are():
    pictures = np.concatenate(list(digits().pictures()))[..., 0]
    found = numbers([*pictures, *(encoded(picture, quality=90) for picture in pictures[:200])])
    assert len(set(found)) == len(pictures)
    assert found[-200:].tolist() == found[:200].tolist()


def test_pictures_that_are_alike_by_nature_stay_apart(noise):
    scene = resized(noise((8, 8), top=150), 64)
    noisy = [scene + noise((64, 64), top=8) for _ in range(30)]
    brightening = [scene + np.uint8(step) for step in range(30)]
    flat = [np.full((64, 64), level, np.uint8) for level in range(4)]
    for pictures in noisy, brightening, flat:
        assert len(set(numbers(pictures))) == len(pictures)


def test_copies_stay_in_one_set_unless_the_run_is_of_version_1(save, noise):
    for number in range(40):
        picture = noise((24, 24, 3))
        root = save(f"photos/{number % 2}/{number}.png", picture).parents[1]
        save(f"photos/{number % 2}/{number}.copy.jpg", picture)

    def pictures_in_each_set(**options):
        sets = prepare(folder(root), **options).splits.values()
        return sum(len({name.split(".")[0] for name in split.names}) for split in sets)

    assert pictures_in_each_set() == pictures_in_each_set(fold=1) == 40
    assert pictures_in_each_set(split_version=1) > 40


def test_copies_of_held_out_pictures_leave_training(noise, caplog):
    pictures = list(noise((10, 24, 24, 3)))
    sets = {"train": pictures[:8], "val": [pictures[0], pictures[8], pictures[9]]}
    sets["test"] = [encoded(pictures[1]), encoded(pictures[2]), pictures[9]]
    data = prepare(arrays(sets, "mine", labelled=False))
    assert data.train.names == tuple(f"train/{row}" for row in range(3, 8))
    assert (data.val.names, len(data.test)) == (("val/0", "val/1"), 3)
    assert "left 2 of the train set's images out, as copies of test images" in caplog.text
    with pytest.raises(UserError, match="none is left to train on"):
        prepare(arrays({"train": pictures, "test": pictures}, "mine", labelled=False))


def test_a_published_set_stays_as_published(noise):
    pictures = noise((10, 8, 8))
    source = arrays({"train": pictures, "test": pictures[:2]}, "mine", labelled=False)
    assert UNUSED in prepare(source).samples.splits
    assert UNUSED not in prepare(replace(source, published=True)).samples.splits
    assert digits().published


@pytest.mark.parametrize("count", [8, 9, 40])
@pytest.mark.parametrize("sides", [(64,), (48, 64, 96)])
def test_any_number_of_versions_is_one_picture(noise, count, sides):
    pictures = [resized(noise((8, 8, 3)), 64) for _ in range(20)]
    versions = [
        encoded(resized(picture, side), quality=95 - step)
        for picture in pictures
        for side in sides
        for step in range(count)
    ]
    found = numbers(versions).reshape(len(pictures), -1)
    assert (found == found[:, :1]).all()
    assert len(set(found[:, 0])) == len(pictures)


def test_a_picture_with_two_labels_is_neither_learnt_nor_scored(noise):
    pictures = noise((40, 8, 8))
    pictures[1] = pictures[2] = pictures[0]
    data = prepare(arrays((pictures, np.arange(40) % 2), "mine"))
    assert np.flatnonzero(data.samples.splits == UNUSED).tolist() == [0, 1, 2]
