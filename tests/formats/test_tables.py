import pytest

from holdover.errors import UserError
from holdover.formats.numbers import numbers_in
from holdover.formats.tables import is_missing, name_key, read_table
from holdover.formats.text import read_text

ROWS = [{"Epoch": 0, "Ret": -4.5, "Steps": 2500}, {"Epoch": 1, "Ret": 0.25, "Steps": 1250000}]
PLAIN = "Epoch,Ret,Steps\n0,-4.5,2500\n1,0.25,1250000\n"


@pytest.fixture
def read(tmp_path):
    def table(text, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "log.csv", lambda cell: name_key(cell) in {"epoch", "steps"})

    return table


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.rstrip(),
        PLAIN.replace(",", "\t").replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", " "),
        PLAIN.replace(",", "   ").replace(".", ","),
        PLAIN.replace("\n", "\r\r\n"),
        PLAIN.replace("\n", ",\n") + ",,,\n\n",
        "sep=;\nMy results;;\n\n" + PLAIN.replace(",", ";").replace(".", ","),
        "Runs, first\nRuns, second\n" + PLAIN.replace(",", ";").replace(".", ","),
        '"Epoch", "Ret", "Steps"\n"0","-4,5","2500"\n"1","0,25","1250000"\n',
        'Epoch,Ret,Steps\n0,(4.5),"2,500"\n1,25%,"1,250,000"\n',
        "Epoch;Ret;Steps\n0;\u22124,5;2.500\n1;2,5E-01;1.250.000\n",
        "Epoch;Ret;Steps\n0;4,5-;2\u00a0500\n\uff11;0,25;1 250 000\n",
    ],
)
def test_a_table_saved_again_reads_the_same(read, text):
    assert read(text).numbers() == ROWS


def test_text_stays_in_the_rows(read, caplog):
    table = read("Mine\nWhen,Epoch,Ret,Steps\n1.2.2024,0,-4.5,2500\n2.2.2024,1,0.25,1.25E+06\n")
    assert table.numbers() == ROWS
    assert [row.cell(0) for row in table.titles + table.rows] == ["Mine", "1.2.2024", "2.2.2024"]
    assert table.numbers(["Ret"]) == [{"Ret": -4.5}, {"Ret": 0.25}]
    assert not caplog.text


@pytest.mark.parametrize(
    "row",
    ["2,0.", "2,0.5,3,4,5", '2,"0.5,3', "\0" * 200_000, "2,oops,3", "Steps,Epoch,Ret"],
    ids=["torn", "long", "quote", "zeroed", "word", "header"],
)
def test_a_bad_row_in_the_middle_is_named(read, row):
    header, first, second = PLAIN.splitlines()
    with pytest.raises(UserError, match=r"log\.csv, line 3: "):
        read("\n".join([header, first, row, second])).numbers()


def test_only_a_last_line_without_its_end_counts_as_torn(read, caplog):
    assert read(PLAIN + "2,0.").numbers() == [*ROWS, {}]
    assert "line 4 is torn" in caplog.text
    with pytest.raises(UserError, match="line 4: 2 cells under 3 headings"):
        read(PLAIN + "2,0.\n").numbers()


def test_rows_may_leave_out_their_empty_ends(read):
    assert read("Epoch,Ret\n0\n1,2\n3\n").numbers() == [
        {"Epoch": 0},
        {"Epoch": 1, "Ret": 2},
        {"Epoch": 3},
    ]
    assert read("Epoch,Note\n0\n1,slow\n").numbers() == [{"Epoch": 0}, {"Epoch": 1}]


def test_a_marker_for_no_value_is_an_empty_cell(read):
    assert read(PLAIN.replace("-4.5", "#N/A")).numbers()[0] == {"Epoch": 0, "Steps": 2500}


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ('a.png cat\n"b c.png"   dog \n', ("b c.png", "dog")),
        ("My own labels\na 1.png,cat\nb 2.png,dog\n", ("b 2.png", "dog")),
        ("a.png, big cat\nb.png, big dog\n", ("b.png", "big dog")),
    ],
)
def test_spaces_separate_cells_only_where_nothing_else_does(read, text, cells):
    last = read(text).rows[-1]
    assert last.cells[: last.width] == cells


def test_an_ambiguous_comma_is_an_error(read):
    with pytest.raises(UserError, match="line 2: the comma in 2,500"):
        read('Epoch,Steps\n0,"2,500"\n').numbers()


def test_a_table_without_a_known_heading_has_no_header(read):
    table = read("name,age\nAda,36\n")
    assert (table.header, len(table.rows)) == (None, 2)
    assert read("").rows == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "°C\n°F\n", "ÄÖÜ\nßßß\n", "1,€\n", "# coding: é\x1b"])
def test_short_text_is_not_mistaken_for_another_encoding(tmp_path, text, encoding):
    (tmp_path / "names").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "names") == text


@pytest.mark.parametrize("raw", [b"PK\3\4", b"\x81\x8d", "œuf\n".encode("utf-16-le")])
def test_what_is_not_text_is_refused(tmp_path, raw):
    (tmp_path / "names").write_bytes(raw)
    with pytest.raises(UserError, match=r"data\.names: .* save it as plain text in UTF-8"):
        read_text(tmp_path / "names", "data.names")


@pytest.mark.parametrize(
    "line", ["1 0.5 0.25", "1,0.5,0.25", "1, 0.5, 0.25,", "1;0,5;2,5E-1", '"1","0,5","0,25"']
)
def test_numbers_on_a_line(line):
    assert numbers_in(line) == [1, 0.5, 0.25]


def test_missing_value_markers():
    assert all(map(is_missing, ["", "NA", "n/a", "#N/A", "NaN", "NULL", "<NA>", "#DIV/0!", "?"]))
    assert not any(map(is_missing, ["0", "nano", "#1", "N", "A-"]))
