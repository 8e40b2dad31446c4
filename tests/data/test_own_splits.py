"""A data set's own split and its groups are found, however they are written down."""

import pytest

from holdover.data import folder, prepare, table
from holdover.data.source import TEST, TRAIN, UNUSED, VAL
from holdover.errors import UserError

SETS = [TRAIN, TRAIN, VAL, TEST]


@pytest.fixture
def read(tmp_path, save):
    """Reads a table of numbered images with these further columns."""

    def read(columns, folders=None, **options):
        count = len(folders or next(iter(columns.values()), SETS))
        files = [f"{place}/{row}.png" for row, place in enumerate(folders or ["all"] * count)]
        columns = {"file": files, "label": ["ab"[row // 2 % 2] for row in range(count)]} | columns
        for file in files:
            save(f"images/{file}")
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        (tmp_path / "labels.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
        return table(tmp_path / "images", tmp_path / "labels.csv", **options)

    return read


def sets_of(source):
    """In the order of the images' numbers."""
    return [
        split for _, split in sorted(zip([n[-5] for n in source.names], source.splits, strict=True))
    ]


@pytest.mark.parametrize(
    ("columns", "folders", "sets"),
    [
        ({"split": ["train", "Train", "valid", "TEST"]}, None, SETS),
        ({"use": ["training", "training", "validation", "testing"]}, None, SETS),
        ({"is_valid": [False, False, True, False]}, None, [TRAIN, TRAIN, VAL, TRAIN]),
        ({"is_training_image": [1, 1, 0, 0]}, None, [TRAIN, TRAIN, TEST, TEST]),
        ({"set": ["train", "train", "dev", "eval"]}, None, SETS),
        ({"part": ["train_set", "train_set", "eval", "test_set"]}, None, SETS),
        ({"subset": ["train"] * 3 + ["hold-out"]}, None, [TRAIN] * 3 + [TEST]),
        ({"Usage": ["Training", "Training", "PublicTest", "PrivateTest"]}, None, SETS),
        ({"train": [True, True, False, False]}, None, [TRAIN, TRAIN, TEST, TEST]),
        ({"valid": [True, True, False, False]}, None, [TRAIN] * 4),
        ({"vehicle": ["train", "train", "train", "bus"]}, None, [TRAIN] * 4),
        ({}, ["images_train", "images_train", "images_dev", "images_test"], SETS),
        ({}, ["ISIC_Training_Input"] * 2 + ["ISIC_Validation_Input", "ISIC_Test_Input"], SETS),
        ({}, ["train_cats", "train_dogs", "minival_cats", "test_dogs"], SETS),
        ({}, ["car", "train", "bus", "blood_test"], [TRAIN] * 4),
        ({"quality": ["valid"] * 4}, None, [TRAIN] * 4),
        ({}, ["train", "train/x", "val", "test"], SETS),
        ({}, ["v1/train_images", "v1/train_images", "v1/val2017", "v1/TestSet"], SETS),
        ({}, ["valid", "valid", "invalid", "invalid"], [TRAIN] * 4),
    ],
)
def test_a_table_keeps_the_split_of_its_column_or_folders(read, columns, folders, sets):
    assert sets_of(read(columns, folders)) == sets
    assert not read(columns, folders, split_version=1).splits.any()


def test_a_column_of_sets_that_cannot_be_read_is_refused(read):
    with pytest.raises(UserError, match=r"line 2: 'split' is '0', .* data.split_column=false"):
        read({"split": [0, 0, 1, 1]})
    assert not read({"split": [0, 0, 1, 1]}, split_column=False).splits.any()
    two = {"split_a": ["train"] * 3 + ["test"], "split_b": ["test"] + ["train"] * 3}
    with pytest.raises(UserError, match=r"data\.split_column to one of 'split_a', 'split_b'"):
        read(two)
    assert sets_of(read(two, split_column="split_b")) == [TEST, TRAIN, TRAIN, TRAIN]


@pytest.mark.parametrize("line", ["{}", "all/{}.png 3", "C:\\data\\all\\{}.png", '"{}.png"'])
def test_lists_give_the_split_of_a_table(read, tmp_path, line):
    for name, rows in ("Train", [0, 1, 2]), ("valid", [2]), ("test", [3]):
        (tmp_path / f"{name}.txt").write_text("\r\n".join(map(line.format, rows)) + "\r\n\r\n")
    assert sets_of(read({}, ["all"] * 5)) == [*SETS, UNUSED]


@pytest.mark.parametrize(
    "pattern",
    ["autosplit_{}.txt", "{}2017.txt", "{}_list.txt", "splits/{}.txt", "images/meta/{}.TXT"],
)
def test_lists_may_have_longer_names_or_a_folder(read, tmp_path, pattern):
    for name, text in {"train": "0\n1", "val": "2.jpg,a", "test": "3"}.items():
        (tmp_path / pattern.format(name)).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / pattern.format(name)).write_text(text)
    assert sets_of(read({})) == SETS


def test_a_list_cuts_the_validation_set_from_the_train_folder(read, tmp_path):
    (tmp_path / "val.txt").write_text("train/2.png")
    assert sets_of(read({}, ["train"] * 3 + ["test"])) == SETS


def test_logs_are_no_lists(read, tmp_path):
    for name in "train", "test":
        (tmp_path / f"{name}_log.txt").write_text("loss: 0.3")
    assert sets_of(read({})) == [TRAIN] * 4


@pytest.mark.parametrize(
    ("columns", "folders", "lists", "message"),
    [
        ({"use": ["train", "train", "test", "spare"]}, None, {}, "line 5: 'use' is 'spare'"),
        ({"test": [0, 0, 1, 0]}, None, {}, "split_column=test if they do"),
        ({"train": [0, 0, 1, 0], "bus": [1, 0, 0, 0]}, None, {}, "split_column=train if they do"),
        ({}, ["train", "train", "test", "spare"], {}, "outside train, val and test: spare/3"),
        ({}, None, {"test": "2\n\nx.png"}, r"test\.txt, line 3: 'x\.png' names no image"),
        (
            {},
            None,
            {"train": "0", "test_1": "2", "test_2": "3"},
            r"test_1\.txt, test_2\.txt could each be",
        ),
    ],
)
def test_a_split_that_is_unclear_in_part_is_refused(
    read, tmp_path, columns, folders, lists, message
):
    for name, text in lists.items():
        (tmp_path / f"{name}.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read(columns, folders)


def test_class_folders_keep_a_split_from_lists_or_from_folders_inside_them(save):
    for name in "a/train/0", "b/train/1", "a/val/2", "b/test/3":
        root = save(f"inside/{name}.png").parents[2]
    assert sets_of(folder(root)) == SETS
    for name in "a/0", "b/1", "a/2", "b/3":
        root = save(f"listed/{name}.png").parents[1]
    (root.parent / "val.txt").write_text("a/2\n")
    assert sets_of(folder(root)) == [TRAIN, TRAIN, VAL, TRAIN]
    (root / "test.txt").write_text("b/3.png\n")
    assert sets_of(folder(root)) == [TRAIN, TRAIN, TRAIN, TEST]
    (root / "test.txt").write_text("not an image\n")
    with pytest.raises(UserError, match=r"test\.txt names none of the images"):
        folder(root)


PATIENTS = [f"P{row // 2}" for row in range(40)]


@pytest.mark.parametrize(
    "heading", ["patient_id", "Patient ID", "PatientID", "subject", "slide_no"]
)
def test_a_column_of_patients_is_the_group(read, heading):
    columns = {"sex": ["f", "m"] * 20, "lesion_id": range(40), heading: PATIENTS}
    sets = prepare(read(columns)).splits.values()
    assert [len(set(split.groups)) for split in sets] == [16, 2, 2]
    assert read(columns, group=False).groups is read(columns, split_version=1).groups is None


@pytest.mark.parametrize(
    "columns",
    [
        {"eyeID": [row % 7 for row in range(40)]},
        {"paciente": PATIENTS},
        {"patient": PATIENTS, "slide": [row % 7 for row in range(40)]},
    ],
)
def test_a_column_that_may_hold_patients_stops_the_run(read, columns):
    with pytest.raises(UserError, match=r"set data.group to the column .* or to false"):
        read(columns)


def test_other_columns_are_no_groups(read):
    columns = {"patient_age": [row % 11 for row in range(40)], "species_id": [7, 7, 8, 8] * 10}
    assert read(columns | {"row_id": range(40)}).groups is None
