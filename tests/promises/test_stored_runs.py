"""What an earlier release stored opens in this one. Never store a format's runs again to pass."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness.small_runs import SMALL_AGENTS, SMALL_RUNS, SMALL_VARIANTS
from numpy.testing import assert_allclose
from store_runs import STORED, outputs

import holdover
from holdover.config.compose import conf_folder
from holdover.runs.folder import FORMAT, RunFolder

RUNS = sorted(path.parent for path in STORED.glob("*/*/run.json"))
TRAINED = [path for path in RUNS if path.name != "darknet"]


def named(path):
    return str(path.relative_to(STORED))


def test_every_task_has_a_run_in_todays_format():
    tasks = {path.stem for path in (conf_folder() / "task").glob("[!_]*.yaml")}
    stored = {path.name for path in TRAINED if RunFolder(path).info()["format"] == FORMAT}
    assert tasks == set(SMALL_RUNS)
    assert stored == {*tasks, *SMALL_AGENTS, *SMALL_VARIANTS}


def expected(stored, name):
    return json.loads((stored / "expected.json").read_text())[name]


@pytest.mark.parametrize("run", RUNS, ids=named)
def test_a_stored_run_gives_the_outputs_that_it_gave(run, moved, cli):
    name, stored = run.name, run.parent
    path, _ = moved(name, stored)
    assert_allclose(outputs(holdover.load(path)), expected(stored, name)["outputs"], atol=1e-4)
    assert "kernel" in cli("inspect", path).out


@pytest.mark.parametrize("run", TRAINED, ids=named)
def test_a_stored_run_trains_on_as_it_would_have(run, moved):
    """To within rounding: the processor and JAX may be others than those that it began with."""
    name, stored = run.name, run.parent
    path, data = moved(name, stored)
    log = holdover.resume(path, "epochs=2", *data).metrics
    wanted = expected(stored, name)["next_epoch"]
    assert log.epoch.tolist() == [1, 2]
    assert log.iloc[-1][list(wanted)].to_dict() == pytest.approx(wanted, rel=1e-2)


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_sweep_runs_the_job_that_it_had_left(number, moved, cli):
    path, _ = moved("sweep", STORED / f"format{number}")
    assert cli("resume", path).code == 0
    groups = json.loads(cli("compare", path, "--value", "step", "--format", "json").out)
    # Two groups where the second job had another machine than the first.
    assert [group["mean"] for group in groups for _ in range(group["runs"])] == [4, 4]


@pytest.mark.parametrize("command", ["resume", "eval", "inspect", "compare"])
def test_a_newer_format_is_refused_by_name(command, moved, cli):
    path, _ = moved("reinforce")
    RunFolder(path).update_info(format=FORMAT + 1)
    before = {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}
    assert f"format {FORMAT + 1}" in cli(command, path).refusal()
    assert before == {file: file.read_bytes() for file in Path(path).rglob("*") if file.is_file()}


def test_compare_does_not_tell_a_stored_run_from_a_new_one_by_keys_that_are_off(moved, cli):
    old, _ = moved("reinforce")
    new = holdover.resume(shutil.copytree(old, "new"), "epochs=2")
    assert "random_decay" in new.config.rl
    labels = cli("compare", old, new.path, "--value", "step").out
    assert not re.search(r"(rl|replay|env)\.\w+=", labels)
