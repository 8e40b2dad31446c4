"""What a finished run holds, and how it opens."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from hydra import initialize_config_dir
from tensorboardX.proto.event_pb2 import Event

import holdover
from holdover.core.randomness import seed_for
from holdover.rl.envs import environments


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    return holdover.train(*tiny, "epochs=3", f"run_dir={tmp_path_factory.mktemp('run')}")


def test_the_log_has_one_row_an_epoch_with_the_documented_names(run):
    log = run.metrics
    assert (log.epoch.tolist(), log.step.tolist()) == ([1, 2, 3], [12, 24, 36])
    assert log.env_steps.tolist() == [30, 60, 90]
    assert log.lr.tolist() == pytest.approx([0.001] * 3)
    assert log[["return", "critic_loss", "actor_loss", "q_mean", "alpha"]].notna().all(axis=None)
    assert "success_rate" not in log
    assert (log.collect_time + log.update_time <= log.epoch_time + 1e-3).all()
    assert (log.epoch_time + log.eval_time + log.compile_time).sum() <= log.total_time.iloc[-1]
    assert log.compile_time.tolist()[1:] == [0, 0]


def test_the_folder_says_where_the_run_came_from(run):
    info = json.loads((run.path / "run.json").read_text())
    assert (info["format"], info["status"], info["jobs"]) == (1, "finished", 1)
    assert info["versions"]["jax"] == jax.__version__
    assert {"commit", "device", "cpu", "threads", "fingerprint"} <= set(info)
    assert (run.path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert run.config.schedule.horizon == run.config["schedule"]["horizon"] == 36


def test_tensorboard_gets_every_epoch(run):
    (file,) = run.path.glob("tensorboard/*")
    data, found = file.read_bytes(), {}
    while data:  # a record is a length, its checksum, an event and its checksum
        end = 12 + int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12:end]), data[end + 4 :]
        for value in event.summary.value:
            if value.tag == "return":
                found[event.step] = value.simple_value
    assert found == pytest.approx(dict(zip(run.metrics.step, run.metrics["return"], strict=True)))


def test_a_loaded_run_needs_no_simulator_and_acts_as_the_live_one_did(run, monkeypatch):
    monkeypatch.setattr(environments, "make", None)
    loaded = holdover.load(shutil.copytree(run.path, "élsewhere"))
    env, total = gym.make("Pendulum-v1"), 0.0
    for episode in range(2):
        observation, _ = env.reset(seed=seed_for(0, "test episode", episode))
        for _ in range(10):
            observation, reward, *_ = env.step(loaded.act(observation))
            total += reward
    assert total / 2 == pytest.approx(run.metrics["return"].iloc[-1], rel=1e-9)


def test_the_model_is_plain_flax_and_every_carried_value_has_a_name(run):
    observations = run.replay.rows.observation
    assert len(observations) == run.replay.size == run.metrics.env_steps.iloc[-1]
    actions = run.model.apply(run.variables, observations)
    np.testing.assert_allclose(run.act(observations), actions, atol=1e-6)
    assert actions.shape == (90, 1)
    np.testing.assert_allclose(run.buffers.normalizer.mean, observations.mean(0), atol=1e-5)
    assert set(run.params) == {"actor", "critic", "log_alpha"}
    assert (run.trainer.learning.step, run.trainer.episodes) == (36, 9)


def test_eval_repeats_the_logged_score_and_takes_overrides(run, cli):
    def scored(*arguments):
        return json.loads(cli("eval", run.path, "--json", *arguments).out)

    found = scored()
    assert list(found) == ["epoch", "return", "intervals", "episodes"]
    assert (found["epoch"], found["return"]) == (3, run.metrics["return"].iloc[-1])
    best = scored("--checkpoint", "best")
    assert best["epoch"] == run.metrics["return"].argmax() + 1
    # The logged episodes chose that checkpoint, so it is scored on others.
    assert not {x["seed"] for x in best["episodes"]} & {x["seed"] for x in found["episodes"]}
    others = [scored(o)["return"] for o in ("eval.episodes=3", "seed=5", "env.kwargs.g=1.6")]
    assert len({scored()["return"], *others}) == 4
    assert "return" in cli("eval", run.path).out
    assert "cannot change agent.gamma" in cli("eval", run.path, "agent.gamma=0.5").refusal()
    assert "not those" in cli("eval", run.path, "env.id=MountainCarContinuous-v0").refusal()


def test_inspect_lists_parameters_and_buffers(run, cli):
    text = cli("inspect", run.path).out
    actor, critic = (3 * 16 + 16) + (16 * 2 + 2), (4 * 16 + 16) + (16 + 1)
    assert f"{actor + 2 * critic + 1} parameters" in text
    assert ["normalizer.count", "[]", "float32", "90"] in [r.split()[:4] for r in text.splitlines()]


def test_a_run_is_never_overwritten_nor_is_any_other_folder(run, tiny, cli):
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    assert "already holds a run" in cli("train", *tiny, f"run_dir={run.path}").refusal()
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("my own")
    assert "not an empty folder" in cli("train", *tiny, "run_dir=mine").refusal()
    assert "cannot write" in cli("train", *tiny, "run_dir=mine/config.yaml/x").refusal()


def test_train_works_twice_in_a_process_that_has_its_own_hydra(tiny, tmp_path, assert_same_run):
    with initialize_config_dir(str(tmp_path), version_base=None):
        one, other = holdover.train(*tiny), holdover.train(*tiny)
    assert sorted(tmp_path.glob("runs/*")) == sorted([one.path, other.path])
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert_same_run(one.path, other.path)


def test_the_summary_says_what_was_chosen_where_the_run_is_and_what_to_type(tiny, cli):
    done = cli("train", "run_dir=résultats (1)/a=b", *tiny)
    assert f"device {jax.default_backend()}" in done.err
    assert "epoch 1/2" in done.err
    assert "ETA" in done.err
    assert "\x1b" not in done.err
    assert "holdover eval 'résultats (1)/a=b'" in done.err


def test_bf16_changes_the_arithmetic_and_not_what_is_stored(run, tiny):
    half = holdover.train(*tiny, "epochs=1", "precision=bf16")
    assert {leaf.dtype for leaf in jax.tree.leaves(half.variables)} == {np.dtype("float32")}
    assert half.metrics.critic_loss[0] != run.metrics.critic_loss[0]
    assert half.metrics.critic_loss[0] == pytest.approx(run.metrics.critic_loss[0], rel=0.02)


def test_a_newer_format_and_what_is_no_run_are_refused_by_name(run, cli):
    copy = Path(shutil.copytree(run.path, "runs/copy"))
    (copy / "run.json").write_text('{"format": 2}')
    assert "format 2" in cli("inspect", copy).refusal()
    assert "runs/copy" in cli("inspect", "runs").refusal()
    assert "no such folder" in cli("inspect", "nowhere").refusal()
    (copy / "run.json").write_text("{")
    assert "run.json" in cli("inspect", copy).refusal()
