import json
import math
import shutil
from pathlib import Path

import pytest
import yaml
from hydra.core.config_store import ConfigStore

from holdover.comparison import compare
from holdover.config.compose import compose, make_hydra, parse
from holdover.config.hydra_internals import ConfigLoaderImpl
from holdover.runs.folder import RunFolder
from holdover.sweeps import checks
from holdover.sweeps.composing import Composer
from holdover.sweeps.grid import grid
from holdover.sweeps.proposals import first_batch, propose


def folder_of(*overrides):
    propose(composer := Composer(overrides, None))
    return composer.run_dir


def test_cfg_prints_each_job_and_makes_nothing(cli, tiny):
    outcome = cli("train", *tiny, "agent=ddpg,td3", "-m", "seed=0,1", "--cfg", "job")
    printed = [(c["agent"]["name"], c["seed"]) for c in yaml.safe_load_all(outcome.out)]
    assert printed == [("ddpg", 0), ("ddpg", 1), ("td3", 0), ("td3", 1)]
    assert list(Path().iterdir()) == []


def test_params_sweep_and_the_command_line_wins(own):
    jobs = first_batch(["experiment=grid", "env.id=Pendulum-v1", "seed=5"], own).jobs
    assert [(job.label, job.config["seed"]) for job in jobs] == [
        ("agent=ddpg", 5),
        ("agent=td3", 5),
    ]


@pytest.mark.parametrize(
    ("overrides", "labels"),
    [
        (
            "agent=td3,sac agent.alpha=0.1,0.2",
            ["agent=td3", "agent=sac agent.alpha=0.1", "agent=sac agent.alpha=0.2"],
        ),
        (
            "agent.target_noise=0.1,0.2 agent.target_noise_clip=1 agent.alpha=0.1 agent=sac,td3",
            ["agent=sac", "agent.target_noise=0.1 agent=td3", "agent.target_noise=0.2 agent=td3"],
        ),
        (
            "experiment=ppo agent=ppo,dqn rl.updates_per_cycle=7,9 replay.n_step=2",
            ["agent=ppo", "agent=dqn rl.updates_per_cycle=7", "agent=dqn rl.updates_per_cycle=9"],
        ),
        (
            "optimizer=adam,sgd optimizer.b1=0.8,0.9",
            ["optimizer=adam optimizer.b1=0.8", "optimizer=adam optimizer.b1=0.9", "optimizer=sgd"],
        ),
        (
            "experiment=digits,pendulum agent=td3,sac",
            ["experiment=digits", "experiment=pendulum agent=td3", "experiment=pendulum agent=sac"],
        ),
    ],
)
def test_an_option_runs_once_without_a_key_that_it_lacks(overrides, labels):
    jobs = first_batch([*overrides.split(), "seed=range(3)"], None).jobs
    assert [job.label for job in jobs] == [f"{x} seed={seed}" for x in labels for seed in range(3)]
    assert [job.folder for job in jobs] == list(map(str, range(9)))
    assert all(map(checks.validated, jobs))


def test_the_built_in_loss_runs_once_beside_the_arguments_of_a_users():
    overrides = ["agent.actor_loss._target_=null,optax.huber_loss", "agent.actor_loss.delta=1,2"]
    losses = [job.config["agent"]["actor_loss"] for job in first_batch(overrides, None).jobs]
    assert [(loss or {}).get("delta") for loss in losses] == [None, 1, 2]


def test_a_missing_module_or_option_points_to_config_dir(cli):
    for mistake in "agent.actor_loss._target_=ideas.gentle", "agent=gentle":
        assert "add --config-dir FOLDER" in cli("train", "experiment=pendulum", mistake).refusal()


def test_an_own_part_lacks_what_its_function_does_not_take():
    Path("optimizer").mkdir()
    Path("optimizer/mine.yaml").write_text("_target_: optax.adagrad")
    overrides = ["optimizer=adam,mine", "optimizer.b1=0.8", "optimizer.eps=0.1"]
    adam, mine = (job.config["optimizer"] for job in first_batch(overrides, Path.cwd()).jobs)
    assert (adam["b1"], adam["eps"]) == (0.8, 0.1)
    assert mine == {"_target_": "optax.adagrad", "eps": 0.1}


@pytest.mark.parametrize("sweeper", ["basic", "until_decided", "search"])
def test_a_key_that_one_agent_lacks_trains_resumes_and_compares(cli, tiny, scripted, sweeper):
    if sweeper == "search":
        pytest.importorskip("optuna")
    requests = scripted(lambda c, _: c["agent"].get("alpha", 0) + c["seed"] ** 2 / 1e4)
    repeats = ["seed=range(3)"] if sweeper == "basic" else [f"hydra/sweeper={sweeper}"]
    swept = ["agent=td3,sac", "agent.alpha=0.1,0.2", *repeats, "run_dir=sweep"]
    assert cli("train", "-m", *tiny, *swept).code == 0
    ran = [(r.config["agent"].get("alpha"), r.config["seed"]) for r in requests]
    assert len(set(ran)) == len(ran)
    assert {alpha for alpha, _ in ran} == {None, 0.1, 0.2}
    last = requests[-1].path
    shutil.rmtree(last)
    assert cli("resume", "sweep").code == 0
    assert [request.path for request in requests[len(ran) :]] == [last]
    groups = set(compare("sweep", value="score").table["group"])
    assert {"agent=td3", "agent=sac agent.alpha=0.1", "agent=sac agent.alpha=0.2"} <= groups


def test_params_are_not_ignored_without_m(cli, own):
    assert "train -m" in cli("train", "-cd", own, "experiment=grid").refusal()


def test_a_glob_leaves_out_shared_files():
    labels = [job.label for job in first_batch(["optimizer=glob(*,exclude=adam*)"], None).jobs]
    assert labels == ["optimizer=nesterov", "optimizer=sgd"]


@pytest.mark.parametrize("key", ["run_dir", "hydra.sweep.dir"])
def test_either_key_names_the_folder(key):
    assert folder_of(f"{key}=é (1)/${{task}}", "seed=0,1") == "é (1)/reinforce"


def test_now_is_one_moment_for_all_jobs():
    assert folder_of("run_dir=${now:%f}", "seed=0,1", "agent=td3,sac").isdigit()


def test_subdir_names_the_runs():
    overrides = ["hydra.sweep.subdir=${hydra.job.override_dirname}", "run_dir=s", "seed=0,1"]
    assert [job.folder for job in first_batch(overrides, None).jobs] == ["seed=0", "seed=1"]


def test_own_launcher_builds_on_the_ready_settings(own):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    options = first_batch(["hydra/launcher=cluster"], own).launcher.options
    assert (options["partition"], options["timeout_min"]) == ("gpu", 60)
    assert options["max_num_timeout"] == 20


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("epochs=2,0", "(job 1 epochs=0)"),
        ("sed=0,1", "did you mean seed?"),
        ("agent=ddpg,tdd3", "did you mean td3?"),
        ("agent=ddpg,td3 agent.alpha=0.1,0.2", "agent.alpha is not a key of agent=ddpg"),
        ("agent=td3,sac agent.alpah=0.1", "agent.alpah is not a key"),
        ("env.id=Pendulm-v1,Pendulum-v1", "Pendulm"),
        ("seed=range(0,0)", "no jobs"),
        ("seed=interval(0,1)", "INTERVAL"),
        ("seed=range(100000000)", "100,000,000 jobs, and the limit is 10,000"),
        ("seed=range(1000) epochs=range(1,1001) batch_size=range(1,1001)", "1,000,000,000 jobs"),
        ("schedule.base_lr=shuffle(range(0.1,1,1e-9))", "the limit is 10,000"),
        ("seed=range(0,0) epochs=range(1,100000000)", "no jobs"),
        ("seed=range(0,5,0)", "has no end"),
        ("seed=range(inf)", "has no end"),
        (f"hydra.sweep.subdir={'x' * 253}", "too long"),
        ("run_dir=a,b", "run_dir is for the whole sweep"),
        ("seed=0,1 run_dir=a${seed}", "hydra.sweep.subdir"),
        ("run_dir=a hydra.sweep.dir=b", "give one"),
        ("seed=0,1 hydra.sweep.subdir=same", "two jobs would write to same"),
        ("hydra.sweep.subdir=../out", "no place for a run"),
        ("hydra.job.chdir=true", "hydra.job.chdir would have no effect"),
        ("hydra.run.dir=a", "hydra.run.dir would have no effect"),
        ("+hydra.job.env_set.A=1", "hydra.job.env_set.A would have no effect"),
        ("hydra.sweeper.max_batch_size=1", "max_batch_size"),
        ("deterministic=true,false", "whole process"),
        ("threads=1,2", "whole process"),
    ],
)
def test_a_mistake_costs_one_line_and_leaves_nothing(cli, tiny, mistake, named):
    assert named in cli("train", "-m", *tiny, *mistake.split()).refusal()
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(("name", "extra"), [("joblib", "joblib"), ("submitit_slurm", "slurm")])
def test_a_missing_extra_is_named(cli, monkeypatch, name, extra):
    make_hydra(None)  # loads the plugins
    launchers = ConfigStore.instance().repo["hydra"]["launcher"]
    monkeypatch.delitem(launchers, f"{name}.yaml", raising=False)
    Path("experiment").mkdir()
    text = f"# @package _global_\ndefaults: [override /hydra/launcher: {name}]"
    Path("experiment/mine.yaml").write_text(text)
    for choice in (f"hydra/launcher={name}", "experiment=mine"):
        assert f"holdover[{extra}]" in cli("train", "-m", "-cd", ".", choice).refusal()


def test_a_search_hears_each_jobs_main_metric(cli, job):
    assert cli("train", "-m", *job, "hydra/sweeper=halving", "run_dir=s").code == 0
    runs = [RunFolder.open(f"s/{number}") for number in range(3)]
    returns = [run.rows()[-1]["score"] for run in runs]
    assert json.loads(Path("s/heard.json").read_text()) == returns
    assert runs[2].config()["seed"] == (2 if returns[0] > returns[1] else 3)


@pytest.mark.parametrize(("options", "sign"), [([], 1), (["best_by=cost"], -1)])
def test_a_plugin_follows_the_metric_and_outlives_a_diverged_trial(
    cli, job, scripted, options, sign
):
    scripted(lambda c, _: math.nan if c["x"] == 2 else -sign * abs(c["x"] - 0.3))
    outcome = cli("train", "-m", *job, "hydra/sweeper=like_optuna", "run_dir=s", *options)
    assert outcome.err.endswith("error: 1 of 4 jobs failed\n")
    assert json.loads(Path("s/best.json").read_text()) == "x=0.3"


def test_a_plugin_does_not_look_for_the_worst(cli, job):
    options = ["hydra/sweeper=like_optuna", "hydra.sweeper.direction=minimize"]
    assert "higher is better for score" in cli("train", "-m", *job, *options).refusal()


@pytest.mark.parametrize("sweeper", ["search", "until_decided", "halving"])
def test_no_sweeper_chooses_on_a_test_set(cli, own, sweeper):
    swept = [] if sweeper == "halving" else ["schedule.base_lr=0.01,0.1"]
    options = ["-cd", own, "experiment=lenet_mnist", f"hydra/sweeper={sweeper}", *swept]
    assert "add data.val_fraction=0.1" in cli("train", "-m", *options).refusal()
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("range(0.95,1,0.01)", "0.95 0.96 0.97 0.98 0.99"),
        ("range(-0.3,0.1,0.1)", "-0.3 -0.2 -0.1 0.0"),
        ("range(1,0.7,-0.1)", "1.0 0.9 0.8"),
        ("sort(range(0.97,1,0.01),reverse=true)", "0.99 0.98 0.97"),
        ("range(0,1,0.4)", "0.0 0.4 0.8"),
        ("range(1,7,3)", "1 4"),
    ],
)
def test_a_range_leaves_out_its_end(text, values):
    assert grid([parse(f"x={text}", sweep=True)]) == [[f"x={value}"] for value in values.split()]


def test_values_written_into_a_composed_config_give_what_hydra_composes():
    swept = [
        "optimizer=adam,sgd",
        "agent.hidden=[8,8],[4]",
        "env.kwargs={g:1},{m:2}",
        "seed=3,4",
        "batch_size=${seed}",
        "eval.episodes=${batch_size},7",
    ]
    jobs = first_batch(["experiment=pendulum", *swept], None).jobs
    assert len(jobs) == 32
    for job in jobs[3::7]:
        alone = compose(["experiment=pendulum", "batch_size=${seed}", *job.label.split()])
        assert sorted(job.config.pop("typed")) == sorted(alone.pop("typed"))
        assert job.config == alone


@pytest.mark.parametrize(
    ("swept", "built"),
    [("seed=range(200)", ["seed=0"]), ("x=range(200)", ["x=0", "x=199"])],
)
def test_200_jobs_are_composed_and_built_a_few_times(own, monkeypatch, swept, built):
    calls, load = [], ConfigLoaderImpl.load_sweep_config
    monkeypatch.setattr(
        ConfigLoaderImpl, "load_sweep_config", lambda *a: calls.append(a) or load(*a)
    )
    jobs = first_batch(["experiment=toy", swept], own).jobs
    assert (len(jobs), len(calls)) == (200, 1)
    assert [job.label for job in checks.representatives(jobs)] == built


def test_every_combination_of_names_is_built(own):
    jobs = first_batch(["experiment=toy", "act=a,b", "size=[1],[1,1]", "x=2,1,3,2.5"], own).jobs
    labels = {job.label for job in checks.representatives(jobs)}
    names = {f"act={act} size={size} x=2" for act in "ab" for size in ("[1]", "[1,1]")}
    assert labels == names | {"act=a size=[1] x=1", "act=a size=[1] x=3"}
