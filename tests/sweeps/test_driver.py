import gc
import shutil
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import jax
import pytest
from matplotlib.figure import Figure

import holdover
from holdover.cli import main
from holdover.runs.folder import RunFolder
from holdover.sweeps.plan import SweepFolder
from holdover.sweeps.proposals import first_batch


def statuses(sweep):
    return {p.parent.name: RunFolder(p.parent).info()["status"] for p in sweep.glob("*/run.json")}


@pytest.fixture(scope="module")
def original(job, tmp_path_factory):
    """Job 0 was stopped by SIGTERM in its second epoch, and job 1 never started."""
    home = tmp_path_factory.mktemp("stopped")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        arguments = [*job, "act=SIGTERM,nothing", "run_dir=s"]
        assert main(["train", "-m", *map(str, arguments)]) == 128 + signal.SIGTERM
    return home


@pytest.fixture
def stopped(original):
    shutil.copy(original / "SIGTERM.json", ".")
    return Path(shutil.copytree(original / "s", "moved"))


@pytest.fixture(scope="module")
def plan_without_code(tiny):
    return first_batch([*tiny, "seed=0,1"], None)


@pytest.fixture
def planned(plan_without_code):
    """A sweep that names no code, and of which no job has started."""
    SweepFolder.at("planned").write(plan_without_code)
    return Path("planned")


def test_a_grid_with_seeds_ends_with_the_verdict(cli, job, scripted):
    scripted(lambda config, _: config["bonus"] + config["seed"] / 10)
    said = cli("train", "-m", *job, "bonus=0.0,2.0", "seed=range(6)", "run_dir=s").err
    assert "score, at the end" in said
    assert "better" in said.rpartition("bonus=2 ")[2]
    assert "at the end" not in cli("train", "-m", *job, "bonus=0.0,2.0", "run_dir=t").err


@pytest.mark.parametrize("keys", ["x=1,2 seed=range(8)", "seed=range(8) x=1,2"])
def test_a_machine_that_slows_down_makes_no_setting_look_faster(cli, job, scripted, keys):
    requests = scripted(lambda *_: {"score": 1.0, "epoch_time": 10.0 + len(requests)})
    assert cli("train", "-m", *job, *keys.split(), "run_dir=s").code == 0
    assert [request.config["seed"] for request in requests] == sorted([*range(8)] * 2)
    assert [request.config["x"] for request in requests] == [1, 2, 2, 1] * 4
    table = cli("compare", "s", "--value", "epoch_time").out
    assert table.count("18.5") >= 2  # the mean of 11 to 26
    assert "undecided" in table.partition("x=2")[2].splitlines()[0]


def test_jobs_are_numbered_as_typed_whatever_their_turn(cli, job, scripted):
    scripted(lambda *_: 1.0)
    cli("train", "-m", *job, "x=1,2", "seed=0,1", "run_dir=s")
    configs = [RunFolder.open(f"s/{number}").config() for number in range(4)]
    assert [(each["x"], each["seed"]) for each in configs] == [(1, 0), (1, 1), (2, 0), (2, 1)]


def test_a_sweep_is_a_folder_of_ordinary_runs(cli, job, unbroken, assert_same_run):
    outcome = cli("train", *job, "-m", "seed=1,0")
    (sweep,) = Path("runs").iterdir()
    assert (outcome.code, statuses(sweep)) == (0, {"0": "finished", "1": "finished"})
    assert_same_run(sweep / "1", unbroken)
    assert not [thing for thing in gc.get_objects() if type(thing) is Figure]
    assert outcome.err.count("Next:") == 1
    assert f"holdover compare {sweep}\n" in outcome.err
    assert f"holdover resume {sweep} --trust epochs=4\n" in outcome.err


def test_further_seeds_compile_nothing(cli, tiny):
    assert cli("train", *tiny).code == 0
    events = []

    def listen(event, _seconds, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        assert cli("train", "-m", *tiny, "seed=7,8").code == 0
        in_sweep = [event for event in events if "backend_compile" in event]
        jax.jit(lambda x: x + 1)(0)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert in_sweep == []
    assert any("backend_compile" in event for event in events)


def test_failed_jobs_are_listed_and_end_no_others(cli, job):
    outcome = cli("train", "-m", *job, "act=raise,exit,nothing", "run_dir=s")
    listed = outcome.err.partition("Failed:\n")[2].splitlines()
    assert (outcome.code, statuses(Path("s"))["2"]) == (1, "finished")
    assert "job 0 (act=raise)" in listed[0]
    assert "the rope broke" in listed[0]
    assert "sys.exit(3)" in listed[1]
    assert listed[-2:] == ["  holdover resume s --trust", "error: 2 of 3 jobs failed"]


def test_a_resume_is_not_offered_where_it_would_only_diverge_again(cli, job):
    outcome = cli("train", "-m", *job, "act=diverge", "run_dir=s")
    assert "job 0: training diverged" in outcome.err
    assert "train it anew" in outcome.err
    assert "holdover resume" not in outcome.err


def test_a_moved_sweep_is_finished_exactly(cli, stopped, unbroken, assert_same_run):
    assert statuses(stopped) == {"0": "interrupted"}
    assert cli("resume", stopped, "--trust").code == 0
    for number in "01":
        assert_same_run(stopped / number, unbroken)
    assert "Running" not in cli("resume", stopped, "--trust").err
    assert "give 2 or more" in cli("resume", stopped, "--trust", "epochs=1").refusal()


def test_more_epochs_hold_for_a_job_that_never_started(cli, stopped, assert_same_run):
    assert cli("resume", stopped, "--trust", "epochs=3").code == 0
    first, second = (RunFolder.open(stopped / number) for number in "01")
    assert len(first.rows()) == len(second.rows()) == 3


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("goes_on_for", [0, 60], ids=["between two jobs", "as a job starts"])
def test_a_signal_inside_the_garbage_collector_stops_the_sweep(
    cli, job, scripted, signum, goes_on_for
):
    def collecting(_phase, _info):
        gc.callbacks.remove(collecting)
        signal.raise_signal(signum)

    def score(_config, _epoch):
        gc.callbacks.append(collecting)
        gc.collect()
        for _ in range(100 * goes_on_for):
            time.sleep(0.01)
        return 1

    requests = scripted(score)
    outcome = cli("train", "-m", *job, "seed=0,1", "epochs=1", "run_dir=s")
    assert (outcome.code, len(requests)) == (128 + signum, 1)
    assert statuses(Path("s")) == {"0": "interrupted" if goes_on_for else "finished"}


def test_a_sweep_goes_on_with_edited_code_only_knowingly(cli, stopped):
    run = RunFolder.open(stopped / "0")
    run.update_info(code=run.info()["code"] | {"toy.py": "as it was before an edit"})
    assert "toy.py has changed" in cli("resume", stopped, "--trust").refusal()
    assert cli("resume", stopped, "--trust", "--changed-code").code == 0
    assert statuses(stopped) == {"0": "finished", "1": "finished"}


def test_a_sweep_stores_no_secret_and_a_stranger_reads_none(cli, job, tiny, scripted, monkeypatch):
    monkeypatch.setenv("TOKEN", "open sesame")
    scripted(lambda config, _: f"open sesame is not in {Path.home()}/keys" if config["x"] else 1)
    options = ["hydra/sweeper=search", "x=0,1", "act=${oc.env:TOKEN}", "run_dir=s"]
    assert cli("train", "-m", *job, *options, "hydra.sweeper.fresh_seeds=1").code == 0
    assert "sesame" not in Path("s/sweep.json").read_text()
    assert "$TOKEN is not in ~/keys" in Path("s/sweep.json").read_text()
    SweepFolder.at("theirs").write(first_batch([*tiny, "env.kwargs.g=${oc.env:TOKEN}"], None))
    assert "reads the variable TOKEN" in cli("resume", "theirs").refusal()


def test_a_resume_waits_for_a_job_that_has_outlived_its_driver(cli, stopped, monkeypatch):
    with ExitStack() as orphan:
        orphan.enter_context(RunFolder(stopped / "0").lock())
        monkeypatch.setattr("holdover.sweeps.job.sleep", lambda _seconds: orphan.close())
        outcome = cli("resume", stopped, "--trust")
    assert (outcome.code, statuses(stopped)) == (0, {"0": "finished", "1": "finished"})
    assert "Waiting for" in outcome.err


def test_nothing_is_overwritten(cli, job, stopped):
    before = (stopped / "sweep.json").read_text()
    for taken, named in ((stopped, "holds a sweep"), (stopped / "0", "holds a run")):
        assert named in cli("train", "-m", *job, f"run_dir={taken}").refusal()
    assert "not an empty" in cli("train", *job, f"run_dir={stopped}").refusal()
    assert "cannot change seed" in cli("resume", stopped, "--trust", "seed=3").refusal()
    with SweepFolder.at(stopped).lock():
        assert "another job" in cli("resume", stopped, "--trust", "epochs=9").refusal()
    assert (stopped / "sweep.json").read_text() == before


def test_code_in_a_plan_needs_trust(cli, stopped, planned, edit_plan):
    assert "task._target_=toy.SPEC" in cli("resume", stopped).refusal()
    edit_plan(planned, lambda plan: plan["jobs"][1]["config"]["env"].update(id="theirs:Env-v0"))
    assert "env.id=theirs:Env-v0" in cli("resume", planned).refusal()


@pytest.mark.parametrize("command", ["resume", "eval"])
def test_nothing_is_imported_before_trust_is_checked(cli, stopped, edit_plan, monkeypatch, command):
    Path("theirs.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())

    def change(plan):
        for job in plan["jobs"]:
            job["config"]["task"]["_target_"] = "theirs.SPEC"

    edit_plan(stopped, change)
    assert "add --trust" in cli(command, stopped, "device=cpu").err
    assert not Path("imported").exists()


@pytest.mark.parametrize("name", ["1", "1.log", ".submitit", "sweep.json"])
def test_a_link_in_a_strangers_sweep_is_not_followed(cli, planned, name):
    Path("outside").mkdir()
    shutil.copy(planned / "sweep.json", "outside")
    (planned / name).unlink(missing_ok=True)
    (planned / name).symlink_to(Path("outside", name if "." in name else "").resolve())
    assert "leads out of" in cli("resume", planned).refusal()
    assert [path.name for path in Path("outside").iterdir()] == ["sweep.json"]


def test_a_job_on_another_disk_resumes_with_trust(cli, stopped):
    (stopped / "0").symlink_to((stopped / "0").rename("disk").resolve())
    assert cli("resume", stopped, "--trust").code == 0
    assert RunFolder.open("disk").info()["status"] == "finished"


def test_any_legal_name_suits_a_sweep_and_its_jobs(cli, job, unbroken):
    named = ["hydra.sweep.subdir=${hydra.job.override_dirname}", "run_dir='[2024] a*?{b,c}'"]
    assert cli("train", "-m", *job, "size=[8,8],[4]", "epochs=1", *named).code == 0
    sweep = Path("[2024] a*?{b,c}")
    assert cli("resume", sweep, "--trust", "epochs=2").code == 0
    for size in ("[8,8]", "[4]"):
        run = sweep / f"epochs=1,size={size},experiment=toy"
        assert holdover.load(run, trust=True).params == holdover.load(unbroken, trust=True).params


def test_a_plan_nested_without_end_costs_one_line(cli, planned):
    (planned / "sweep.json").write_text('{"jobs":' + "[" * 100_000 + "]" * 100_000 + "}")
    assert "nested" in cli("resume", planned).refusal()


@pytest.mark.parametrize("options", [{"setup": ["true"]}, {"comment": "a\ntrue"}, {"a\nb": 1}])
def test_commands_in_a_plan_need_trust(cli, planned, edit_plan, options):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    launcher = {"name": "submitit_slurm", "options": options}
    edit_plan(planned, lambda plan: plan.update(launcher=launcher))
    assert "commands to run" in cli("resume", planned).refusal()


def test_a_plan_is_not_interpolated(cli, stopped, edit_plan):
    def change(plan):
        del plan["jobs"][0]
        plan["jobs"][0]["config"]["experiment"] = "${oc.env:PATH}"

    edit_plan(stopped, change)
    assert cli("resume", stopped, "--trust").code == 0
    assert RunFolder.open(stopped / "1").config()["experiment"] == "${oc.env:PATH}"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda plan: plan.update(format=2), "upgrade Holdover"),
        (lambda plan: plan.pop("jobs"), "jobs is missing"),
        (lambda plan: plan["jobs"].clear(), "jobs"),
        (lambda plan: plan["jobs"][1].update(folder="../out"), "no place for a run"),
        (lambda plan: plan["jobs"][1].update(folder="a/../../out"), "no place for a run"),
        (lambda plan: plan["jobs"][1].update(folder=str(Path("out").resolve())), "no place for"),
        (lambda plan: plan["jobs"][1].update(folder="a\0b"), "no place for a run"),
        (lambda plan: plan["jobs"][1]["config"].pop("seed"), "seed is missing"),
        (lambda plan: plan["launcher"].update(name="own.Launcher"), "launcher.name"),
    ],
)
def test_a_damaged_plan_costs_one_line(cli, stopped, edit_plan, change, named):
    edit_plan(stopped, change)
    assert named in cli("resume", stopped, "--trust").refusal()
    assert not Path("out").exists()


def test_an_agent_that_stopped_is_reported_on_held_out_episodes(cli, tiny, scripted):
    scripted(lambda *_: {"return": 330.8, "test_return": 136.4}, metric="return")
    outcome = cli("train", "-m", *tiny, "seed=0,1")
    assert (outcome.out + outcome.err).count("finished: return 136.4") == 2
