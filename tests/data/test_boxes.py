import numpy as np
import pytest

from holdover.data import arrays, prepare
from holdover.data.boxes import boxed_arrays, labelled_photos
from holdover.data.lists import read_names
from holdover.errors import UserError

BOX = [0.5, 0.5, 0.2, 0.2]


@pytest.fixture
def photos(tmp_path, save):
    """Each of 30 holds a bolt and then a nut, and three of them also a washer."""
    for number in range(30):
        classes = [0, 1, 2] if number < 3 else [0, 1]
        text = "".join(f"{label} 0.5 0.5 0.2 0.2\n" for label in classes)
        save(f"{number}.png").with_suffix(".txt").write_text(text)
    (tmp_path / "classes.txt").write_text("bolt\nnut\nwasher\n")
    return lambda *options: labelled_photos(tmp_path, None, None, None, *options)[0]


@pytest.mark.parametrize("seed", range(3))
def test_splits_and_warnings_count_every_box(photos, caplog, seed):
    for split in prepare(photos(), split_seed=seed).splits.values():
        assert len({"0.png", "1.png", "2.png"} & set(split.names)) == 1
    assert not caplog.text


def test_stored_runs_keep_their_split_by_first_box(photos):
    source = photos("first_box")
    by_label = arrays((list(source.pictures()), [0] * 30), "same photos", labelled=False)
    tested = prepare(source).test.names
    assert tested == tuple(f"{row}.png" for row in prepare(by_label).test.names)


@pytest.mark.parametrize(
    "text",
    [
        "train: a/images\n\nnc: 3\nnames: [RBC, no, '007']\n",
        "names:\n  1: no\n  0: RBC\n  2: 007\n",
        "names:\n- RBC\n- no\n- 007\n",
        '["RBC", "no", "007"]',
    ],
)
def test_names_come_from_a_data_yaml(tmp_path, text):
    (tmp_path / "data.yaml").write_text(text)
    assert read_names(tmp_path / "data.yaml", "data.names") == ("RBC", "no", "007")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "train: a\nval: b\n", "needs `names`"),
        ("data.yaml", "names: {0: a, 2: b}", "each number from 0"),
        ("data.yaml", "names: &a [*a]", "data.yaml"),
        ("data.txt", "nc: 3\nnames: [a, b]", "its `nc`"),
        ("data.yml", "names: [a", "not valid YAML"),
        ("obj.data", "classes = 2\nnames = obj.names\n", "list of paths"),
    ],
)
def test_a_file_that_holds_no_names_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_names(tmp_path / name, "data.names")


def test_boxes_come_from_arrays(noise):
    source, boxes, _ = boxed_arrays((noise((2, 4, 4)), [[], np.array([[2, *BOX]])]), "mine")
    assert (source.classes, source.objects) == (("0", "1", "2"), ((), (2,)))
    np.testing.assert_allclose(boxes["1"], [[2, *BOX]])
    with pytest.raises(UserError, match=r"data: the boxes of image 0: .* not pixels"):
        boxed_arrays((noise((1, 4, 4)), [[[0, 9, 9, 4, 4]]]), "mine")
