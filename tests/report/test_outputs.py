import os
import shutil
from pathlib import Path

import pytest

from holdover.errors import UserError
from holdover.report.outputs import check_outputs, is_own, writing

TABLE = Path("table.csv")


def write(path, text="ours"):
    check_outputs([path], "--out", (".csv",))
    with writing(path) as draft:
        draft.write_text(text)


def test_an_output_is_written_again_and_nothing_lies_beside_it():
    write(TABLE, "first")
    TABLE.chmod(0o600)
    write(TABLE, "second")
    assert [(path, path.read_text()) for path in Path().iterdir()] == [(TABLE, "second")]
    assert TABLE.stat().st_mode & 0o777 == 0o600


def test_an_output_is_known_after_its_folder_has_moved():
    write("a" / TABLE)
    shutil.move("a", "b")
    write("b" / TABLE, "again")
    assert ("b" / TABLE).read_text() == "again"


@pytest.mark.parametrize("kind", ["foreign", "empty", "edited", "read-only"])
def test_a_file_that_the_user_made_or_kept_is_refused(kind):
    if kind in ("edited", "read-only"):
        write(TABLE)
    if kind == "read-only":
        TABLE.chmod(0o444)
    else:
        TABLE.write_text("" if kind == "empty" else "Ours")
    before = TABLE.read_bytes()
    with pytest.raises(UserError, match=r"--out: it would replace table\.csv"):
        write(TABLE)
    with pytest.raises(UserError, match="would replace"), writing(TABLE) as draft:
        draft.write_text("unchecked")
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_an_equal_file_elsewhere_and_a_renamed_output_are_the_users():
    write("out" / TABLE)
    shutil.copy2("out" / TABLE, TABLE)
    kept = ("out" / TABLE).rename("out/kept.csv")
    assert not is_own(TABLE)
    assert not is_own(kept)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_refused_under_any_of_its_names(link):
    write(TABLE)
    link(TABLE, "labels.csv")
    with pytest.raises(UserError, match="an input"):
        check_outputs([TABLE], "--out", (".csv",), [3, None, "", "no\0file", "labels.csv"])


def test_a_link_stays_and_its_target_is_the_output():
    TABLE.symlink_to("paper/results")
    write(TABLE, "first")
    write(TABLE, "second")
    assert TABLE.is_symlink()
    assert Path("paper/results").read_text() == "second"


def test_two_writers_of_one_output_each_put_a_whole_file_there():
    with writing(TABLE) as slow:
        slow.write_text("slow")
        write(TABLE, "quick")
        assert TABLE.read_text() == "quick"
    assert TABLE.read_text() == "slow"
    assert is_own(TABLE)


def test_a_write_that_fails_leaves_the_earlier_output():
    def fail():
        with writing(TABLE) as draft:
            draft.write_text("a part")
            raise KeyboardInterrupt

    write(TABLE)
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [path.read_text() for path in Path().iterdir()] == ["ours"]


def test_without_a_ledger_an_output_is_written_once(monkeypatch, caplog):
    Path("file").touch()
    monkeypatch.setattr("platformdirs.user_state_path", lambda _: Path("file").absolute())
    write(TABLE)
    assert "XDG_STATE_HOME" in caplog.text
    with pytest.raises(UserError, match="would replace"):
        write(TABLE)
