import json
from pathlib import Path

import pytest
import yaml
from hydra.core.config_store import ConfigStore

from holdover.config.compose import make_hydra
from holdover.runs.folder import RunFolder
from holdover.sweeps.proposals import first_batch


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


def test_params_are_not_ignored_without_m(cli, own):
    assert "train -m" in cli("train", "-cd", own, "experiment=grid").refusal()


def test_a_glob_leaves_out_shared_files():
    labels = [job.label for job in first_batch(["optimizer=glob(*,exclude=adam*)"], None).jobs]
    assert labels == ["optimizer=nesterov", "optimizer=sgd"]


@pytest.mark.parametrize("key", ["run_dir", "hydra.sweep.dir"])
def test_either_key_names_the_folder(key):
    assert first_batch([f"{key}=é (1)/${{task}}", "seed=0,1"], None).home == "é (1)/reinforce"


def test_now_is_one_moment_for_all_jobs():
    assert first_batch(["run_dir=${now:%f}", "seed=0,1"], None).home.isdigit()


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
        ("env.id=Pendulm-v1,Pendulum-v1", "Pendulm"),
        ("seed=range(0,0)", "no jobs"),
        ("seed=interval(0,1)", "INTERVAL"),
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
    returns = [run.rows()[-1]["return"] for run in runs]
    assert json.loads(Path("s/heard.json").read_text()) == returns
    assert runs[2].config()["seed"] == (2 if returns[0] > returns[1] else 3)
