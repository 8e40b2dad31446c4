"""Each fault gets a clear message, and the last good checkpoint survives it.

A faulty environment, a diverging agent and a second job are in api/test_resume.py.
"""

import os
import subprocess
from pathlib import Path

import crashes
import forked
import pytest
from harness.small_runs import SMALL_RUNS
from PIL import Image

import holdover


def slow(*cases):
    """The loop that handles a fault is the same for all tasks, so `make test` tries only some."""
    values = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*each, marks=pytest.mark.slow) for each in values]


def ending_of(job):
    """The exit status and the last line of a process that must show no traceback."""
    said = job.communicate()[1]
    assert "Traceback" not in said, said
    return job.returncode, said.splitlines()[-1]


@pytest.mark.parametrize("name", ["agent", "batch-norm CNN", *slow("diffusion")])
def test_a_run_that_is_killed_at_random_ends_like_an_unbroken_one(name):
    assert crashes.crash(name, kills=2, seed=0)[crashes.COMPARED] >= 1


@pytest.mark.parametrize("name", ["classify", "detect", "reinforce", *slow("diffuse")])
def test_a_flipped_bit_and_a_truncation_cost_one_epoch(name, moved, cli, assert_same_run):
    path, data = moved(name)
    holdover.resume(path, "epochs=2", *data)
    subprocess.run(["cp", "-r", path, "unbroken"], check=True)
    for damage in lambda old: old[:-1] + bytes([old[-1] ^ 1]), lambda old: old[: len(old) // 2]:
        last = max(path.glob("checkpoints/*"), key=lambda folder: int(folder.name))
        file = max(last.glob("trainer/**/d/*"), key=lambda file: file.stat().st_size)
        file.write_bytes(damage(file.read_bytes()))
        assert f"{last.name} is damaged; falling back" in cli("resume", path).err
        assert_same_run(path, "unbroken")


@pytest.mark.parametrize("name", ["classify", "detect", "diffuse"])
def test_one_changed_pixel_is_refused(name, moved, cli):
    path, data = moved(name)
    photo = Image.open(file := path.parent / "photos/red/0.png")
    photo.putpixel((0, 0), (255, 255, 255))
    photo.save(file)
    refused = cli("resume", path, "epochs=2", *data)
    assert (refused.code, "not those that the run began with" in refused.err) == (2, True)
    assert holdover.load(path).epoch == 1


@pytest.mark.parametrize(
    ("name", "room"),
    [
        ("reinforce", 100),
        ("reinforce", 2500),
        *slow(("classify", 2500), ("detect", 2500), ("diffuse", 2500)),
    ],
)
def test_a_disk_that_fills_up(name, room, moved):
    """The kernel refuses each file's bytes past `room`: run.json's, or else a checkpoint's."""
    path, data = moved(name)
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))\n"
    limit += "import jax; jax.config.update('jax_persistent_cache_min_compile_time_secs', 1000)"
    code, said = forked.finished("resume", path, "epochs=2", *data, first=limit)
    line = said.splitlines()[-1]
    assert (code, "File too large" in line, path.name in line) == (1, True, True), line
    assert holdover.load(path).epoch == 1
    assert holdover.resume(path, "epochs=2", *data).metrics.epoch.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["reinforce", *slow("classify", "detect", "diffuse")])
def test_a_read_only_run_can_be_read_and_not_resumed(name, moved, spawn):
    obeying = ("setpriv", "--bounding-set=-dac_override") * (os.getuid() == 0)  # root would not
    path, _ = moved(name)
    subprocess.run(["chmod", "-R", "a-w", path], check=True)
    resuming, reading = (spawn(c, path, under=obeying) for c in ("resume", "inspect"))
    code, line = ending_of(resuming)
    assert (code, "cannot write to" in line) == (2, True), line
    assert "kernel" in reading.communicate()[0]


@pytest.mark.parametrize("name", ["classify", *slow("detect", "diffuse")])
def test_a_diverging_loss_leaves_the_epoch_before(name, moved, cli):
    moved(name)
    (photos,) = Path().glob("*/photos")
    sudden = ("schedule=multistep", "schedule.stepvalues=[1epochs]", "schedule.gamma=1e38")
    settings = (*SMALL_RUNS[name].split(), f"data.path={photos}", *sudden, "schedule.warmup=0")
    settings += ("checkpoint.every=1",)
    failed = cli("train", *settings, "run_dir=run")
    assert (failed.code, "diverged in epoch 2" in failed.err) == (1, True), failed.err
    assert holdover.load("run").epoch == 1


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("run.json", '"format": 1', '"format": null'),
        ("run.json", '"jobs": 1', '"jobs": "1"'),
        ("run.json", '"threads"', '"thread"'),
        ("spec.json", '"spaces"', '"space"'),
    ],
)
def test_a_file_that_was_edited_into_nonsense_is_named(name, old, new, moved, cli):
    path, _ = moved("reinforce")
    (path / name).write_text((path / name).read_text().replace(old, new))
    command = "resume" if name == "run.json" else "eval"
    assert f"{name} is damaged" in cli(command, path).refusal()
