"""Promise 1, exact resume, and the part of promise 2 about damaged checkpoints."""

import json
import math
import os
import shutil
import signal
import time
from pathlib import Path

import forked
import jax
import pytest

import holdover
from holdover.core import checkpoints
from holdover.runs.folder import RunFolder


@pytest.fixture(scope="module")
def settings(tiny, my_envs):
    own = ["env.id=Faulty-v0", "agent=sac_auto", "schedule=cosine", "replay.capacity=50"]
    return [*tiny, *own, "epochs=4"]


@pytest.fixture(scope="module")
def unbroken(settings, tmp_path_factory):
    return holdover.train(*settings, f"run_dir={tmp_path_factory.mktemp('unbroken')}").path


@pytest.fixture
def copy(unbroken):
    return Path(shutil.copytree(unbroken, "moved [2]/a\\run (é)"))


def status(path):
    return json.loads(Path(path, "run.json").read_text())["status"]


def kept(path):
    return sorted(int(entry.name) for entry in Path(path, "checkpoints").iterdir())


@pytest.mark.parametrize(
    ("fault", "code", "state"),
    [
        ("SIGKILL 15", -signal.SIGKILL, "running"),  # before the first checkpoint
        ("SIGKILL 78", -signal.SIGKILL, "running"),
        ("SIGTERM 45", 128 + signal.SIGTERM, "interrupted"),
    ],
)
def test_a_run_killed_in_mid_episode_ends_like_an_unbroken_one(
    fault, code, state, settings, unbroken, cli, outside, assert_same_run
):
    own = ("--config-dir", outside, "env.id=my_envs:Faulty-v0", "run_dir=run")
    faulty = f"import os; os.environ['FAULT'] = {fault!r}"
    assert forked.finished("train", *settings, *own, first=faulty)[0] == code
    assert status("run") == state
    assert cli("resume", "run", "--trust").code == 0
    assert status("run") == "finished"
    assert_same_run("run", unbroken)


def test_ctrl_c_saves_in_mid_epoch_and_says_how_to_go_on(
    settings, unbroken, cli, monkeypatch, assert_same_run
):
    monkeypatch.setenv("FAULT", "SIGINT 45")
    stopped = cli("train", *settings, "run_dir=my run")
    assert stopped.code == 130
    assert "holdover resume 'my run'" in stopped.err
    assert kept("my run")[-1] % 3 != 0
    monkeypatch.delenv("FAULT")
    run = holdover.resume("my run")
    assert_same_run(run.path, unbroken)
    assert run.metrics.total_time.is_monotonic_increasing
    assert len(list(run.path.glob("tensorboard/*"))) == 1


def test_hindsight_with_stored_infos_resumes_exactly(tiny, my_envs, assert_same_run):
    settings = [*tiny, "env.id=InfoLine-v0", "replay.her=episode", "agent=td3"]
    settings += ["rl.cycles_per_epoch=4", "rl.updates_per_cycle=3"]  # The delay spans two cycles.
    holdover.train(*settings, "run_dir=whole")
    holdover.train(*settings, "run_dir=halves", "epochs=1")
    holdover.resume("halves", "epochs=2")
    assert_same_run("halves", "whole")


def test_evaluating_and_saving_less_often_does_not_change_training(settings, unbroken):
    run = holdover.train(*settings, "eval.every=3", "eval.episodes=5", "checkpoint.every=9")
    assert run.metrics["return"].notna().tolist() == [False, False, True, True]
    assert run.metrics.critic_loss.equals(holdover.load(unbroken).metrics.critic_loss)


def test_another_seed_gives_another_run(settings, unbroken):
    run = holdover.train(*settings, "seed=1")
    assert (run.metrics.critic_loss != holdover.load(unbroken).metrics.critic_loss).all()


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("part", ["model", "trainer", "replay", "position.json", "SHA256SUMS"])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 9), Path.unlink])
def test_a_damaged_checkpoint_falls_back_with_a_warning(
    part, damage, copy, unbroken, caplog, assert_same_run
):
    place = copy / "checkpoints" / "12" / part
    files = [place] if place.is_file() else [p for p in place.rglob("*") if p.is_file()]
    damage(max(files, key=lambda path: path.stat().st_size))
    holdover.resume(copy)
    assert "12 is damaged; falling back" in caplog.text
    assert_same_run(copy, unbroken)


def test_loading_reads_no_replay_and_falls_back_too(copy, caplog):
    shutil.rmtree(copy / "checkpoints/12/replay")
    assert holdover.load(copy).epoch == 4
    assert not caplog.text
    shutil.rmtree(copy / "checkpoints/12/model")
    assert holdover.load(copy).epoch == 3
    assert "damaged" in caplog.text


def test_with_every_checkpoint_damaged_nothing_is_touched(copy, cli):
    for manifest in copy.glob("checkpoints/*/SHA256SUMS"):
        manifest.unlink()
    log = (copy / "metrics.jsonl").read_text()
    refused = cli("resume", copy)
    assert (refused.code, (copy / "metrics.jsonl").read_text()) == (2, log)
    assert "every checkpoint" in refused.err


def test_what_a_kill_leaves_during_a_save_or_a_log_write_is_cleared(
    copy, unbroken, assert_same_run
):
    (copy / "checkpoints/12").rename(copy / "checkpoints/.draft")
    with (copy / "metrics.jsonl").open("a") as log:
        log.write('{"epoch": 5, "st')
    holdover.resume(copy)
    assert_same_run(copy, unbroken)


def test_a_full_disk_gets_one_line_and_the_last_checkpoint_survives(copy, cli, monkeypatch):
    def full(folder):
        raise OSError(28, "No space left on device")

    before = kept(copy)
    monkeypatch.setattr(checkpoints, "seal", full)
    failed = cli("resume", copy, "epochs=6")
    assert (failed.code, status(copy), kept(copy)) == (1, "failed", before)
    assert "No space left" in failed.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "the arm fell off (my_envs.py, line"),
        ("nan", "the environment gave a reward of nan"),
        ("huge", "the environment gave a reward of 1e+30"),
    ],
)
def test_a_fault_in_training_gets_one_line_and_the_run_goes_on_once_it_is_mended(
    fault, message, settings, unbroken, cli, monkeypatch, assert_same_run
):
    monkeypatch.setenv("FAULT", f"{fault} 75")
    failed = cli("train", *settings, "run_dir=run")
    assert (failed.code, status("run")) == (1, "failed")
    assert message in failed.err.splitlines()[-1]
    monkeypatch.delenv("FAULT")
    assert_same_run(holdover.resume("run").path, unbroken)


def replanned(path):
    return RunFolder.open(path).info()["replanned"]


@pytest.mark.parametrize("is_older", [False, True])
def test_an_extended_run_follows_the_longer_runs_curve_and_says_so(is_older, copy):
    if is_older:
        info = RunFolder.open(copy).info()
        del info["relative_lengths"]
        (copy / "run.json").write_text(json.dumps(info))
    run = holdover.resume(copy, "epochs=6")
    assert (run.config.schedule.horizon, run.config.schedule.max_iter) == (72, 72)
    # Each epoch has 12 updates, and logs the rate of its last.
    cosine = [(1 + math.cos(math.pi * t / 72)) / 2 for t in (59, 71)]
    expected = [run.config.schedule.base_lr * share for share in cosine]
    assert run.metrics.lr[4:].tolist() == pytest.approx(expected, rel=1e-3)
    assert replanned(copy) == ["after epoch 4 of 4"]


def test_an_extended_run_with_a_fixed_rate_is_the_run_that_was_planned_so(tiny, assert_same_run):
    extended, planned = (
        holdover.resume(holdover.train(*tiny), "epochs=3"),
        holdover.train(*tiny, "epochs=3"),
    )
    assert_same_run(extended.path, planned.path)
    assert (extended.config.schedule, replanned(extended)) == (planned.config.schedule, [])


def test_lengths_in_updates_or_epochs_stay_as_typed(tiny):
    typed = ("agent=ddpg", "schedule=poly", "schedule.warmup=3", "schedule.max_iter=2epochs")
    run = holdover.resume(holdover.train(*tiny, *typed, "epochs=1"), "epochs=2")
    assert (run.config.schedule.warmup, run.config.schedule.max_iter) == (3, 24)
    assert replanned(run) == []
    with pytest.raises(holdover.UserError, match="the rate is 0 before epoch 3"):
        holdover.resume(run, "epochs=3")
    assert RunFolder.open(run.path).config()["epochs"] == 2


@pytest.mark.parametrize(
    ("change", "named"),
    [("epochs=3", "4 or more"), ("seed=1", "cannot change seed"), ("epoch=9", "mean epochs")],
)
def test_resume_refuses_what_it_cannot_change(change, named, copy, cli):
    config = (copy / "config.yaml").read_text()
    assert named in cli("resume", copy, change).refusal()
    assert ((copy / "config.yaml").read_text(), status(copy)) == (config, "finished")


def test_two_jobs_cannot_write_one_run(outside, cli):
    walk = ("train", "-cd", outside, "experiment=walk", "eval.every=1000000", "run_dir=run")
    with forked.started(*walk, "epochs=1000000") as (job, said):
        while not Path("run/metrics.jsonl").exists():
            assert job.is_alive(), said.read()
            time.sleep(0.05)
        assert "another job" in cli("resume", "run", "--trust").refusal()
        assert "already holds a run" in cli(*walk).refusal()
        assert job.is_alive()


def test_threads_are_set_before_jax_starts_also_by_a_resume_and_warn_after(tiny, caplog):
    code, said = forked.finished("train", "-m", *tiny, "epochs=1", "threads=37", "run_dir=sweep")
    assert (code, "warning" in said) == (0, False)
    assert RunFolder.open("sweep/0").info()["threads"] == 37
    told = "import holdover, os; holdover.resume('sweep/0'); print(os.environ['PJRT_NPROC'])"
    assert "37" in forked.finished("--help", first=told)[1].splitlines()
    jax.devices()
    holdover.resume("sweep/0")
    assert "asks for 37 and JAX has already started" in caplog.text
