import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import holdover
from holdover import UserError
from holdover.rl import Spaces
from holdover.rl.envs import environments
from holdover.rl.envs.repeatability import warn_unless_repeatable

ACTIONS = spaces.Box(-1, 1, (1,))


@pytest.mark.parametrize("name", ["Reach", "Push", "PickAndPlace", "Slide"])
def test_a_used_and_a_fresh_fetch_task_give_one_trajectory_for_one_seed(name):
    used, fresh = (environments.make(f"Fetch{name}-v4", {}, None) for _ in range(2))
    layout = Spaces.of(used.observation_space, used.action_space)
    environments.play(used, layout, lambda *_: (np.array([1, 0, -1, 1]),) * 2, seed=9, limit=None)
    one, other = (environments.probe(env, layout) for env in (used, fresh))
    assert len(one.rewards) == 50
    np.testing.assert_array_equal(one.observations, other.observations)


def test_nested_observations_become_one_vector_alone_or_in_a_batch():
    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 9, (2, 2))]))
    layout = Spaces.of(space, ACTIONS)
    assert layout.flatten({"a": (2, [[4, 5], [6, 7]])}).tolist() == [0, 1, 0, 4, 5, 6, 7]
    assert layout.flatten({"a": ([1, 3], np.zeros((2, 2, 2)))})[:, :3].tolist() == [
        [1, 0, 0],
        [0, 0, 1],
    ]
    with pytest.raises(UserError, match=r"observation\['a'\]\[1\] has shape \(4,\)"):
        layout.flatten({"a": (2, [4, 5, 6, 7])})
    with pytest.raises(UserError, match="is missing"):
        layout.flatten(np.zeros(7))


@pytest.mark.parametrize(
    ("observations", "actions", "reason"),
    [
        (ACTIONS, spaces.MultiDiscrete([2, 2]), "continuous"),
        (ACTIONS, spaces.Box(0, 5, (1,), int), "continuous"),
        (ACTIONS, spaces.Box(-np.inf, 1, (1,)), "unbounded"),
        (ACTIONS, spaces.Box(-np.finfo("f").max, np.finfo("f").max, (1,)), "unbounded"),
        (ACTIONS, spaces.Box(np.float32([-1, -1e10]), np.float32([1, 0])), "unbounded"),
        (spaces.Text(5), ACTIONS, "no fixed size"),
    ],
)
def test_spaces_that_no_agent_can_use_are_refused(observations, actions, reason):
    with pytest.raises(UserError, match=reason):
        Spaces.of(observations, actions)


def pendulum():
    return gym.make("Pendulum-v1")


def test_an_error_in_a_step_is_blamed_on_the_layer_that_raised_it():
    divides, bare = gym.wrappers.TransformReward(pendulum(), lambda _: 1 / 0), pendulum()
    bare.unwrapped.g = None
    for env, name in (divides, "TransformReward"), (bare, "PendulumEnv"):
        layout = Spaces.of(env.observation_space, env.action_space)
        with pytest.raises(UserError, match=f"^env: in {name}, the environment failed"):
            environments.probe(gym.Wrapper(env), layout)


class Unseeded(gym.Env):
    """One step from a start that is a coin's toss, by a generator that the seed does not reach."""

    observation_space = action_space = ACTIONS

    def __init__(self):
        self.tosses = iter([0, 0, 0, 1] * 99)

    def reset(self, *, seed=None, options=None):
        return np.float32([next(self.tosses)]), {}

    def step(self, action):
        return np.float32([0]), 0.0, True, False, {}


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (
            lambda: gym.wrappers.NormalizeObservation(pendulum()),
            "NormalizeObservation observations",
        ),
        (
            lambda: gym.wrappers.ClipReward(gym.wrappers.NormalizeReward(pendulum()), -9, 9),
            "NormalizeReward rewards",
        ),
        (lambda: gym.wrappers.TimeLimit(Unseeded(), 5), "Unseeded observations"),
        (lambda: gym.wrappers.FrameStackObservation(pendulum(), 2), None),
    ],
)
def test_what_keeps_an_environment_from_repeating_is_named(make, named, caplog):
    env = make()
    warn_unless_repeatable(env, Spaces.of(env.observation_space, env.action_space))
    found = re.findall(r"env: (\w+) does not repeat .* gave other ([^.]+)", caplog.text)
    assert [" ".join(words) for words in found] == ([named] if named else [])


def test_training_eval_and_resume_each_say_that_an_environment_does_not_repeat(tiny, caplog):
    def env():
        return gym.wrappers.NormalizeObservation(pendulum())

    run = holdover.train(*(s for s in tiny if not s.startswith("env.id")), env=env)
    run.evaluate()
    assert holdover.resume(run, "epochs=3", env=env).epoch == 3
    assert caplog.text.count("NormalizeObservation does not repeat from its seed") == 3


def test_chance_at_the_end_of_a_long_episode_is_found(caplog):
    class LateBonus(gym.Wrapper):
        rng = np.random.default_rng(0)

        def step(self, action):
            observation, reward, *ends, info = self.env.step(action)
            return observation, reward + any(ends) * self.rng.random(), *ends, info

    env = LateBonus(gym.make("Pendulum-v1"))
    layout = Spaces.of(env.observation_space, env.action_space)
    warn_unless_repeatable(env, layout, environments.probe(env, layout))
    assert "LateBonus does not repeat" in caplog.text
