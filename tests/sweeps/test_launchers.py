import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from holdover.core.checkpoints import Checkpoints
from holdover.runs.folder import RunFolder
from holdover.sweeps import launchers
from holdover.sweeps.job import allocate, visible_gpus
from holdover.sweeps.launchers import relaunched
from holdover.sweeps.plan import Launcher

pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
pytest.importorskip("submitit")  # now: its first import closes log streams that a test has replaced

needs_two_cores = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2,
    reason="needs two cores that a process can be bound to",
)


def status(path):
    return RunFolder.open(path).info()["status"]


@pytest.mark.parametrize(
    ("cores", "gpus", "at_most", "expected"),
    [
        (8, "", 3, [((0, 1), ""), ((2, 3), ""), ((4, 5), "")]),
        (2, "", 9, [((0,), ""), ((1,), "")]),
        (4, "57", 9, [((0, 1), "5"), ((2, 3), "7")]),
        (2, "0123", 2, [((0,), "01"), ((1,), "23")]),
    ],
)
def test_allocations_are_equal_and_disjoint(cores, gpus, at_most, expected):
    found = allocate(range(cores), list(gpus), at_most)
    assert [(each.cores, "".join(each.gpus)) for each in found] == expected


def test_gpus_keep_the_names_that_the_user_made_visible(monkeypatch):
    monkeypatch.setattr("holdover.sweeps.job._count_gpus", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-ab")
    assert visible_gpus() == ["3", "GPU-ab"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert visible_gpus() == ["0", "1"]


@needs_two_cores
def test_joblib_divides_the_machine_and_outlives_a_killed_worker(cli, job, monkeypatch):
    monkeypatch.setattr(launchers, "visible_gpus", lambda: ["95", "97"])
    acts = "act=SIGKILL,look,nothing"
    outcome = cli(
        "train", "-m", *job, acts, "hydra/launcher=joblib", "hydra.launcher.n_jobs=3", "run_dir=s"
    )
    assert outcome.code == 1
    assert "job 0 (act=SIGKILL): its process died of SIGKILL" in outcome.err
    assert "2 at a time, so that each job has a GPU of its own" in outcome.err
    assert [status("s/1"), status("s/2")] == ["finished", "finished"]
    killed, other = (json.loads(Path(f"{act}.json").read_text()) for act in ("SIGKILL", "look"))
    assert [seen["environment"]["CUDA_VISIBLE_DEVICES"] for seen in (killed, other)] == ["95", "97"]
    assert set(killed["cores"]).isdisjoint(other["cores"])
    info = RunFolder.open("s/1").info()
    assert (info["jobs"], info["threads"]) == (2, len(os.sched_getaffinity(0)) // 2)
    assert "epoch 2/2" in Path("s/1.log").read_text()


@pytest.mark.parametrize(
    ("launcher", "signum"),
    [("joblib hydra.launcher.n_jobs=1", signal.SIGTERM), ("submitit_local", signal.SIGINT)],
)
def test_a_signal_makes_the_jobs_save_and_stop(cli, spawn, job, tripped, launcher, signum):
    options = f"hydra/launcher={launcher} act=wait run_dir=s epochs=999".split()
    # A driver that reached for an accelerator, and not just the CPU, would fail to find this one.
    env = os.environ | {"JAX_PLATFORMS": "absent"}
    driver = spawn("train", "-m", *job, *options, "device=cpu", env=env, start_new_session=True)
    tripped("wait", driver)
    assert "another job" in cli("resume", "s", "--trust").refusal()
    # A terminal's Ctrl-C reaches every process, and `kill` only the driver.
    (os.killpg if signum == signal.SIGINT else os.kill)(driver.pid, signum)
    time.sleep(0.5)
    Path("go").touch()
    err = driver.communicate(timeout=60)[1]
    assert (driver.returncode, status("s/0")) == (128 + signum, "interrupted")
    assert "holdover resume s --trust" in err
    assert "Traceback" not in err
    last = Checkpoints(RunFolder.open("s/0").checkpoints).newest_first()[0]
    assert last.position().iterations > 3  # later than the end of the first epoch


def test_a_preempted_job_saves_and_carries_on(cli, spawn, job, tripped, assert_same_run):
    options = ["hydra/launcher=submitit_local", "act=wait", "run_dir=s", "device=cpu"]
    # With no checkpoint due before the end, only the one that the signal asks for can be resumed.
    options += ["checkpoint.every=9", "eval.every=9"]
    driver = spawn("train", "-m", *job, *options)
    worker = tripped("wait", driver)["pid"]
    os.kill(worker, signal.SIGTERM)
    os.kill(worker, signal.SIGUSR2)
    Path("go").touch()
    err = driver.communicate(timeout=120)[1]
    assert driver.returncode == 0, err
    (log,) = Path("s/.submitit").glob("*/*_log.err")
    assert "Resuming after epoch 1" in log.read_text()
    assert status("s/0") == "finished"
    alone = cli("train", *job, "checkpoint.every=9", "eval.every=9", "run_dir=alone")
    assert alone.code == 0
    assert_same_run("s/0", "alone")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_sweeps_in_rounds_work_with_every_launcher(cli, job, launcher):
    common = ["train", "-m", *job, "epochs=1", f"hydra/launcher={launcher}"]
    budget = [f"hydra.sweeper.{each}" for each in ("min_seeds=2", "max_seeds=4")]
    outcome = cli(*common, "hydra/sweeper=until_decided", *budget, "bonus=0,50")
    assert "Decided: bonus=50 is the best, and leads by 50 in score.\nIt took 8 of" in outcome.err
    budget = [f"hydra.sweeper.{each}" for each in ("n_trials=2", "fresh_seeds=2")]
    outcome = cli(*common, "hydra/sweeper=search", *budget, "x=interval(0,1)")
    assert "Of 2 trials (2 complete" in outcome.err
    assert "On 2 fresh seeds" in outcome.err


def test_a_distributed_job_that_could_not_start_is_not_queued(cli):
    sweep = ["train", "-m", "experiment=digits", "distributed=true", "batch_size=48,64"]
    assert "basic gives a job one process" in cli(*sweep).refusal()
    three = ["hydra/launcher=submitit_slurm", "hydra.launcher.nodes=3"]
    assert "3 processes cannot share 64" in cli(*sweep, *three).refusal()


def test_another_launcher_drops_the_stored_options():
    stored = Launcher(name="submitit_slurm", options={"partition": "long"})
    changed = relaunched(stored, ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"])
    assert changed == Launcher(name="joblib", options={"n_jobs": 2})


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("joblib hydra.launcher.backend=threading", "hydra.launcher.backend has no use"),
        ("joblib hydra.launcher.n_jobs=0", "hydra.launcher.n_jobs"),
        ("joblib device=gpu", "no GPU"),
        ("submitit_local hydra.launcher.cpus_per_task=9999", "cpus_per_task"),
        ("submitit_local hydra.launcher.nodes=2", "hydra.launcher.nodes has no use"),
        ("submitit_slurm hydra.launcher.nodes=0", "hydra.launcher.nodes: must be"),
        ("submitit_slurm hydra.launcher.tasks_per_node=2", "add distributed=true"),
        ("submitit_slurm", "no sbatch"),
        ("submitit_local run_dir=100%accuracy", "as a pattern"),
    ],
)
def test_a_launchers_mistake_costs_one_line(cli, job, monkeypatch, mistake, named):
    monkeypatch.setattr(launchers, "visible_gpus", list)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    assert named in cli("train", "-m", *job, *f"hydra/launcher={mistake}".split()).refusal()
    assert list(Path().iterdir()) == []
