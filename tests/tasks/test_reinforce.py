"""Whole runs of an agent: that they learn, and how they collect and end."""

import numpy as np
import pytest
from PIL import Image

import holdover
from holdover.config.compose import compose
from holdover.config.schema import validate
from holdover.tasks.reinforce import SPEC


def test_the_default_run_solves_fetch_reach():
    run = holdover.train("eval.every=100", "eval.episodes=100")
    assert run.config.env.id == "FetchReach-v4"
    assert run.metrics.success_rate.iloc[-1] >= 0.95


def test_long_and_short_episodes_keep_the_ratio_of_steps_to_updates(tiny):
    for length, expected in [(4, [32, 60]), (25, [50, 75]), (70, [70, 70])]:
        run = holdover.train(*tiny, f"env.max_episode_steps={length}")
        assert run.metrics.env_steps.tolist() == expected


@pytest.mark.slow
@pytest.mark.parametrize("seed", [100, 101, 102])
@pytest.mark.parametrize("agent", ["ddpg", "td3", "sac", "sac_auto"])
class TestEveryAgent:
    def scores(self, *overrides):
        return holdover.train(*overrides, "eval.every=100", "eval.episodes=100").metrics.iloc[-1]

    def test_solves_fetch_reach(self, agent, seed):
        assert self.scores(f"agent={agent}", f"seed={seed}")["success_rate"] >= 0.95

    def test_solves_pendulum(self, agent, seed):
        assert self.scores("experiment=pendulum", f"agent={agent}", f"seed={seed}")["return"] > -200


@pytest.fixture
def line(outside):
    """Overrides for `holdover.train`, with the folder that they need."""
    return lambda *more: holdover.train("experiment=line", *more, config_dir=outside)


SIDE_BY_SIDE = ("rl.envs=3", "rl.overlap=true", "replay.prioritized=true", "agent.random_hold=3")


def test_simulators_overlap_and_priorities_learn_and_resume_exactly(line, assert_same_run):
    settings = (*SIDE_BY_SIDE, "agent.layer_norm=true", "ema=0.9")
    settings += ("schedule.horizon=2epochs", "replay.capacity=500")
    unbroken, first = line(*settings), line(*settings, "epochs=1")
    assert unbroken.metrics.success_rate.iloc[-1] >= 0.9
    assert unbroken.evaluate()["return"] == unbroken.metrics["return"].iloc[-1]
    # A cycle ahead of the updates, in rounds of 3 episodes of 8 steps.
    assert unbroken.metrics.env_steps.tolist() == [456, 840]
    assert_same_run(holdover.resume(first.path, "epochs=2", trust=True).path, unbroken.path)


def test_the_average_is_what_loads_and_has_no_effect_on_training(tiny):
    settings = (*tiny, "agent=ddpg", "checkpoint.keep=all")
    settings += ("rl.cycles_per_epoch=1", "rl.updates_per_cycle=2")
    plain, averaged = holdover.train(*settings), holdover.train(*settings, "ema=0.4")
    assert averaged.metrics.critic_loss.tolist() == plain.metrics.critic_loss.tolist()
    before = holdover.load(averaged.path, checkpoint=1)
    old, new, found = (
        np.array(run.params["actor"]["output"]["bias"]) for run in (before, plain, averaged)
    )
    assert found != pytest.approx(new)
    assert found == pytest.approx(0.4**2 * old + (1 - 0.4**2) * new, abs=1e-8)
    assert averaged.evaluate()["return"] == averaged.metrics["return"].iloc[-1]


def test_each_simulator_explores_on_its_own_and_random_actions_are_held(tiny):
    settings = ("rl.envs=2", "agent.random_hold=4", "rl.random_steps=1000", "epochs=1")
    actions = holdover.train(*tiny, *settings, "env.max_episode_steps=250").replay.rows.action
    one, other = actions.reshape(2, 250)
    assert not set(one) & set(other)
    assert (one[1:] == one[:-1]).mean() == pytest.approx(3 / 4, abs=0.08)


def test_stop_at_ends_a_run_only_on_fresh_episodes_and_a_resume_can_lift_it(line, cli):
    run = line("stop_at=0.9", "epochs=6", "eval.episodes=2", "checkpoint.every=100")
    log = run.metrics
    assert run.epoch == len(log) < 6
    assert log.fresh_success_rate.iloc[-1] >= 0.9
    assert not (log.fresh_success_rate[:-1] >= 0.9).any()
    summary = cli("resume", run.path, "--trust").err
    assert "stop_at=null" in summary
    assert f"test_success_rate {log.test_success_rate.iloc[-1]:.4g} (95% interval" in summary
    assert holdover.load(run.path, trust=True).epoch == run.epoch
    assert "add stop_at=null" in cli("resume", run.path, "--trust", "epochs=9").refusal()
    more = ("stop_at=null", f"epochs={run.epoch + 1}")
    assert holdover.resume(run.path, *more, trust=True).epoch == run.epoch + 1


def test_a_goal_met_in_the_last_epoch_is_announced(tiny, capsys):
    holdover.train(*tiny, "stop_at=-1000", "epochs=1")
    summary = capsys.readouterr().err
    assert "It met stop_at=-1000" in summary
    assert summary.endswith(" stop_at=null epochs=2\n")


@pytest.mark.parametrize(("value", "episodes"), [(50, 20), (1, 200)])
def test_a_goal_is_confirmed_on_200_episodes_unless_the_first_20_fall_short(
    value, episodes, tiny, my_envs
):
    resets = []

    class Tallied(my_envs.Counting):
        def reset(self, *, seed=None, options=None):
            resets.append(seed)
            return super().reset(seed=seed)

    entries = compose([*tiny, "stop_at=1", "env.id=null", "+env.given=Tallied"])
    setup = SPEC.build(validate(SPEC.config, entries), holdover.tasks.Context({"env": Tallied}))
    resets.clear()
    model, confirm = setup.task.init(0).model, setup.goal.confirm
    confirm(model, 1, "return", value)
    assert len(set(resets)) == len(resets) == episodes
    # No episode spoke of success.
    assert confirm(model, 1, "success_rate", 0.9) == {"success_rate": 0}


def test_eval_films_the_test_episodes(line, cli, monkeypatch):
    run = line("epochs=1")
    assert cli("eval", run.path, "--trust", "eval.episodes=2", "--video", "a/b.gif").code == 0
    assert Image.open("a/b.gif").n_frames == 2 * (1 + 8)
    assert ".gif or .mp4" in cli("eval", run.path, "--trust", "--video", "b.avi").refusal()
    monkeypatch.setenv("PATH", "")
    assert "install ffmpeg" in cli("eval", run.path, "--trust", "--video", "b.mp4").refusal()
