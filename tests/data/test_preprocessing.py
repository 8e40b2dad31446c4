import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from holdover.data import Preprocessing, convert_arrays, folder
from holdover.errors import UserError


def test_json_round_trip():
    original = Preprocessing(4, 6, 1, 4095)
    assert Preprocessing.from_json(json.loads(json.dumps(original.to_json()))) == original


@pytest.mark.parametrize("seed", range(8))
def test_prediction_sees_what_training_saw(tmp_path, save, noise, unsplit, seed):
    rng = np.random.default_rng(seed)
    kinds = [((), 256), ((3,), 256), ((4,), 256), ((), 4096)][: 3 + seed % 2]
    pictures = [noise((*rng.integers(5, 20, 2), *tail), top) for tail, top in kinds * 2]
    paths = [save(f"{i}.png", picture) for i, picture in enumerate(pictures)]
    size, channels = [None, 7, (6, 12)][seed % 3], [None, 1, 3][seed // 3]
    data = unsplit(folder(tmp_path, labelled=False), size=size, channels=channels)
    seen = data.train.take(range(len(paths)))
    assert_array_equal(convert_arrays(paths, data.preprocessing), seen, strict=True)
    assert_array_equal(convert_arrays(pictures, data.preprocessing), seen, strict=True)
    assert_array_equal(convert_arrays(map(Image.open, paths), data.preprocessing), seen)


def test_12_bit_data_keeps_its_contrast_and_relative_brightness(tmp_path, save, noise, unsplit):
    bright, dim = noise((8, 8), top=4000), noise((8, 8), top=300)
    for name, picture in enumerate([bright, dim, np.full((8, 8), 51, np.uint8)]):
        save(f"{name}.tif", picture)
    data = unsplit(folder(tmp_path, labelled=False))
    assert data.preprocessing == Preprocessing(8, 8, 1, peak=4095)
    assert_array_equal(data.train.take([0, 1, 2])[..., 0], [bright, dim, np.full((8, 8), 819)])


def test_every_spelling_of_a_picture_converts_alike(noise):
    picture, to = noise((8, 10)), Preprocessing(5, 5, 1)
    expected = np.asarray(Image.fromarray(picture).resize((5, 5), Image.Resampling.BILINEAR))
    spellings = [
        picture,
        picture[None],
        picture[..., None],
        picture / 255,
        picture.astype(int),
        picture.astype(np.uint16) * 257,
        np.stack([picture] * 3, -1),
        [picture.tolist()],
        Image.fromarray(picture),
    ]
    for spelling in spellings:
        assert_array_equal(convert_arrays(spelling, to), expected[None, ..., None], strict=True)


def test_colour_becomes_grey_by_bt_601():
    primaries = 255 * np.eye(3, dtype=np.uint8)[None]
    assert convert_arrays(primaries, Preprocessing(1, 3, 1)).ravel().tolist() == [76, 150, 29]


def test_a_hot_pixel_is_clipped_and_a_picture_on_another_scale_refused(caplog):
    picture, to = np.array([[7] * 199 + [5000]], np.uint16), Preprocessing(1, 200, 1, 4095)
    assert convert_arrays(picture, to).ravel().tolist() == [7] * 199 + [4095]
    assert "past 4095" in caplog.text
    with pytest.raises(UserError, match=r"100% of .* scale the images to the range 0 to 4095"):
        convert_arrays(picture + 5000, to)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (np.zeros((1, 3, 8, 8)), r"shape \(3, 8, 8\)"),
        (np.zeros((1, 8, 0, 1)), "shape"),
        (np.full((1, 8, 8), 16.0), "span 16 to 16"),
        (np.full((1, 8, 8), np.nan), "span nan"),
        (np.full((1, 8, 8), -1), "span -1"),
    ],
)
def test_an_array_that_is_no_picture_is_refused(batch, message):
    with pytest.raises(UserError, match=f"image 0: .*{message}"):
        convert_arrays(batch, Preprocessing(8, 8, 1))


def test_reading_images_imports_nothing_heavy():
    heavy = "{'jax', 'sklearn', 'scipy', 'pandas', 'pooch'}"
    code = f"import sys, holdover.data; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
