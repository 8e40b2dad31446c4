import pytest

from holdover.comparison.delimited import read_table
from holdover.errors import UserError

ROWS = [{"Epoch": 0, "Ret": -4.5, "Steps": 2500}, {"Epoch": 1, "Ret": 0.25, "Steps": 1250000}]
PLAIN = "Epoch,Ret,Steps\n0,-4.5,2500\n1,0.25,1250000\n"


@pytest.fixture
def read(tmp_path):
    def rows(text, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "log.csv", {"epoch", "steps"}).rows

    return rows


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.rstrip(),
        PLAIN.replace(",", "\t").replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", ",\n") + ",,,\n\n",
        "sep=;\nMy results;;\n\n" + PLAIN.replace(",", ";").replace(".", ","),
        '"Epoch", "Ret", "Steps"\n"0","-4,5","2500"\n"1","0,25","1250000"\n',
        'Epoch,Ret,Steps\n0,(4.5),"2,500"\n1,25%,"1,250,000"\n',
        "Epoch;Ret;Steps\n0;\u22124,5;2.500\n1;2,5E-01;1.250.000\n",
        "Epoch;Ret;Steps\n0;4,5-;2\u00a0500\n\uff11;0,25;1 250 000\n",
        "Epoch,Ret,Steps,Note\n,points,count,\n0,-4.5,2500,slow\n1,0.25,1.25E+06,\n",
    ],
)
def test_a_log_saved_again_reads_the_same(read, text):
    assert read(text) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read("Résultats\n" + PLAIN, encoding) == ROWS


@pytest.mark.parametrize(
    "row",
    ["2,0.", "2,0.5,3,4,5", '2,"0.5,3', "\0" * 200_000],
    ids=["torn", "long", "quote", "zeroed"],
)
def test_a_torn_or_overlong_row_is_passed_over(read, caplog, row):
    header, first, second = PLAIN.splitlines()
    assert read("\n".join([header, first, row, second])) == [ROWS[0], {}, ROWS[1]]
    assert "line 3: a row without 3 cells" in caplog.text


def test_a_cell_that_is_no_number_is_passed_over(read, caplog):
    assert read(PLAIN.replace("-4.5", "#NAME?"))[0] == {"Epoch": 0, "Steps": 2500}
    assert "line 2: a cell that is not a number" in caplog.text


def test_doubt_is_an_error(read):
    with pytest.raises(UserError, match="line 2: the comma in 2,500"):
        read('Epoch,Steps\n0,"2,500"\n')
    with pytest.raises(UserError, match="no header with a known column"):
        read("name,age\nAda,36\n")
