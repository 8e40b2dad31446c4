"""One-hot and multi-label data, numbers to predict, and names for numbered classes."""

import numpy as np
import pandas as pd
import pytest

from holdover.data import arrays, npz, prepare, table
from holdover.data.labels import with_names
from holdover.errors import UserError

SEVERAL = [[1, 1], [1, 0], [0, 0]]


@pytest.fixture
def read(tmp_path, save):
    for name in "pqr":
        save(f"images/{name}.png")

    def read(text, **options):
        (tmp_path / "labels.csv").write_text(text.replace(" / ", "\n"))
        source = table(tmp_path / "images", tmp_path / "labels.csv", **options)
        return source.classes, source.labels.tolist()

    return read


@pytest.mark.parametrize(
    ("text", "options", "labels"),
    [
        ("image,big,lobed / q,1.0,0.0 / p,0.0,1.0 / r,1.0,0.0", {}, [1, 0, 0]),
        ("image,big,lobed / p,-1,1 / q,+1,-1 / r,1.0,-1.0", {}, [1, 0, 0]),
        ("image,big,lobed / p,1,1 / q,1,-1 / r,-1,-1", {"multilabel": True}, SEVERAL),
        ("image;big;lobed / p;;x / q;X; / r;x;", {}, [1, 0, 0]),
        ("image,big,lobed / p,0,1 / q,1,0 / r,1,0", {"multilabel": True}, [[0, 1], [1, 0], [1, 0]]),
        ("image,big,lobed / p,TRUE,yes / q,1,no / r,0,False", {"multilabel": True}, SEVERAL),
        (
            "image,Lobed,big,n / p,1,1,7 / q,0,1,8 / r,0,0,9",
            {"label_column": ["BIG", "lobed"]},
            SEVERAL,
        ),
        ("image,labels / p,lobed | big / q,big / r,", {"multilabel": True}, SEVERAL),
        ("image,labels / p,\"['big', 'lobed']\" / q,['big'] / r,[]", {"multilabel": True}, SEVERAL),
        ("image,tags / p,big lobed / q,big / r,", {"separator": " "}, SEVERAL),
    ],
)
def test_each_way_to_write_classes_in_a_table(read, text, options, labels):
    classes, found = read(text, **options)
    assert ([name.lower() for name in classes], found) == (["big", "lobed"], labels)


def test_numbers_are_read_with_the_tables_own_decimal_mark(read):
    text = "image;age;area / p;1,250;-3 / q;0,5;1.000,5 / r;2;1e-3"
    found = read(text, label_column=["age", "area"], numeric=True)
    assert found == (("age", "area"), [[1.25, -3], [0.5, 1000.5], [2, 0.001]])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("p,1,1 / q,1,0", {"label_column": None}, r"unclear which column.*several as \[a,b\]"),
        ("p,1,1 / q,1,0", {"multilabel": False}, "no class or several: p"),
        ("p,1,2 / q,1,0", {}, "line 2: '2' is not 0 or 1"),
        ("p,1,-1 / q,1,0", {}, "-1, 0 and 1, so one of them may mean unsure"),
        ("p,1, / q,1,0", {}, "line 2: no 'b' for 'p'"),
        ("p,1,0 / q,1,0 / p,1,1", {}, "p.png has another label"),
        ("p,1,2 / q,1,<0.5", {"numeric": True}, "line 3: '<0.5' is not a number"),
        ("p,1,2 / q,inf,1", {"numeric": True}, "line 3: 'inf' is not a number"),
        ("p,1,2 / q,NA,1", {"numeric": True}, r"line 3: no 'a' for 'q' \(it says NA\)"),
    ],
)
def test_a_cell_that_cannot_be_read_is_named(read, rows, options, message):
    with pytest.raises(UserError, match=message):
        read(f"image,a,b / {rows}", **{"label_column": ["a", "b"]} | options)


def test_arrays_may_be_one_hot_multi_label_or_numbers(noise, tmp_path):
    images = noise((3, 4, 4))
    assert arrays((images, np.eye(3)[[2, 0, 1]]), "mine").labels.tolist() == [2, 0, 1]
    assert arrays((images, np.array(SEVERAL) * 2 - 1), "mine").labels.tolist() == SEVERAL
    assert arrays((images, pd.DataFrame(SEVERAL, columns=["a", "b"])), "mine").classes == ("a", "b")
    assert arrays((images, [0.5, 1, 2]), "mine", numeric=True).labels.tolist() == [[0.5], [1], [2]]
    np.savez(tmp_path / "a.npz", train_images=images, train_labels=np.uint8(SEVERAL))
    assert npz(tmp_path / "a.npz").labels.tolist() == SEVERAL
    with pytest.raises(UserError, match="none missing"):
        arrays((images, [0.5, 1, np.nan]), "mine", numeric=True)


def test_folds_share_out_a_rare_label_and_the_range_of_a_number(noise):
    images, ranks = noise((100, 4, 4)), np.arange(100)
    ticks = np.stack([ranks % 2 == 0, ranks < 5], axis=1)
    for fold in range(5):
        assert prepare(arrays((images, ticks), "mine"), fold=fold).test.labels[:, 1].sum() == 1
        tested = prepare(arrays((images, ranks), "mine", numeric=True), fold=fold).test.labels
        assert np.bincount(tested.ravel().astype(int) // 20).tolist() == [4] * 5


def test_the_fingerprint_sees_a_fraction_of_a_target(noise, unsplit):
    images = noise((2, 4, 4))
    one, other = (unsplit(arrays((images, [0, x]), "mine", numeric=True)) for x in (1.1, 1.2))
    assert one.fingerprint != other.fingerprint


def test_names_keep_the_order_of_the_numbers_and_may_merge_classes(noise):
    source = arrays((noise((3, 4, 4)), [10, 2, 1]), "mine")
    named = with_names(source, ["z", "y", "x"])
    assert (named.classes, named.labels.tolist()) == (("z", "y", "x"), [2, 1, 0])
    merged = with_names(source, {"2": "ill", "10": "ill"})
    assert (merged.classes, merged.labels.tolist()) == (("1", "ill"), [1, 1, 0])
    for data, names in (source, ["a", "b"]), (named, ["a", "b", "c"]):
        with pytest.raises(UserError, match="one name for each class number"):
            with_names(data, names)
