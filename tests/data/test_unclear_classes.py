"""A label that may or may not be a class of its own stops the run until the user has said."""

from pathlib import Path

import pytest

from holdover.errors import UserError
from holdover.tasks.vision.data_config import LabelTable

UNSET = ("size", "channels", "normalize", "fold", "folds", "group", "id_column", "label_column")


@pytest.fixture
def classes_of(save, tmp_path, monkeypatch):
    monkeypatch.setattr(LabelTable, "_split", lambda self, source, *_: source)

    def read(labels, **keys):
        for row in range(len(labels)):
            save(f"images/{row}.png")
        rows = "".join(f"{row}.png,{label}\n" for row, label in enumerate(labels))
        (sheet := Path(tmp_path, "labels.csv")).write_text("id,label\n" + rows)
        usual = dict.fromkeys((*UNSET, "val_fraction", "test_fraction", "extension", "missing"))
        places = {"name": "table", "path": str(tmp_path / "images"), "labels": str(sheet)}
        return LabelTable(**usual | places | keys, split_seed=0).prepare(None).classes

    return read


def test_classes_that_differ_in_case_are_merged_or_kept_as_the_user_says(classes_of):
    labels = ["Cat", "cat", "dog"]
    with pytest.raises(UserError, match=r"data\.names={Cat:cat}, .*data\.names={Cat:Cat}"):
        classes_of(labels)
    assert classes_of(labels, names={"Cat": "cat"}) == ("cat", "dog")
    assert len(classes_of(labels, names={"Cat": "Cat"})) == 3
    assert len(classes_of(labels, split_version=1)) == 3
    assert len(classes_of(["A", "a"])) == 2


def test_none_is_a_class_only_on_the_users_word(classes_of):
    labels = ["Mild", "None"]
    with pytest.raises(UserError, match=r"'None' may mean .* data\.missing=\[\]"):
        classes_of(labels)
    assert classes_of(labels, missing=[]) == classes_of(labels, split_version=1) == tuple(labels)
    assert len(classes_of(["mild", "none"])) == len(classes_of(["+", "-"])) == 2
