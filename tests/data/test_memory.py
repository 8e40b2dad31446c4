import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from holdover.data import arrays, npz
from holdover.errors import UserError

IMAGES = np.zeros((2, 4, 4), np.uint8)


def test_arrays_pil_images_and_paths_give_the_same_pixels(noise, save, unsplit):
    images = noise((3, 8, 10, 3))
    mixed = [images[0], Image.fromarray(images[1]), save("a.png", images[2])]
    data = unsplit(arrays({"test": (mixed, [10, 2, 2]), "train": (~images, [2, 2, 10])}, "mine"))
    assert (data.classes, data.test.labels.tolist()) == (("2", "10"), [1, 0, 0])
    assert_array_equal(data.train.take(range(3)), ~images)
    assert_array_equal(data.test.take(range(3)), images)


def test_other_images_under_one_origin_are_decoded_anew(noise, unsplit):
    for images in noise((2, 3, 4, 4, 1)):
        data = unsplit(arrays(images, "mine", labelled=False))
        assert_array_equal(data.train.take(range(3)), images)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (IMAGES, r"expected a tuple \(images, labels\)"),
        (None, "not NoneType"),
        ((IMAGES, None), "train labels"),
        ({"train": (IMAGES, [0, 1]), "vall": ()}, "did you mean val"),
        ({"test": (IMAGES, [0, 1])}, "no train split"),
        ((IMAGES, [0, 1, 2]), "one label for each of 2"),
        ((IMAGES, [0.5, 1]), "whole numbers"),
        ((IMAGES, ["a", None]), "missing"),
        ((IMAGES, [0, 0]), "only the class"),
        ((IMAGES - 1.0, [0, 1]), "rescale"),
        (([], []), "one or more images"),
    ],
)
def test_a_mistake_gets_one_line(given, message):
    with pytest.raises(UserError, match=f"^data: .*{message}"):
        arrays(given, "mine")


@pytest.mark.parametrize("channels", [2, 4])
def test_a_further_channel_is_refused_unless_it_is_opaque(noise, unsplit, tmp_path, channels):
    images = noise((3, 8, 8, channels))
    np.savez(tmp_path / "a.npz", train_images=images, train_labels=[0, 1, 0])
    for source in npz(tmp_path / "a.npz"), arrays((list(images), [0, 1, 0]), "mine"):
        with pytest.raises(UserError, match="2 or 4 channels"):
            unsplit(source)
        assert len(unsplit(source, split_version=1).train) == 3
    images[..., -1] = 255
    data = unsplit(arrays((images, [0, 1, 0]), "mine"))
    assert_array_equal(data.train.take(range(3)), images[..., :-1])
