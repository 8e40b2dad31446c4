import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from holdover.runs.folder import RunFolder
from holdover.sweeps.plan import SweepFolder

pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
rules = pytest.importorskip("holdover.sweeps.cluster")

REFUSING = '#!/bin/sh\ncp "$1" batch-script\necho "sbatch: no such partition" >&2\nexit 1\n'
# Runs each task of the array to its end, as a cluster with nothing else to do would.
SBATCH = """#!/bin/sh
cp "$1" batch-script
export SLURM_ARRAY_JOB_ID=7 SLURM_NTASKS=1 SLURM_JOB_NUM_NODES=1 SLURM_PROCID=0 SLURM_NODEID=0
export SLURM_LOCALID=0
for task in $(seq 0 "$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$1")"); do
  SLURM_JOB_ID=7$task SLURM_ARRAY_TASK_ID=$task sh -c "sleep 1; bash '$1'" >>slurm.log 2>&1 &
done
echo Submitted batch job 7
"""
SRUN = '#!/bin/sh\nshift 5\nexec "$@"\n'


@pytest.fixture
def slurm(monkeypatch):
    """Puts stand-ins for Slurm's commands in front of any real ones."""

    def install(**scripts):
        Path("bin").mkdir(exist_ok=True)
        idle = dict.fromkeys(("sacct", "scancel", "scontrol", "squeue"), "#!/bin/sh\n")
        for name, text in {**idle, "sbatch": SBATCH, "srun": SRUN, **scripts}.items():
            Path("bin", name).write_text(text)
            Path("bin", name).chmod(0o755)
        monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)

    return install


@pytest.fixture
def hurried(monkeypatch):
    """Each look at the clock finds that half a minute has passed."""
    clock = iter(range(0, 10**6, 30))
    hurrying = vars(time) | {"monotonic": lambda: next(clock)}
    monkeypatch.setattr(rules, "time", SimpleNamespace(**hurrying))


def printing(*lines):
    return "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines)


def sacct(*rows):
    return printing("JobID|State|NodeList", *(f"{row}|node1" for row in rows))


def is_ever_over(job="7_1"):
    states = rules.JobStates("7")
    return any(states.is_over(job) for _ in range(5))


def status(path):
    return RunFolder.open(path).info()["status"]


def test_slurm_gets_one_array_with_the_ready_settings(cli, job, slurm, monkeypatch):
    slurm()
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")  # as if the driver were a Slurm job itself
    monkeypatch.setenv("HOLDOVER_CACHE", str(Path("cache").resolve()))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    options = ["hydra/launcher=submitit_slurm", "hydra.launcher.partition=short", "run_dir=s"]
    outcome = cli("train", "-m", *job, "act=raise,look", *options)
    assert (outcome.code, status("s/0"), status("s/1")) == (1, "failed", "finished")
    assert "the rope broke" in outcome.err
    script = Path("batch-script").read_text()
    for flag in ("array=0-1", "partition=short", "time=240", "signal=USR2@120", "mem=16GB"):
        assert f"#SBATCH --{flag}" in script
    seen = json.loads(Path("look.json").read_text())
    assert "SLURM_MEM_PER_CPU" not in seen["environment"]
    assert Path(seen["compiled"]).parent == Path("cache/compiled").resolve()  # set on the node


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "submitit_slurm"])
def test_sweeps_in_rounds_work_with_every_launcher(cli, job, slurm, launcher):
    slurm()
    common = ["train", "-m", *job, "epochs=1", f"hydra/launcher={launcher}"]
    budget = [f"hydra.sweeper.{each}" for each in ("min_seeds=2", "max_seeds=4")]
    outcome = cli(*common, "hydra/sweeper=until_decided", *budget, "bonus=0,50")
    assert "Decided: bonus=50 is the best, and leads by 50 in score. It took 8 of" in outcome.err
    budget = [f"hydra.sweeper.{each}" for each in ("n_trials=2", "fresh_seeds=2")]
    outcome = cli(*common, "hydra/sweeper=search", *budget, "x=interval(0,1)")
    assert "Of 2 trials (2 complete" in outcome.err
    assert "On 2 fresh seeds" in outcome.err


def test_a_refused_array_can_be_submitted_again(cli, job, slurm):
    slurm(sbatch=REFUSING)
    options = ["hydra/launcher=submitit_slurm", "hydra.launcher.qos=low", "run_dir=s"]
    outcome = cli("train", "-m", *job, "seed=0,1", *options)
    assert outcome.code == 1
    assert "no such partition" in outcome.err.splitlines()[-1]
    cli("resume", "s", "--trust", "hydra.launcher.partition=long")
    script = Path("batch-script").read_text()
    assert "--partition=long" in script
    assert "--qos=low" in script
    assert SweepFolder.at("s").plan().launcher.options["partition"] == "long"


@pytest.mark.parametrize(
    ("option", "flags"),
    [
        ("mem_per_cpu=2G", {"mem-per-cpu=2G", "cpus-per-task=4"}),
        ("mem_per_gpu=8G", {"mem-per-gpu=8G", "cpus-per-task=4"}),
        ("cpus_per_gpu=6", {"mem=16GB", "cpus-per-gpu=6"}),
        ("additional_parameters={mem-per-cpu:3G}", {"mem-per-cpu=3G", "cpus-per-task=4"}),
    ],
)
def test_our_defaults_give_way_to_what_slurm_refuses_beside_them(cli, job, slurm, option, flags):
    slurm(sbatch=REFUSING)
    options = ["hydra/launcher=submitit_slurm", "hydra.launcher.gpus_per_task=1"]
    cli("train", "-m", *job, *options, f"++hydra.launcher.{option}")
    written = [x.removeprefix("#SBATCH --") for x in Path("batch-script").read_text().splitlines()]
    assert {flag for flag in written if flag.startswith(("mem", "cpus"))} == flags


def test_two_options_of_the_users_that_exclude_each_other_cost_one_line(cli, job, slurm):
    slurm()
    both = ["hydra.launcher.mem_gb=32", "hydra.launcher.mem_per_cpu=2G"]
    refusal = cli("train", "-m", *job, "hydra/launcher=submitit_slurm", *both).refusal()
    assert "mem_gb beside mem_per_cpu" in refusal


ALIVE = "PENDING RUNNING SUSPENDED CONFIGURING COMPLETING REQUEUED REQUEUE_HOLD RESIZING STOPPED"
ENDED = "PREEMPTED NODE_FAIL TIMEOUT OUT_OF_MEMORY FAILED DEADLINE BOOT_FAIL COMPLETED CANCELLED+"


@pytest.mark.parametrize("state", [*ALIVE.split(), *ENDED.split(), "CANCELLED by 1000"])
def test_a_state_means_what_it_means_to_slurm(slurm, hurried, state):
    slurm(sacct=sacct("7_0|RUNNING", f"7_1|{state}", "7_1.batch|CANCELLED"))
    assert is_ever_over() == (state not in ALIVE.split())


@pytest.mark.parametrize(
    ("scripts", "is_over"),
    [
        ({"sacct": sacct("7_[0-3%2]|PENDING")}, False),
        ({"sacct": sacct("7_1|PREEMPTED"), "squeue": printing("7_1|PENDING")}, False),
        ({"sacct": "#!/bin/sh\nexit 1", "squeue": printing("7_1|RUNNING")}, False),
        ({"squeue": "#!/bin/sh\necho 'Socket timed out' >&2; exit 1"}, False),
        ({"squeue": "#!/bin/sh\necho 'Invalid job id specified' >&2; exit 1"}, True),
        ({}, True),
    ],
    ids=["queued", "requeued", "no accounting", "no controller", "forgotten", "unknown"],
)
def test_a_job_is_awaited_while_slurm_may_still_run_it(slurm, hurried, scripts, is_over):
    slurm(**scripts)
    assert is_ever_over() == is_over


def test_a_job_that_was_preempted_for_good_is_not_awaited(cli, job, slurm, hurried):
    slurm(sbatch=printing("Submitted batch job 7"), sacct=sacct("7_0|PREEMPTED"))
    outcome = cli("train", "-m", *job, "seed=0,1", "hydra/launcher=submitit_slurm")
    assert outcome.code == 1
    assert "job 0 (seed=0): its process ended early (PREEMPTED)" in outcome.err
    assert "job 1 (seed=1): its process ended early (UNKNOWN)" in outcome.err


def test_no_job_inherits_what_another_asked_of_xla(spawn, job, slurm):
    slurm(sbatch="#!/bin/sh\nenv > inherited\nexit 1\n")
    env = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "XLA_", "PJRT_"))}
    options = ["deterministic=true,false", "threads=3", "hydra/launcher=submitit_slurm"]
    assert spawn("train", "-m", *job, *options, env=env).wait(timeout=120) == 1
    inherited = Path("inherited").read_text()
    assert "PATH=" in inherited
    for leak in ("deterministic_ops", "JAX_COMPILATION_CACHE_DIR", "PJRT_NPROC", "JAX_PLATFORMS"):
        assert leak not in inherited


def test_a_secret_reaches_slurm_and_no_file_of_the_sweep(cli, job, slurm, monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    slurm(sbatch=REFUSING)
    setup = "hydra.launcher.setup=['login ${oc.env:TOKEN}']"
    cli("train", "-m", *job, "hydra/launcher=submitit_slurm", setup, "run_dir=s")
    assert "login sesame" in Path("batch-script").read_text()
    files = [path for path in Path("s").rglob("*") if path.is_file()]
    assert [path for path in files if b"sesame" in path.read_bytes()] == []
