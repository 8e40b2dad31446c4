"""What the real Slurm of test_on_slurm.py cannot be made to show: GPUs, and rare states."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from holdover import RunError
from holdover.sweeps import slurm as rules
from holdover.sweeps.plan import SweepFolder

pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
pytest.importorskip("submitit")  # now: its first import closes log streams that a test has replaced

REFUSING = '#!/bin/sh\ncp "$1" batch-script\necho "sbatch: no such partition" >&2\nexit 1\n'
SILENT = "#!/bin/sh\necho 'Socket timed out' >&2; exit 1"


@pytest.fixture
def slurm(monkeypatch):
    """Puts stand-ins for Slurm's commands in front of any real ones."""

    def install(**scripts):
        Path("bin").mkdir(exist_ok=True)
        idle = dict.fromkeys(("scancel", "squeue", "srun"), "#!/bin/sh\n")
        for name, text in {**idle, "sbatch": REFUSING, **scripts}.items():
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
    sleepless = hurrying | {"sleep": lambda seconds: None}
    monkeypatch.setattr("holdover.sweeps.arrays.time", SimpleNamespace(**sleepless))


def printing(*lines):
    return "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines)


def queued(job, state):
    return printing(f"{job}|{state}|None|N/A|/elsewhere/script.sh")


def is_ever_over(job="7_1"):
    states = rules.JobStates()
    return any(states.is_over(job) for _ in range(5))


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
    slurm()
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
ENDED = "PREEMPTED NODE_FAIL TIMEOUT OUT_OF_MEMORY FAILED DEADLINE BOOT_FAIL COMPLETED CANCELLED"


@pytest.mark.parametrize("state", [*ALIVE.split(), *ENDED.split()])
def test_a_state_means_what_it_means_to_slurm(slurm, hurried, state):
    slurm(squeue=queued("7_1", state))
    assert is_ever_over() == (state not in ALIVE.split())


def test_no_job_is_lost_or_submitted_while_slurm_does_not_answer(cli, job, slurm, hurried):
    slurm(squeue=SILENT)
    assert not is_ever_over()
    outcome = cli("train", "-m", *job, "hydra/launcher=submitit_slurm")
    assert (outcome.code, "squeue does not answer" in outcome.err) == (1, True)
    assert not Path("batch-script").exists()


def test_a_job_that_slurm_has_ended_or_forgotten_is_not_awaited(cli, job, slurm, hurried):
    slurm(sbatch=printing("Submitted batch job 7"), squeue=queued("7_0", "OUT_OF_MEMORY"))
    outcome = cli("train", "-m", *job, "seed=0,1", "hydra/launcher=submitit_slurm")
    assert outcome.code == 1
    assert "ended early (OUT_OF_MEMORY); raise hydra.launcher.mem_gb" in outcome.err
    assert "job 1 (seed=1): its process ended early (UNKNOWN)" in outcome.err


def test_a_trial_whose_node_failed_is_left_for_a_resume(cli, job, slurm, hurried):
    pytest.importorskip("optuna")
    slurm(sbatch=printing("Submitted batch job 7"), squeue=queued("7", "NODE_FAIL"))
    search = ["hydra/sweeper=search", "hydra.sweeper.n_trials=1", "x=interval(0,1)", "run_dir=s"]
    assert cli("train", "-m", *job, *search, "hydra/launcher=submitit_slurm").code == 1
    assert [each.failure for each in SweepFolder.at("s").plan().jobs] == [None]


@pytest.mark.parametrize(
    "sweeper",
    [
        "search hydra.sweeper.n_trials=2 hydra.sweeper.n_jobs=1 x=interval(0,1)",
        "until_decided hydra.sweeper.min_seeds=2 x=0,1",
    ],
)
def test_a_resume_between_rounds_checks_the_launcher(cli, job, slurm, scripted, sweeper):
    pytest.importorskip("optuna")
    slurm()
    scripted(lambda config, epoch: config["seed"] % 2)
    sweep = [*job, *f"hydra/sweeper={sweeper} run_dir=s".split()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("holdover.sweeps.driver._Driver._count_failures", lambda self: False)
        cli("train", "-m", *sweep)  # It ends after its first round.
    stored, resume = Path("s/sweep.json").read_text(), ["resume", "s", "--trust"]
    two = ["hydra/launcher=submitit_slurm", "hydra.launcher.nodes=2"]
    assert "add distributed=true" in cli(*resume, *two).refusal()
    assert Path("s/sweep.json").read_text() == stored
    assert cli(*resume).code == 0
    assert cli(*resume, *two).code == 0  # Once it is over, no job needs the launcher.


def left_behind(slurm, files, states):
    """An array of a driver that is gone, for the runs of the sweep `s`."""
    (folder := Path("s/.submitit/earlier").resolve()).mkdir(parents=True)
    runs = [str(Path("s", str(n)).resolve()) for n in range(len(states))]
    (folder / "holdover-runs.json").write_text(json.dumps(runs))
    for name in files:
        (folder / name).touch()
    rows = (f"7_{n}|{state}|None|N/A|{folder}/script.sh" for n, state in enumerate(states))
    other = "8|PENDING|None|N/A|/elsewhere/script.sh"
    slurm(squeue=printing(*rows, other), scancel='#!/bin/sh\necho "$@" >> cancelled\n')
    return folder


def test_what_a_driver_left_that_was_killed_as_it_submitted_is_cleared_away(slurm):
    from holdover.sweeps.arrays import _queued

    kept = {"7_0_submitted.pkl", "7_1_0_result.pkl"}
    strays = ["5522bd21" * 4 + ".pkl", ".submission_file_1c92.sh", "7_submission.sh"]
    folder = left_behind(slurm, [*kept, *strays], ["PENDING", "RUNNING", "PENDING"])
    assert [each.job_id for each in _queued(Path("s").resolve()).values()] == ["7_0"]
    assert Path("cancelled").read_text() == "7_2\n"
    assert {path.name for path in folder.iterdir()} == {*kept, "holdover-runs.json"}


@pytest.mark.parametrize(
    ("state", "why"), [("COMPLETING", "COMPLETING"), ("RUNNING", "squeue does not answer")]
)
def test_a_job_that_never_ends_is_named_and_not_awaited_for_ever(
    slurm, hurried, capsys, state, why
):
    from holdover.sweeps.arrays import withdraw

    left_behind(slurm, ["7_0_submitted.pkl"], [state])
    Path("bin/scancel").write_text("#!/bin/sh\nprintf '#!/bin/sh\\nexit 1' > bin/squeue\n")
    with pytest.raises(RunError, match=rf"job 7_0 did not end in 5 minutes \({why}\)"):
        withdraw(Path("s").resolve())
    assert capsys.readouterr().err.count("Waiting up to 5 minutes for Slurm's job 7_0") == 1


def test_a_job_that_hangs_on_a_dead_peer_blames_the_machine():
    from holdover.sweeps.cluster import JobPaths, failure_of

    code = """import socket, time
from holdover.core import team
from holdover.sweeps import cluster
cluster._leave_a_result_if_stuck(cluster.JobPaths(".", "7"))
team._SECONDS_TO_UNWIND = 0.1
server = socket.create_server(("127.0.0.1", 0))
with team.Team(0, 2, {1: team.Link(socket.create_connection(server.getsockname()))}).together():
    server.accept()[0].close()
    time.sleep(600)"""
    assert subprocess.run([sys.executable, "-c", code], timeout=300).returncode == 1
    assert failure_of(JobPaths(".", "7"), "FAILED").kind == "machine"


def test_a_short_slice_is_not_all_notice(cli, job, slurm):
    slurm()
    cli("train", "-m", *job, "hydra/launcher=submitit_slurm", "hydra.launcher.timeout_min=2")
    assert "--signal=USR2@60\n" in Path("batch-script").read_text()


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
    slurm()
    setup = "hydra.launcher.setup=['login ${oc.env:TOKEN}']"
    cli("train", "-m", *job, "hydra/launcher=submitit_slurm", setup, "run_dir=s")
    assert "login sesame" in Path("batch-script").read_text()
    files = [path for path in Path("s").rglob("*") if path.is_file()]
    assert [path for path in files if b"sesame" in path.read_bytes()] == []
