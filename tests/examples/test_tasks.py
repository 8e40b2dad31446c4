"""The examples of a task, a metric and a callback, used as docs/extending.md says."""

import json
import signal

import forked
import numpy as np
import onnxruntime
import pytest

import holdover


@pytest.fixture(scope="module")
def examples(root):
    return root / "examples"


@pytest.fixture(scope="module")
def sweep(examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sorting") / "sweep"
    arguments = ["-cd", str(examples), "experiment=sorting", "seed=0,1", f"run_dir={folder}"]
    assert holdover.cli.main(["train", "-m", *arguments]) == 0
    return folder


def test_the_sorting_task_learns_and_gets_every_command(sweep, examples, cli, monkeypatch):
    run = holdover.load(sweep / "0", trust=True)
    assert run.metrics.test_sorted.iloc[-1] > 0.9
    logits = run.model.apply(run.variables, np.array([[3, 1, 4, 1, 5, 9]]))
    assert logits.argmax(-1).tolist() == [[1, 1, 3, 4, 5, 9]]
    scores = json.loads(cli("eval", run.path, "--trust", "--json").out)
    assert scores["test_sorted"] == run.metrics.test_sorted.iloc[-1]
    assert run.evaluate("test_cases=3")["test_sorted"] * 3 in (2, 3)
    assert "places" in cli("inspect", run.path, "--trust").out
    assert cli("export", run.path, "--trust", "--out", "sorter.onnx").code == 0
    session = onnxruntime.InferenceSession("sorter.onnx")
    (exported,) = session.run(None, {"digits": np.int32([[3, 1, 4, 1, 5, 9]])})
    np.testing.assert_allclose(exported, logits, atol=1e-4)
    row = json.loads(cli("compare", sweep, "--format", "json").out)[0]
    assert (row["value"], row["runs"]) == ("val_sorted", 2)
    monkeypatch.setattr("holdover.machine.bench.measure.SECONDS", 0.005)
    assert (
        json.loads(cli("bench", "-cd", examples, "experiment=sorting", "--json").out)["flops"] > 0
    )


def test_the_sorting_task_survives_a_kill_with_the_same_bits(sweep, examples, assert_same_run):
    with forked.started("train", "-cd", examples, "experiment=sorting", "run_dir=run") as (
        job,
        said,
    ):
        next(line for line in said if line.startswith("epoch 2"))
        job.kill()
        job.join()
    assert job.exitcode == -signal.SIGKILL
    assert holdover.load("run", trust=True).epoch < 5
    assert_same_run(holdover.resume("run", trust=True).path, sweep / "0")


def test_the_calibration_error_on_literal_values_and_in_a_run(examples, monkeypatch):
    monkeypatch.syspath_prepend(examples)
    from calibration import calibration_error

    # Two answers at 0.95 of which one is right, and two right ones at 0.65.
    logits = np.log([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    assert calibration_error(logits, np.array([0, 1, 1, 1])) == pytest.approx((0.45 + 0.35) / 2)
    small = ("model=gru", "model.strips=1", "model.hidden=8", "epochs=2")
    run = holdover.train("experiment=digits_calibrated", *small, config_dir=examples)
    assert run.evaluate()["ece"] == run.metrics.test_ece.iloc[-1]
    best = holdover.load(run, checkpoint="best", trust=True)
    assert best.epoch == run.metrics.val_ece.idxmin() + 1
