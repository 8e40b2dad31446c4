"""What an earlier release stored opens in this one. Never store a format's runs again to pass."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from store_runs import STORED, TRAINED, outputs

import holdover
from holdover.runs.folder import FORMAT, RunFolder


@pytest.fixture(params=range(1, FORMAT + 1), ids="format{}".format)
def stored(request):
    return STORED / f"format{request.param}"


def expected(stored, name):
    return json.loads((stored / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", [*TRAINED, "darknet"])
def test_a_stored_run_gives_the_outputs_that_it_gave(name, stored, moved, cli):
    path, _ = moved(name, stored)
    assert_allclose(outputs(holdover.load(path)), expected(stored, name)["outputs"], atol=1e-4)
    assert "kernel" in cli("inspect", path).out


@pytest.mark.parametrize("name", TRAINED)
def test_a_stored_run_trains_on_as_it_would_have(name, stored, moved):
    """To within rounding: the processor and JAX may be others than those that it began with."""
    path, data = moved(name, stored)
    log = holdover.resume(path, "epochs=2", *data).metrics
    wanted = expected(stored, name)["next_epoch"]
    assert log.epoch.tolist() == [1, 2]
    assert log.iloc[-1][list(wanted)].to_dict() == pytest.approx(wanted, rel=1e-2)


def test_a_stored_sweep_runs_the_job_that_it_had_left(stored, moved, cli):
    path, _ = moved("sweep", stored)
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
