"""`holdover status`, on folders that are written here as a run would leave them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from holdover.runs.folder import RunFolder


def write_run(path, status, epochs, *, planned=10, last=None):
    """Each epoch takes 3 seconds, and each second one is scored."""
    run = RunFolder(Path(path))
    with run.lock():
        run.create({"epochs": planned}, {}, {"status": status, "main_metrics": ["val_accuracy"]})
    for epoch in range(1, epochs + 1):
        row = {"epoch": epoch, "epoch_time": 2, "eval_time": 1, "total_time": 3 * epoch}
        row |= {"val_accuracy": epoch / 10} if epoch % 2 == 0 else {}
        run.append_row(row | (last or {}) if epoch == epochs else row)
    return run


def write_sweep(path, *folders):
    jobs = [{"folder": folder, "label": f"seed={folder}"} for folder in folders]
    Path(path, "sweep.json").write_text(json.dumps({"format": 1, "jobs": jobs}))


@pytest.fixture
def found(cli):
    return lambda *folder: json.loads(cli("status", *folder, "--json").out)


def test_a_run_is_running_only_while_a_process_holds_it(found):
    run = write_run("runs/a", "running", 5)
    with run.lock():
        (now,) = found()
    expected = {"state": "running", "done": 5, "planned": 10, "score": 0.4, "seconds_left": 15}
    assert expected.items() <= now.items()
    assert [(each["state"], each["seconds_left"]) for each in found()] == [("killed", None)]


def test_a_held_out_score_leads_and_a_torn_line_is_passed_over(found):
    run = write_run("a", "finished", 4, last={"test_accuracy": 0.3})
    with run.log.open("a") as log:
        log.write('{"epoch": 5, "val_acc')
    (each,) = found("a")
    assert (each["done"], each["metric"], each["score"]) == (4, "test_accuracy", 0.3)


def test_a_sweep_counts_its_jobs_and_the_time_of_those_that_wait(found, cli):
    write_run("runs/s/0", "finished", 10)
    running = write_run("runs/s/1", "running", 4)
    write_sweep("runs/s", "0", "1", "2", "3")
    with running.lock():
        (sweep,), lines = found(), cli("status").out.splitlines()
    assert [job["state"] for job in sweep["jobs"]] == ["finished", "running", "waiting", "waiting"]
    assert (sweep["done"], sweep["planned"], sweep["seconds_left"]) == (1, 4, 18 + 30 + 30)
    assert " ".join(lines[1].split()) == "runs/s running 1/4 jobs 78 s"
    assert " ".join(lines[3].split()) == "1 running 4/10 epochs val_accuracy 0.4 18 s seed=1"
    assert found()[0]["state"] == "interrupted"


def test_a_damaged_run_hides_no_other_and_odd_names_stay_text(cli, found):
    write_run("runs/9", "failed", 2, last={"val_accuracy": float("nan")})
    write_run("runs/10\x1b[2J", "interrupted", 0)
    (write_run("runs/2", "finished", 1).path / "run.json").write_text("[")
    Path("runs/loop").symlink_to(".")
    assert [each["state"] for each in found()] == ["unreadable", "failed", "interrupted"]
    shown = cli("status").out
    assert "\x1b" not in shown
    assert "val_accuracy not finite" in shown


def test_a_folder_without_runs_gets_one_line(cli):
    assert "there is no folder runs" in cli("status").refusal()
    assert "holds no runs" in cli("status", ".").refusal()


def test_it_loads_no_jax():
    write_run("runs/a", "finished", 1)
    script = "import sys, holdover.cli as c; c.main(['status']); sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
