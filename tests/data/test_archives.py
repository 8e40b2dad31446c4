import numpy as np
import pytest
from numpy.testing import assert_array_equal

from holdover.data import npz, prepare
from holdover.errors import UserError


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    ("tail", "top", "order"), [((), 256, "C"), ((3,), 256, "F"), ((), 4096, "C")]
)
def test_medmnist_layout(tmp_path, noise, write, tail, top, order):
    arrays = {}
    for side, count in (("train", 300), ("val", 4), ("test", 6)):
        arrays[f"{side}_images"] = np.asarray(noise((count, 60, 64, *tail), top), order=order)
        arrays[f"{side}_labels"] = np.resize([10, 2], (count, 1))
    write(tmp_path / "a.npz", **arrays)
    data = prepare(npz(tmp_path / "a.npz"))
    assert (data.classes, data.preprocessing.peak) == (("2", "10"), top - 1)
    for side in ("train", "val", "test"):
        split, images = getattr(data, side), arrays[f"{side}_images"]
        assert_array_equal(split.take(range(len(split))).reshape(images.shape), images)
        assert split.labels.tolist() == [1, 0] * (len(images) // 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"val_images": np.zeros((4, 8, 8))}, "lacks val_labels"),
        ({"train_labels": np.array([{}] * 4)}, "train_labels: holds pickled objects"),
        ({"train_labels": np.full((4, 14), 2)}, "multi-label"),
        ({"train_labels": np.zeros(3)}, "each of 4 images"),
        ({"train_labels": np.full(4, 0.5)}, "whole numbers"),
        ({"train_images": np.zeros((4, 8, 8, 8))}, "volumes"),
        ({"train_images": np.full((4, 8, 8), -1.0)}, "train_images: float64 pixels span -1"),
    ],
)
def test_other_layouts_are_explained(tmp_path, noise, change, message):
    arrays = {"train_images": noise((4, 8, 8)), "train_labels": np.arange(4) % 2}
    np.savez(tmp_path / "a.npz", **arrays | change)
    with pytest.raises(UserError, match=message):
        prepare(npz(tmp_path / "a.npz"))


@pytest.mark.parametrize("damage", [lambda b: b[:-30], lambda b: b[:9000] + b"??" + b[9002:]])
def test_a_damaged_file_is_named(tmp_path, noise, damage):
    path = tmp_path / "a.npz"
    np.savez(path, train_images=noise((200, 8, 8)), train_labels=np.arange(200) % 2)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"a\.npz is not a whole"):
        prepare(npz(path))
