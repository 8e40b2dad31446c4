import gymnasium as gym
import jax
import numpy as np
import pytest

from holdover import UserError
from holdover.rl import Spaces
from holdover.rl.envs import environments
from holdover.rl.hindsight.relabelling import future
from holdover.rl.hindsight.rules import hindsight_for

FETCH = ["FetchReach-v4", "FetchPush-v4", "FetchPickAndPlace-v4", "FetchSlide-v4"]
HER = ("replay.her=future", "rl.steps_per_cycle=300")


def relabelled(task, state, count=2000):
    @jax.jit
    def sample(state):
        her, slots = task.cycle.buffer.hindsight, state.replay.draw(jax.random.key(0), count)
        rows, _ = her.sample(state.replay, slots, state.trainer.endings, jax.random.key(1))
        return rows, her.achieved(rows), her.desired(rows), state.replay.take(slots)

    return jax.device_get(sample(state))


def rules_of(env):
    spaces = Spaces.of(env.observation_space, env.action_space)
    probe = environments.probe(env, spaces)
    return hindsight_for(env, spaces, probe, sampler=future, k=4, info_bytes=None)


def calls_the_host(her):
    goals = np.zeros((2, her.spaces.locate("desired_goal")[0].size), np.float32)
    rules = [rule for rule in (her.reward, her.terminated) if rule]
    return "callback" in str([jax.make_jaxpr(rule)(goals, goals, None) for rule in rules])


@pytest.mark.parametrize("name", ["Line", "NumpyLine", "RowLine", "InfoLine"])
def test_rewards_follow_the_new_goal_however_compute_reward_is_written(name, task_of, collected):
    task = task_of(f"env.id={name}-v0", *HER)
    rows, achieved, goals, real = relabelled(task, collected(task))
    cost = 0.1 * abs(rows.action[:, 0]) if name == "InfoLine" else 0
    np.testing.assert_allclose(rows.reward, (abs(achieved - goals)[:, 0] < 0.15) - 1 - cost, 1e-5)
    changed = (rows.observation != real.observation).any(1)
    assert changed.mean() == pytest.approx(4 / 5, abs=0.03)
    np.testing.assert_array_equal(rows.next_observation[:, 1:2], goals)
    assert not rows.terminated.any()


@pytest.mark.parametrize("env", [["EndingLine-v0"], ["Line-v0", "env.kwargs.success_ends=true"]])
def test_where_success_ends_an_episode_termination_follows_the_new_goal(env, task_of, collected):
    task = task_of(f"env.id={env[0]}", *env[1:], "env.kwargs.cliff=0.5", *HER)
    rows, achieved, goals, real = relabelled(task, collected(task))
    reached = abs(achieved - goals)[:, 0] < 0.15
    fell = (achieved[:, 0] > 0.5) & (real.reward == -1)
    np.testing.assert_array_equal(rows.terminated, reached | fell)
    assert (reached & ~real.terminated).any()
    assert (fell & ~reached).any()


@pytest.mark.parametrize("name", [*FETCH, "FetchPushDense-v4"])
def test_fetch_rewards_stay_on_the_device_and_agree_with_the_environment(name):
    env = environments.make(name, {}, None)
    her = rules_of(env)
    achieved, desired = np.random.default_rng(0).normal(1, 0.02, (2, 1000, 3)).astype(np.float32)
    expected = env.unwrapped.compute_reward(achieved, desired, {})
    np.testing.assert_allclose(her.reward(achieved, desired, None), expected, rtol=1e-5)
    assert len(set(expected)) > 1
    assert not calls_the_host(her)


def test_a_subclass_of_fetch_keeps_its_own_reward():
    fetch = type(environments.make("FetchReach-v4", {}, None).unwrapped)

    class Bonus(fetch):
        def compute_reward(self, achieved_goal, goal, info):
            far_away = np.asarray(goal)[..., 0] > 5  # where no probe goes
            return super().compute_reward(achieved_goal, goal, info) + 7 * far_away

    goals = np.full((1, 3), 6, np.float32)
    assert rules_of(Bonus()).reward(goals, goals, None) == 7


def test_only_a_reward_that_cannot_be_traced_calls_the_host(my_envs):
    assert not calls_the_host(rules_of(my_envs.Line()))
    assert calls_the_host(rules_of(my_envs.NumpyLine()))


def test_a_wrapper_that_changes_only_the_steps_reward_is_refused(my_envs, caplog):
    line = my_envs.Line()
    scaled = gym.wrappers.TransformReward(line, lambda reward: 10 * reward)
    with pytest.raises(UserError, match="TransformReward changes a step's reward"):
        rules_of(scaled)
    scaled.compute_reward = lambda *goals: 10 * line.compute_reward(*goals)
    rules_of(scaled)
    assert not caplog.text
    scaled.compute_reward = line.compute_reward
    rules_of(scaled)
    assert "different rewards" in caplog.text


def test_goals_of_several_arrays_are_refused_as_such(my_envs):
    """FrankaKitchen has one array for each of its tasks."""

    def nested(observation):
        return {key: {"kettle": x, "microwave": x} for key, x in observation.items()}

    line = my_envs.Line()
    parts = {key: gym.spaces.Dict(each) for key, each in nested(line.observation_space).items()}
    with pytest.raises(UserError, match=r"several arrays \(kettle, microwave\)") as refusal:
        rules_of(gym.wrappers.TransformObservation(line, nested, gym.spaces.Dict(parts)))
    assert "experiment=gym" not in str(refusal.value)
