"""Sweeps on the real Slurm of scripts/with-slurm, which `make test-slurm` starts.

It has two nodes of four cores, and keeps no accounts.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
import uuid
from contextlib import chdir
from pathlib import Path

import pytest

import holdover
from holdover.runs.folder import RunFolder
from holdover.sweeps.plan import SweepFolder

pytest.importorskip("submitit")  # now: its first import closes log streams that a test has replaced
pytestmark = pytest.mark.slurm

HOLDOVER = Path(sys.executable).with_name("holdover")
# With no checkpoint due before the end, only one that a signal has asked for can be resumed.
UNSAVED = ["checkpoint.every=9", "eval.every=9"]
DIGITS = ["experiment=digits", "epochs=2", "batch_size=256"]  # Few steps are quick on a busy CPU.
DIFFUSION = ["experiment=diffusion_digits", "model=mlp", "model.depth=1", "epochs=2"]
DIFFUSION += ["sample.steps=2", "eval.samples=32", "batch_size=256"]


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def status(path):
    return RunFolder(Path(path)).is_run() and RunFolder.open(path).info()["status"]


def logs(job=""):
    return "".join(path.read_text() for path in Path("s/.submitit").rglob(f"{job}*_log.err"))


def ending(driver, code=0):
    err = driver.communicate(timeout=200)[1]
    assert driver.returncode == code, err + logs()
    assert "Traceback" not in err + logs()
    return err


def update(job, change):
    return subprocess.run(["scontrol", "update", f"JobId={job}", change]).returncode == 0


def preempt_all():
    run("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")


class Slurm:
    """One test's jobs, which it knows by their name."""

    def __init__(self):
        self.name = f"test-{uuid.uuid4().hex}"
        options = [f"name={self.name}", "cpus_per_task=1"]
        self.launcher = ["hydra/launcher=submitit_slurm", *self.options(*options), "run_dir=s"]

    def options(self, *options):
        return [f"hydra.launcher.{option}" for option in options]

    def jobs(self, field):
        """A field of every job that was submitted, in their order."""
        which = [f"--name={self.name}", "--array", "--states=all", "--sort=i"]
        return run("squeue", "--noheader", *which, f"--Format={field}:200").split()


@pytest.fixture
def slurm():
    conf = Path(os.environ.get("SLURM_CONF", os.devnull)).read_text()
    assert "ClusterName=holdover-test" in conf, "these need their own Slurm: make test-slurm"
    yield Slurm()
    run("scancel", f"--user={os.getuid()}")


@pytest.fixture
def assert_as_local(cli, assert_same_run):
    """Asserts that the sweep in `s` has the bits of one that runs here, and is never disturbed."""

    def check(*arguments):
        Path("local").mkdir()
        for act in Path().glob("*.json"):  # An act that has happened does not happen again.
            Path("local", act.name).touch()
        with chdir("local"):
            assert cli("train", "-m", *arguments, "run_dir=s").code == 0
        ours, theirs = (SweepFolder.at(path).plan().jobs for path in ("s", "local/s"))
        assert [job.label for job in ours] == [job.label for job in theirs]
        for job in ours:
            assert status(f"s/{job.folder}") == "finished"
            assert_same_run(f"s/{job.folder}", f"local/s/{job.folder}")
        assert not list(Path("s").rglob("*_submitted.pkl"))

    return check


def test_a_grid_is_one_array_with_the_ready_settings(cli, slurm, assert_as_local, monkeypatch):
    grid = [*DIGITS, "epochs=1", "seed=0,1"]
    monkeypatch.setenv("TOKEN", "sesame")
    setup = slurm.options("setup=['echo ${oc.env:TOKEN} >token']", "partition=absent")
    refused = cli("train", "-m", *grid, *slurm.launcher, *setup)
    assert refused.code == 1
    assert "invalid partition" in refused.err.splitlines()[-1]
    assert cli("resume", "s", "--trust", *slurm.options("partition=main")).code == 0
    assert len(set(slurm.jobs("ArrayJobID"))) == 1
    assert slurm.jobs("TimeLimit,MinMemory") == ["4:00:00", "16G"] * 2
    assert Path("token").read_text() == "sesame\n"
    assert not any(b"sesame" in x.read_bytes() for x in Path("s").rglob("*") if x.is_file())
    assert_as_local(*grid)


def test_until_decided_submits_an_array_a_round(cli, job, slurm, assert_as_local):
    sweep = [*job, "epochs=1", "bonus=0,50", "hydra/sweeper=until_decided"]
    sweep += ["hydra.sweeper.min_seeds=2", "hydra.sweeper.max_seeds=4"]
    said = cli("train", "-m", *sweep, *slurm.launcher).err
    assert "Decided: bonus=50 is the best, and leads by 50 in score.\nIt took 8 of" in said
    assert len(set(slurm.jobs("ArrayJobID"))) == 2
    assert_as_local(*sweep)


@pytest.mark.parametrize(
    ("partition", "acts"), [("main", "linger"), ("grace", "linger,nothing"), ("cancel", "linger")]
)
def test_a_preempted_job_saves_and_carries_on(
    spawn, job, slurm, tripped, assert_as_local, partition, acts
):
    sweep = [*job, *UNSAVED, f"act={acts}"]
    driver = spawn("train", "-m", *sweep, *slurm.launcher, *slurm.options(f"partition={partition}"))
    tripped("linger", driver)
    until(lambda: slurm.jobs("State").count("RUNNING") == 1)
    preempt_all()
    ending(driver)
    assert "Resuming after epoch 1" in logs()
    assert slurm.jobs("RestartCnt")[0] == "1"
    assert_as_local(*sweep)


def test_a_job_that_is_out_of_time_saves_and_carries_on(
    spawn, job, slurm, tripped, assert_as_local
):
    sweep = [*job, *UNSAVED, "act=linger,linger_on"]
    driver = spawn("train", "-m", *sweep, *slurm.launcher)
    tripped("linger", driver)
    tripped("linger_on", driver)
    noticed, ended = slurm.jobs("JobArrayID")
    # Slurm looks at the limits twice a minute. It gives one job notice, and ends the other.
    until(lambda: update(noticed, "EndTime=now+100"))
    until(lambda: update(ended, "EndTime=now"))  # It is refused if a second begins meanwhile.
    until(lambda: slurm.jobs("RestartCnt") == ["1", "1"])
    until(lambda: update(noticed, "TimeLimit=240") and update(ended, "TimeLimit=240"))
    ending(driver)
    assert logs().count("Resuming after epoch 1") == 2
    assert ["DUE TO TIME LIMIT" in logs(each) for each in (noticed, ended)] == [False, True]
    assert slurm.jobs("RestartCnt") == ["1", "1"]
    assert_as_local(*sweep)


def test_jobs_that_are_cancelled_or_killed_end_no_other_and_resume(
    cli, spawn, job, slurm, tripped, assert_as_local
):
    """The kernel ends a process that is out of memory with SIGKILL."""
    sweep = [*job, "act=linger,SIGKILL,raise,nothing"]
    driver = spawn("train", "-m", *sweep, *slurm.launcher)
    tripped("linger", driver)
    run("scancel", slurm.jobs("JobArrayID")[0])
    said = ending(driver, code=1)
    assert "job 0 (act=linger): its process ended early (CANCELLED)" in said
    assert "job 1 (act=SIGKILL): its process ended early (FAILED)" in said
    assert "the rope broke" in said
    assert [status(f"s/{n}") for n in (0, 2, 3)] == ["interrupted", "failed", "finished"]
    assert slurm.jobs("RestartCnt") == ["0"] * 4
    assert cli("resume", "s", "--trust").code == 0
    assert len(slurm.jobs("State")) == 4 + 3
    assert_as_local(*sweep)


def test_ctrl_c_makes_the_jobs_save_and_empties_the_queue(
    cli, spawn, job, slurm, tripped, assert_as_local
):
    sweep = [*job, *UNSAVED, "act=linger,nothing"]
    driver = spawn("train", "-m", *sweep, *slurm.launcher, *slurm.options("array_parallelism=1"))
    tripped("linger", driver)
    driver.send_signal(signal.SIGINT)
    ending(driver, code=128 + signal.SIGINT)
    assert slurm.jobs("State") == ["CANCELLED"] * 2
    assert [status("s/0"), status("s/1")] == ["interrupted", False]
    assert "Resuming after epoch 1" in cli("resume", "s", "--trust", "hydra/launcher=basic").err
    assert_as_local(*sweep)


def test_a_sweep_inside_an_allocation_passes_none_of_it_on(job, slurm, assert_as_local):
    sweep = [*job, "act=look"]
    inner = [HOLDOVER, "train", "-m", *sweep, *slurm.launcher]
    cache = ["env", "-u", "JAX_COMPILATION_CACHE_DIR", f"HOLDOVER_CACHE={Path.cwd()}/cache"]
    outer = ["--array=3", "--ntasks=2", "--mem-per-cpu=100", "--output=driver.log"]
    run("sbatch", *outer, "--wrap", shlex.join(map(str, [*cache, *inner])) + "; echo $? >code")
    until(Path("code").exists)
    assert Path("code").read_text() == "0\n", Path("driver.log").read_text() + logs()
    seen = json.loads(Path("look.json").read_text())
    assert seen["environment"]["SLURM_NTASKS"] == "1"
    assert not [key for key in seen["environment"] if "ARRAY" in key or "MEM_PER_CPU" in key]
    assert Path(seen["compiled"]).parent == Path("cache/compiled").resolve()  # set on the node
    assert_as_local(*sweep)


def test_a_sweep_outlives_its_terminal(spawn, job, slurm, tripped, assert_as_local):
    sweep = [*job, "act=nothing,wait,look"]
    options = *slurm.launcher, *slurm.options("array_parallelism=1")
    # Where the tests themselves run under nohup, the driver would ignore the signal too.
    driver = spawn("train", "-m", *sweep, *options, under=("env", "--default-signal=HUP"))
    tripped("wait", driver)
    driver.send_signal(signal.SIGHUP)
    ending(driver, code=-signal.SIGHUP)
    assert slurm.jobs("State") == ["COMPLETED", "RUNNING", "PENDING"]
    # A user's own defaults for squeue must hide no job.
    driver = spawn("resume", "s", "--trust", env=os.environ | {"SQUEUE_PARTITION": "urgent"})
    assert any("Slurm still has 2" in line for line in driver.stderr)
    Path("go").touch()
    assert "Finished 3 of 3" in ending(driver)
    assert len(slurm.jobs("State")) == 3
    assert_as_local(*sweep)


def test_a_resume_with_changes_replaces_the_jobs_that_slurm_still_has(
    cli, spawn, job, slurm, tripped, assert_as_local
):
    sweep = [*job, "act=linger,nothing"]
    driver = spawn("train", "-m", *sweep, *slurm.launcher, *slurm.options("array_parallelism=1"))
    tripped("linger", driver)
    driver.kill()
    driver.wait()
    assert cli("resume", "s", "--trust", "epochs=3", "hydra/launcher=basic").code == 0
    assert slurm.jobs("State") == ["CANCELLED"] * 2
    assert_as_local(*sweep, "epochs=3")


def test_objects_from_python_travel_to_the_nodes(job, own, slurm, assert_same_run):
    def paying(amount):
        return lambda: amount

    choices = {"config_dir": own, "reward": {"little": paying(1.0), "much": paying(5.0)}}
    found = holdover.sweep(*job[2:], *slurm.launcher, **choices)
    local = holdover.sweep(*job[2:], "run_dir=local", **choices)
    assert found.labels == ["reward=little", "reward=much"]
    little, much = (each.metrics.score.iloc[-1] for each in found.runs)
    assert much - little == pytest.approx(4)
    for ours, theirs in zip(found.runs, local.runs, strict=True):
        assert_same_run(ours.path, theirs.path)


def assert_as_one_process(cli, settings, *paths):
    assert cli("train", *settings, "run_dir=alone").code == 0
    expected = RunFolder.open("alone").rows()[-1]["val_loss"]
    for folder in map(RunFolder.open, paths):
        assert "in 2 processes" in folder.info()["device"]
        assert folder.rows()[-1]["val_loss"] == pytest.approx(expected, abs=1e-3)


def test_two_nodes_train_digits_and_carry_on_after_preemption(
    cli, spawn, own, slurm, tripped, assert_same_run
):
    two = [*DIGITS, "distributed=true"]
    run("srun", "--nodes=2", HOLDOVER, "train", *two, "run_dir=by-srun")
    lingering = ["--config-dir", own, "callbacks=[{_target_:toy.linger}]"]
    options = slurm.options("nodes=2", "partition=grace")
    driver = spawn("train", "-m", *two, *lingering, *slurm.launcher, *options)
    tripped("linger", driver)
    preempt_all()
    ending(driver)
    assert slurm.jobs("NumNodes,RestartCnt") == ["2", "1"]
    assert logs().count("Resuming after epoch 1") == 1
    assert_same_run("s/0", "by-srun")
    assert_as_one_process(cli, DIGITS, "by-srun", "s/0")


def test_two_tasks_of_one_node_train_a_diffusion_model(cli, slurm, assert_same_run):
    two = [*DIFFUSION, "distributed=true"]
    addresses = [f"JAX_COORDINATOR_{each}=127.0.0.1:7700" for each in ("ADDRESS", "BIND_ADDRESS")]
    run("env", *addresses, "srun", "--ntasks=2", HOLDOVER, "train", *two, "run_dir=by-srun")
    assert cli("train", "-m", *two, *slurm.launcher, *slurm.options("tasks_per_node=2")).code == 0
    assert_same_run("s/0", "by-srun")
    assert_as_one_process(cli, DIFFUSION, "by-srun", "s/0")
