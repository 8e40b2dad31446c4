from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import holdover
from holdover import RunError, UserError
from holdover.rl import Spaces
from holdover.rl.envs import environments
from holdover.rl.envs.repeatability import check_repeatable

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
        (spaces.Discrete(10**12), ACTIONS, "up to 1,000,000 entries"),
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


def check(make):
    env = make()
    layout = environments.spaces_of(env)
    check_repeatable(env, make, layout, environments.probe(env, layout), strict=True)


class Centred(gym.ObservationWrapper):
    mean = 0

    def observation(self, observation):
        self.mean = 0.99 * self.mean + 0.01 * observation
        return observation - self.mean


def without_rewards():
    return gym.wrappers.TransformReward(pendulum(), lambda _: 0.0)


@pytest.mark.parametrize(
    ("wrapper", "inner"),
    [
        (gym.wrappers.NormalizeObservation, pendulum),
        (gym.wrappers.NormalizeReward, pendulum),
        (gym.wrappers.NormalizeReward, without_rewards),
        (Centred, pendulum),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(wrapper, inner):
    with pytest.raises(UserError, match=rf"wrapper {wrapper.__name__} keeps .* agent\.normalize"):
        check(lambda: gym.wrappers.ClipReward(wrapper(inner()), -9, 9))


def test_fixed_statistics_and_a_memory_within_an_episode_pass(caplog):
    def make():
        env = gym.wrappers.NormalizeObservation(pendulum())
        env.update_running_mean = False
        return gym.wrappers.FrameStackObservation(env, 2)

    check(make)
    assert not caplog.text


def test_chance_that_the_seed_does_not_reach_is_named_even_late_in_an_episode(caplog):
    class LateBonus(gym.Wrapper):
        rng = np.random.default_rng(0)

        def step(self, action):
            observation, reward, *ends, info = self.env.step(action)
            return observation, reward + any(ends) * self.rng.random(), *ends, info

    check(lambda: LateBonus(pendulum()))
    check(lambda: gym.wrappers.TimeLimit(Unseeded(), 5))
    assert "LateBonus does not repeat" in caplog.text
    assert "Unseeded does not repeat" in caplog.text


def test_only_a_wrapper_of_training_may_keep_state_and_only_when_asked(task_of):
    wrappers = "env.wrappers=[{_target_:gymnasium.wrappers.NormalizeReward,only:%s}]"
    for only, stateful in ("train", "null"), ("null", "true"), ("test", "true"):
        with pytest.raises(
            UserError, match=r"NormalizeReward keeps statistics|stateful has no eff"
        ):
            task_of(wrappers % only, f"env.stateful={stateful}")
    task_of(wrappers % "train", "env.stateful=true")


def test_a_stored_run_goes_on_with_its_normaliser_but_eval_cannot_add_one(tiny, caplog):
    run, name = holdover.train(*tiny, "epochs=1"), "gymnasium.wrappers.NormalizeObservation"
    with pytest.raises(UserError, match="keeps statistics"):
        run.evaluate(f"+env.wrappers=[{{_target_:{name}}}]")
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("wrappers: []", f"wrappers: [_target_: {name}]"))
    assert holdover.resume(run, "epochs=2", trust=True).evaluate()["return"] < 0
    assert caplog.text.count("NormalizeObservation keeps statistics") == 2


def test_a_space_that_a_wrapper_spoils_is_blamed_on_that_wrapper():
    with pytest.raises(
        UserError, match=r"^env: in the wrapper ClipAction, the action space is unb"
    ):
        environments.spaces_of(gym.Wrapper(gym.wrappers.ClipAction(pendulum())))


def test_a_discrete_observation_outside_its_space_is_refused():
    layout = Spaces.of(spaces.Dict(cell=spaces.Discrete(3, start=1)), ACTIONS)
    for cell, stray in (0, 0), ([1, 4], 4), (1.5, 1.5):
        with pytest.raises(UserError, match=rf"'cell'\] is {stray}, but its space is from 1 to 3"):
            layout.flatten({"cell": cell})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("wrapper", "value", "said"),
    [
        (gym.wrappers.TransformReward, 1e39, r"a reward of 1e\+39"),
        (gym.wrappers.TransformReward, -1e20, r"a reward of -1e\+20"),
        (gym.wrappers.TransformReward, np.nan, "a reward of nan"),
        (
            partial(gym.wrappers.TransformObservation, observation_space=None),
            np.full(3, 1e39),
            "an observation of inf",
        ),
    ],
)
def test_a_number_whose_square_would_overflow_is_named(wrapper, value, said):
    env = wrapper(pendulum(), lambda _: value)
    with pytest.raises(UserError, match=f"the environment gave {said}"):
        environments.probe(env, environments.spaces_of(env))


def test_a_success_of_nan_in_an_exploring_episode_is_named(tiny):
    class Unsure(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"is_success": np.nan}

    with pytest.raises(RunError, match="reported an is_success of nan"):
        holdover.train(*tiny, wrappers=[Unsure])
