"""The lean Fetch step against gymnasium-robotics' own."""

from functools import wraps

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium_robotics.envs.fetch.push import MujocoFetchPushEnv
from gymnasium_robotics.utils.rotations import mat2euler
from scipy.spatial.transform import Rotation

from holdover.rl.envs.environments import layers_of
from holdover.rl.envs.lean_fetch import LeanFetch, euler_angles, why_not_lean, with_lean_step
from holdover.tasks.reinforce.config import EnvSection
from holdover.tasks.reinforce.envs import make_env


def is_lean(env):
    return any(isinstance(layer, LeanFetch) for layer in layers_of(env))


def played(env, seed, dtype):
    """A whole episode that knocks the object about, or for Reach comes to its goal."""
    rng, steps = np.random.default_rng(seed), [env.reset(seed=seed)]
    for _ in range(50):
        seen = steps[-1][0]
        target = "desired_goal" if len(seen["observation"]) == 10 else "achieved_goal"
        way = np.append(15 * (seen[target] - seen["observation"][:3]), 0)
        steps.append(env.step((way + rng.normal(0, 0.6, 4)).astype(dtype)))
    return steps


@pytest.mark.parametrize("reward", ["", "Dense"])
@pytest.mark.parametrize("task", ["Reach", "Push", "Slide", "PickAndPlace"])
def test_it_gives_the_librarys_bits(task, reward):
    env = gym.make(f"Fetch{task}{reward}-v4", disable_env_checker=True)
    episodes = [(len(reward), np.float32), (1, np.float64)]
    theirs = [played(env, *episode) for episode in episodes]
    env = with_lean_step(env)
    assert is_lean(env)
    ours = [played(env, *episode) for episode in episodes]
    assert data_equivalence(ours, theirs, exact=True)
    moves = [each[-1][0]["achieved_goal"] - each[0][0]["achieved_goal"] for each in ours]
    assert np.abs(moves).max() > 0.02
    assert (ours[0][-1][3], why_not_lean(env)) == (True, None)


def test_the_angles_are_the_librarys_at_any_rotation_and_in_gimbal_lock():
    locked = np.array([[0, 0, 1], [0.6, 0.8, 0], [-0.8, 0.6, 0]])
    for matrix in [locked, *Rotation.random(200, rng=0).as_matrix()]:
        assert euler_angles(matrix.ravel()) == mat2euler(matrix).tolist()


def test_a_subclass_a_patch_and_another_release_keep_the_librarys_step(monkeypatch):
    class Heavier(MujocoFetchPushEnv):
        pass

    patched, newer = MujocoFetchPushEnv(), MujocoFetchPushEnv()
    patched._step_callback = lambda: None
    for env in Heavier(), patched:
        assert "not a stock Fetch task" in why_not_lean(with_lean_step(env))
    assert "right beneath it" in why_not_lean(with_lean_step(gym.Wrapper(newer)))
    monkeypatch.setattr("gymnasium_robotics.utils.rotations.mat2euler", lambda _: np.ones(3))
    assert "this release" in why_not_lean(with_lean_step(newer))
    assert why_not_lean(with_lean_step(gym.make("Pendulum-v1"))) is None


def test_a_patch_of_the_class_is_heeded_though_the_probe_would_not_show_it(monkeypatch):
    monkeypatch.setattr(MujocoFetchPushEnv, "_is_success", lambda *_: 0.5)
    env = with_lean_step(gym.make("FetchPush-v4"))
    env.reset(seed=0)
    assert is_lean(env)
    assert env.step(np.zeros(4, "f"))[-1] == {"is_success": 0.5}

    stock = MujocoFetchPushEnv._step_callback
    monkeypatch.setattr(MujocoFetchPushEnv, "_step_callback", wraps(stock)(lambda env: stock(env)))
    assert "not a stock Fetch task" in why_not_lean(with_lean_step(gym.make("FetchPush-v4")))


def test_its_spec_makes_the_librarys_environment_again():
    made = gym.make(with_lean_step(gym.make("FetchReach-v4")).spec)
    assert list(map(type, layers_of(made))) == list(map(type, layers_of(gym.make("FetchReach-v4"))))


def test_a_run_says_so_when_only_its_training_takes_the_librarys_step(task_of, caplog, my_envs):
    task_of("env.id=FetchReach-v4", "env.wrappers=[{_target_:my_envs.without_callback,only:train}]")
    assert "library's step" in caplog.text


def test_a_patch_by_a_wrapper_of_the_config_is_heeded():
    def lenient(env):
        env.unwrapped._is_success = lambda achieved, desired: 0.5
        return env

    keys = {"id": "FetchReach-v4", "kwargs": {}, "max_episode_steps": None}
    section = EnvSection(**keys, wrappers=[{"given": "lenient"}])
    env = make_env(section, {"wrappers": [lenient]}, "train")
    env.reset(seed=0)
    assert env.step(np.zeros(4, "f"))[-1] == {"is_success": 0.5}


def test_one_key_turns_it_off_and_a_run_says_when_it_cannot_have_it(task_of, monkeypatch, caplog):
    def envs_of(*overrides):
        task = task_of("env.id=FetchReach-v4", *overrides)
        return [*task.collector.simulators._envs, *task.testers._envs]

    assert all(map(is_lean, envs_of()))
    assert not any(map(is_lean, envs_of("env.lean_step=false")))
    assert "library's step" not in caplog.text
    monkeypatch.setattr("holdover.rl.envs.lean_fetch._LONGEST_MOVE", 0.1)
    assert not any(map(is_lean, envs_of("seed=1")))
    assert "library's step" in caplog.text
