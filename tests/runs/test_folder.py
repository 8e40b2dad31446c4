"""A run folder that someone else prepared, or that has lost some of its files."""

import hashlib
import os
import sys
from pathlib import Path

import pytest

from holdover.errors import UserError
from holdover.report.training import Events
from holdover.runs.files import is_intact, sync, write_atomically
from holdover.runs.folder import RunFolder, owner_mark


@pytest.fixture
def run():
    folder = RunFolder(Path("run").absolute())
    folder.create({"checkpoint": {"every": 3}}, {}, {"main_metrics": ["return"]})
    return folder


@pytest.fixture
def victim():
    """A file outside the run, which must be alone in its folder and unchanged after the test."""
    (file := Path("home/thesis.txt").absolute()).parent.mkdir()
    file.write_text("{}")
    yield file
    assert [(path.name, path.read_text()) for path in file.parent.iterdir()] == [(file.name, "{}")]


def link(run, name, target):
    (path := run.path / name).parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("config.yaml", RunFolder.config),
        ("spec.json", RunFolder.metadata),
        ("run.json", RunFolder.info),
        ("metrics.jsonl", RunFolder.rows),
        ("checkpoints", RunFolder.checkpoints.fget),
        ("checkpoints/4", RunFolder.checkpoints.fget),
        ("checkpoints/4/model/d/0", RunFolder.checkpoints.fget),
    ],
)
def test_only_trust_reads_through_a_link_that_leads_out(name, read, run, victim):
    link(run, name, victim)
    with pytest.raises(UserError, match=r"leads out of .* --trust"):
        read(run)
    read(RunFolder(run.path, trust=True))


def test_a_run_cannot_pass_off_the_folder_above_it_as_its_checkpoints(run):
    (run.path / owner_mark(run.path)).touch()
    link(run, "checkpoints", "..")
    with pytest.raises(UserError, match="leads out"), run.lock():
        pass


def test_a_link_inside_the_run_is_followed_and_a_pipe_is_refused(run):
    (run.path / "spec.json").rename(run.path / "kept.json")
    link(run, "spec.json", "kept.json")
    assert run.metadata() == {}
    os.mkfifo(run.log)
    with pytest.raises(UserError, match="neither a file nor a folder"):
        run.rows()


@pytest.mark.parametrize(
    "name", [".lock", ".draft-run.json", "samples", "profile/plugins/profile", "checkpoints"]
)
@pytest.mark.parametrize("target", ["thesis.txt", ".", "absent"])
def test_a_run_with_a_link_that_leads_out_is_not_written(name, target, run, victim):
    link(run, name, victim.parent / target)
    with pytest.raises(UserError, match="leads out"), run.lock():
        pass


def test_even_with_trust_a_write_replaces_a_link_and_spares_its_target(run, victim):
    for name in ".lock", "metrics.jsonl", "curves.png":
        link(run, name, victim)
    link(run, "tensorboard", victim.parent)
    trusted = RunFolder.open(run.path, trust=True)
    with trusted.lock(), trusted.running():
        trusted.rewind_log(0)
        trusted.append_row({"epoch": 1})
        write_atomically(trusted.curves, "a picture")
        Events(trusted.events).close()
    assert not any(path.is_symlink() for path in run.path.iterdir())


@pytest.mark.parametrize("name", ["model/../../home/thesis.txt", "{victim}", "model/{victim}"])
def test_a_checksum_of_a_file_outside_is_damage(name, run, victim):
    (run.path / "model").mkdir()
    name = name.format(victim=victim)
    (run.path / "SHA256SUMS").write_text(f"{hashlib.sha256(b'{}').hexdigest()}  {name}\n")
    assert not is_intact(run.path, Path(name).parts[0])


@pytest.mark.parametrize("name", ["x" * 300, os.fsdecode(b"caf\xe9")])
def test_a_name_that_cannot_work_is_refused_before_anything_is_written(name):
    with pytest.raises(UserError, match="run_dir: cannot use"):
        RunFolder(Path(name)).refuse_if_taken()


def log(run, epochs, **values):
    for epoch in range(1, epochs + 1):
        run.append_row({"epoch": epoch, **values})


@pytest.mark.parametrize(
    ("status", "epochs", "values"),
    [("finished", 1, {}), ("running", 4, {}), ("interrupted", 2, {"return": 0.5})],
)
def test_a_run_that_had_saved_does_not_start_again(status, epochs, values, run):
    log(run, epochs, **values)
    run.update_info(status=status)
    with pytest.raises(UserError, match=r"checkpoints in .* are gone"):
        run.check_resumable(None)


def test_a_run_that_was_killed_before_its_first_save_starts_again_and_says_so(run, caplog):
    log(run, 3)
    run.check_resumable(None)
    assert run.rewind_log(0) == []
    assert "begins anew" in caplog.text


def test_a_log_that_is_gone_or_cut_short_is_named(run):
    with pytest.raises(UserError, match=r"metrics\.jsonl is gone"):
        run.check_resumable(2)
    log(run, 1)
    with pytest.raises(UserError, match="has only 1 of 2 epochs"):
        run.check_resumable(2)


def test_going_back_further_than_a_kill_explains_keeps_the_old_log(run, caplog):
    log(run, 9)
    before = run.log.read_text()
    assert len(run.rewind_log(2)) == 2
    assert (run.path / "metrics.jsonl.until-9").read_text() == before
    assert "goes back to epoch 2" in caplog.text


def test_on_windows_no_folder_is_opened_and_a_file_is_opened_for_writing(run, monkeypatch):
    opened, os_open = [], os.open
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(os, "open", lambda *how: opened.append(how) or os_open(*how))
        sync(run.path)
        sync(run.path / "run.json")
    assert opened == [(run.path / "run.json", os.O_RDWR)]
