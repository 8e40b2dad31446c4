"""Promise 3, a mistake costs one line; and promise 5, no silent fallback."""

from pathlib import Path

import jax
import pytest
import yaml

from holdover import UserError

MISTAKES = {
    "agent.gama=0.9": "did you mean agent.gamma?",
    "+agent.gama=0.9": "did you mean agent.gamma?",
    "+typo=1": "typo is not a key",
    "++epoch=1": "did you mean epochs?",
    "gamma=0.9": "did you mean agent.gamma?",
    "lr=0.1": "did you mean schedule.base_lr?",
    "agnet=td3": "did you mean agent?",
    "agent=td4": "did you mean td3?",
    "experiment=pendulem": "did you mean pendulum?",
    "schedule=cosin": "did you mean cosine?",
    "replay.her=futur": "did you mean future?",
    "device=tpu": "device: 'tpu' is not an option",
    "env.id=Pendulun-v1": "did you mean Pendulum-v1?",
    "env.id=FetchReach-v3": "did you mean FetchReach-v4?",
    "env.id=nowhere:Env-v0": "nowhere",
    "env.id=null": "name an environment",
    "env.kwargs.gravity=1": "gravity",
    "epochs=ten": "epochs: must be a valid integer, not 'ten'",
    "epochs=1.5": "epochs: must be a valid integer",
    "epochs=true": "epochs: must be a valid integer",
    "epochs=0": "epochs: must be greater than or equal to 1",
    "~epochs": "epochs is missing",
    "epochs=${nothing}": "nothing",
    "seed=-1": "seed",
    "rl=3": "rl is a section",
    "agent.gamma=1.5": "agent.gamma: must be less than or equal to 1",
    "agent.hidden=[16,0]": "agent.hidden.1",
    "agent.hidden=16": "agent.hidden: must be a valid list",
    "agent.target_clip=[0,-50]": "low below high",
    "schedule.base_lr=nan": "schedule.base_lr: must be a finite number",
    "schedule.warmup=2days": "not a length",
    "schedule=step schedule.stepsize=0": "schedule.stepsize must be a number of at least 1",
    "schedule=cosine schedule.warmup=3epochs": "schedule.warmup must not exceed",
    "replay.capacity=5": "must hold a whole episode",
    "env.id=CartPole-v1": "need continuous",
    "replay.her=future": "replay.her=none",
    "seed=0,1": "-m",
    "epochs": "key=value",
    "agent.hidden=[16": "cannot read",
    "--config-dir nowhere": "no folder",
    "--epochs 3": "--epochs",
    # Options that would otherwise be accepted and ignored.
    "schedule.gamma=0.5": "schedule.gamma is not a key of schedule=fixed",
    "agent=ddpg agent.alpha=0.1": "agent.alpha is not a key of agent=ddpg",
    "optimizer.momentum=0.9": "not a key of optimizer=adam",
    "replay.k=8": "no effect",
    "agent.imitate_for=9": "no effect",
    "rl.patience=5": "has no goals",
    "hydra.run.dir=out": "run_dir",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_costs_one_line_and_leaves_nothing_behind(mistake, tiny, cli):
    assert MISTAKES[mistake] in cli("train", *tiny, *mistake.split()).refusal()
    assert not list(Path().iterdir())


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="this machine has a GPU")
def test_asking_for_a_gpu_that_is_not_there_is_an_error(tiny, cli):
    assert "no GPU" in cli("train", *tiny, "device=gpu").refusal()


def test_no_library_adds_a_line_in_a_fresh_process(spawn):
    job = spawn("train", "replay.capacity=5")
    assert job.communicate()[1].count("\n") == 1
    assert job.returncode == 2


def test_a_broken_file_in_the_users_folder_is_named(cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/a.yaml").write_text("epochs: [")
    assert "a.yaml" in cli("train", "--config-dir", "mine", "experiment=a").refusal()


def test_the_traceback_comes_on_request(cli, monkeypatch):
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(UserError):
        cli("train", "epochs=0")


def test_an_unknown_command_gets_the_nearest(cli):
    assert "did you mean train?" in cli("trian").refusal()


def test_cfg_job_prints_the_classic_protocol_and_trains_nothing(cli):
    config = yaml.safe_load(
        cli("train", "experiment=fetch_classic", "--cfg", "job", "agent=sac").out
    )
    assert (config["epochs"], config["batch_size"], config["eval"]["episodes"]) == (20, 256, 10)
    assert list(config["rl"].values()) == [50, 50, 40, 0, 0, None, 1, False, None]
    assert config["agent"].items() >= {
        "hidden": [256, 256], "gamma": 0.98, "tau": 0.01, "alpha": 0.2, "action_noise": 0.2,
        "random_actions": 0.3, "target_clip": [-50, 0],
    }.items()  # fmt: skip
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("size", "data.size"),
        ("image_size", "data.size"),
        ("eval_every", "eval.every"),
        ("bath_size", "batch_size"),
    ],
)
def test_a_misplaced_key_leads_to_the_one_that_was_meant(typed, meant, cli):
    assert f"did you mean {meant}?" in cli("train", "experiment=digits", f"{typed}=8").refusal()


@pytest.mark.parametrize("which", ["best", "3"])
def test_a_resume_from_an_earlier_checkpoint_points_to_init_from(which, cli):
    assert "init_from=RUN" in cli("resume", "run", "--checkpoint", which).refusal()


def test_a_config_dir_may_start_with_a_tilde_that_the_shell_left(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/a.yaml").write_text("# @package _global_\ndefaults: [digits]\nseed: 7\n")
    shown = cli("train", "--config-dir=~/mine", "experiment=a", "--cfg", "job")
    assert yaml.safe_load(shown.out)["seed"] == 7
