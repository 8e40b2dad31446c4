import csv
import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from holdover.data import prepare, table
from holdover.data.labels import are_continuous
from holdover.errors import UserError

EXPECTED = {"001.png": "café", "002.png": "None", "003.png": "café", "010.png": "a, b"}
ROWS = '1,café\n2,None\n3,café\n10,"a, b"\n'


@pytest.fixture
def read(tmp_path, save):
    for name in EXPECTED:
        save(f"images/{name}")

    def read(text, encoding="utf-8", **options):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return table(tmp_path / "images", tmp_path / "labels.csv", **options)

    return read


def labels_of(source):
    return {name: source.classes[i] for name, i in zip(source.names, source.labels, strict=True)}


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_untidiness_reads_the_same(read, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    id_form = pick("{}", "{:03}", "{:05}", "{}.0", "{:03}.PNG", " {} ", r"C:\me\images\{:03}.png")
    rows = [[id_form.format(int(name[:3])), label] for name, label in EXPECTED.items()]
    header = pick(["id", "label"], ["IMAGE ID", "Class Label"], ["Bild", "Art"], ["fileName", "y"])
    rows = [header, *(rows[i] for i in rng.permutation(4))]
    step = pick(1, -1)
    rows = [row[::step] + pick([], ["", ""]) for row in rows]
    rows.insert(rng.integers(6), pick([], ["", ""], [" "]))
    title = pick([], [["Cells, batch 3"], []], [["Cells", ""]], [["# saved by the lab"]])
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=pick(",", ";", "\t"),
        lineterminator=pick("\n", "\r\n", "\r"),
        quoting=pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    ).writerows(title + rows)
    encoding = pick("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
    assert labels_of(read(text.getvalue(), encoding)) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "Exported,2024-05-01\nid,label\n" + ROWS,
        "Name,cell study\nid,label\n" + ROWS,
        "Batch,2\n\nid,label\n" + ROWS,
        "id,label\n" + ROWS + "id,label\n1,café\n",
        ',id,label\n1,10,"a, b"\n2,3,café\n3,2,None\n10,1,café\n',
        'age,file,diagnosis\n1,1,café\n1,2,None\n2,3,café\n2,10,"a, b"\n',
    ],
)
def test_header_and_columns_are_found(read, text):
    assert labels_of(read(text)) == EXPECTED


def test_numeric_labels_are_not_taken_for_ids(read):
    source = read("class,image\n3,1\n2.0,2\n10\0,3\n\uff12,10\n")
    assert source.classes == ("2", "3", "10")
    assert source.labels.tolist() == [1, 0, 2, 0]


def test_columns_can_be_named_in_any_case(read):
    text = "Row,Image ID,Mine,Yours,Patient\n1,3,a,c,P1\n2,2,a,d,p01\n3,1,b,d,P2\n"
    source = read(text, id_column="image_id", label_column="YOURS", group="patient")
    assert labels_of(source) == {"001.png": "d", "002.png": "d", "003.png": "c"}
    assert source.groups == ("p2", "p1", "p1")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "needs a column of images"),
        ("id,label\n", {}, "no rows"),
        ("PK\3\4", {}, "save it as CSV"),
        ("id,a,b\n1,x,y\n2,y,x\n", {}, "data.label_column to one of 'a', 'b'"),
        ("id,photo,label\n1,2,x\n2,1,y\n", {}, "data.id_column to one of 'id', 'photo'"),
        ("id,label\n" + ROWS, {"label_column": "lable"}, "did you mean label"),
        ("id,label,ward\n1,,x\n2,,y\n", {}, "line 2: no label"),
        ("id,label\n1,a\n2,a\n", {}, "only the class 'a'"),
        ("id,label\n1,a\n2,b\n001,b\n", {}, "line 4: 001.png has another label .* line 2"),
        ("id,label\n1,a\n2,b,c\n3,b\n", {}, "line 3: 3 cells under 2 headings"),
        ('id,label\n1,a\n2,"b\n3,b\n', {}, "line 3: a quote is never closed"),
        ('id,label\n1,a\n2,"b\n3,b"\n', {}, "line 3: a cell runs over several lines"),
        ("id,label,p\n1,a,x\n2,b,\n", {"group": "p"}, "line 3: no group"),
        ("id,label\n1.jpg,a\n2,b\n3,a\n", {}, "line 2: no image for '1.jpg'"),
        ("99,z\n" + ROWS, {}, "line 1: no image for '99'"),
        ("x.png,z\n" + ROWS, {}, "line 1: no image for 'x.png'"),
        ("Bild,Art\nx,z\n" + ROWS, {}, "line 2: no image for 'x'"),
        ("id,label\n" + ROWS, {"extension": "jpg"}, r"no image .* ends in \.jpg"),
    ],
)
def test_a_doubtful_table_is_refused(read, text, options, message):
    with pytest.raises(UserError, match=message):
        read(text, **options)


def test_bad_rows_and_broken_images_are_listed_at_once(tmp_path, read):
    (tmp_path / "images/003.png").write_text("oops")
    with pytest.raises(
        UserError, match=r"3 samples .*line 3: no label.*line 5: no image.*003.png: not an image"
    ):
        read("id,label\n1,a\n2,\n3,b\n4,b\n")


@pytest.mark.parametrize("marker", ["NA", "#N/A", "n/a", "NaN", "NULL", "?", "None", "-"])
def test_a_marker_is_a_missing_label_or_group(read, marker):
    with pytest.raises(UserError, match=r"line 3: no label for '2' \(it says .*data\.missing"):
        read(f"id,label\n1,1\n2,{marker}\n3,2\n")
    with pytest.raises(UserError, match="line 3: no group for '2'"):
        read(f"id,label,p\n1,a,x\n2,b,{marker}\n", group="p")


def test_the_advice_on_markers_comes_only_with_a_marker(read):
    with pytest.raises(UserError, match=r"no image for '77'$"):
        read("id,label\n1,1\n77,NA\n3,2\n")


def test_a_class_may_really_be_called_na_or_none(read, caplog):
    text = "id,label\n1,EU\n2,NA\n3,None\n10,unknown\n"
    assert read(text, missing=[]).classes == ("EU", "NA", "None", "unknown")
    assert not caplog.text
    with pytest.raises(UserError, match=r"1 sample .*line 5: no label"):
        read(text, missing=["unknown"])
    assert "None" in read(ROWS).classes


@pytest.mark.parametrize(
    ("labels", "are_lists"),
    [
        ('"big;lobed"/"small;round"/a/a', True),
        ("big|lobed/small/big/big", True),
        ("cat,dog/cat,bird/ant/ant", True),
        ("cat/dog/cat, dog/dog", True),
        ("['a', 'b']/['a']/['a']/['b']", True),
        ("10x/20x/40x/1a", False),
        ("1/2/3/5", False),
        ("CD4+/CD8+/adenoma, NOS/carcinoma, NOS", False),
    ],
)
def test_cells_that_list_several_labels_are_refused(read, labels, are_lists):
    rows = zip((1, 2, 3, 10), labels.split("/"), strict=True)
    refusal = read("id;label\n" + "".join(f"{id_};{label}\n" for id_, label in rows)).refusal
    assert "data.multilabel=true" in refusal if are_lists else not refusal


@pytest.mark.parametrize("header", ["", "id label\n"])
def test_a_table_may_be_separated_by_spaces(read, header):
    assert labels_of(read(header + '1 café\n2  None\n003.png café\n10 "a, b"\n')) == EXPECTED


@pytest.mark.parametrize(
    "labels", ["0.22 0.24 0.3 1", "0,22 0,24 0,3 1e-3", "3mm 4.5mm 7mm 8.1mm", "1 <5 3.4 7.7"]
)
def test_continuous_labels_are_refused_unless_they_are_said_to_be_classes(read, unsplit, labels):
    rows = zip((1, 2, 3, 10), labels.split(), strict=True)
    text = "id;label\n" + "".join(f"{id_};{label}\n" for id_, label in rows)
    with pytest.raises(UserError, match=r"continuous values .* task=regress"):
        unsplit(read(text))
    assert len(unsplit(read(text, multilabel=False)).classes) == 4
    assert len(unsplit(read(text), split_version=1).classes) == 4


def test_ages_are_continuous_and_class_numbers_and_grades_are_not():
    assert are_continuous([str(age) for age in range(18, 90)], 1000)
    assert not are_continuous([str(number) for number in range(100)], 1000)
    assert not are_continuous(["0", "0.5", "1", "2"], 1000)


@pytest.mark.parametrize(
    ("heading", "labels", "is_refused"),
    [
        ("age", range(1, 61), True),
        ("label", range(1, 61), False),
        ("ClassId", [*range(60), "unknown"], False),
        ("label", [*(n / 8 for n in range(20)), "unknown"], True),
        ("label", [f"${n * 99.1:,.2f}" for n in range(20)], True),
    ],
)
def test_measurements_are_told_from_class_numbers(read, save, heading, labels, is_refused):
    for row in range(len(labels)):
        save(f"images/x{row}.png")
    text = f"id;{heading}\n" + "".join(f"x{row};{label}\n" for row, label in enumerate(labels))
    assert ("task=regress" in read(text).refusal) == is_refused


def test_celebas_table_has_a_count_and_no_heading_over_the_names(read):
    text = "3\nBald Young \n001.png -1  1\n002.png  1  1\n003.png -1 -1\n"
    source = read(text, label_column=["Bald", "Young"])
    assert source.labels.tolist() == [[False, True], [True, True], [False, False]]


def test_a_long_list_of_faults_goes_to_a_file(read):
    with pytest.raises(UserError, match="200 samples") as caught:
        read("id,label\n" + "".join(f"x{i},a\n" for i in range(200)))
    report = Path(str(caught.value).rpartition(" is in ")[2])
    assert len(report.read_text().splitlines()) == 200


def test_images_without_a_row_get_a_warning(read, caplog):
    assert len(read("id,label\n1,a\n2,b\n")) == 2
    assert "unused: 003.png, 010.png" in caplog.text


@pytest.mark.parametrize("mask", ["{}.bmp", "masks/{:03}.png"])
def test_masks_are_set_aside_and_never_stand_in(tmp_path, read, save, noise, caplog, mask):
    for name in EXPECTED:
        save("images/" + mask.format(int(name[:3])), noise((8, 10), top=3))
    assert labels_of(read(ROWS, missing=[])) == EXPECTED
    assert "using *.png, and not " in caplog.messages[0]
    assert len(caplog.messages) == 1
    (tmp_path / "images/002.png").unlink()
    with pytest.raises(UserError, match="no image for '2'"):
        read(ROWS)


def test_two_photos_of_one_name_need_the_extension(read, save):
    for name in EXPECTED:
        save("images/" + name.replace("png", "JPG"))
    with pytest.raises(UserError, match=r"001.JPG, 001.png .*data.extension"):
        read(ROWS)
    assert labels_of(read(ROWS, extension=".png")) == EXPECTED


def test_folders_and_padding_tell_namesakes_apart(read, save):
    for name in ("p1/x.png", "p2/x.png", "1.png", "e\u0301.png"):
        save(f"images/{name}")
    source = read("id,label\np2/x,a\np1\\x,b\n1,c\n001,d\né,e\n")
    expected = {"p2/x.png": "a", "p1/x.png": "b", "1.png": "c", "001.png": "d", "é.png": "e"}
    assert labels_of(source) == expected


def test_the_cell_set_reads_as_it_is(real_data, caplog):
    root = real_data("wbc")
    source = table(root / "Dataset 1", root / "Class Labels of Dataset 1.csv")
    assert source.names == tuple(f"{i:03}.bmp" for i in range(1, 301))
    assert np.bincount(source.labels).tolist() == [176, 53, 48, 22, 1]
    data = prepare(source)
    assert "using *.bmp, and not *.png" in caplog.text
    assert "class '5' (1 image): none is in val or test" in caplog.text
    first = Image.open(root / "Dataset 1" / data.train.names[0])
    assert_array_equal(data.train.take([0])[0], first.resize((120, 120), Image.Resampling.BILINEAR))
    tests = [prepare(source, fold=fold).test.names for fold in range(5)]
    assert sorted(name for names in tests for name in names) == list(source.names)
    assert any({"112.bmp", "139.bmp"} <= set(names) for names in tests)
    assert "its images count as errors" in caplog.text
