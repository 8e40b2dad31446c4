"""JAX environments: their three interfaces, what is refused, and the replay's agents on them."""

import importlib
import itertools
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.experimental.functional import FuncEnv
from numpy.testing import assert_allclose, assert_array_equal

import holdover
from holdover import RunError, UserError
from holdover.config.compose import compose
from holdover.config.schema import validate
from holdover.core.clock import Clock
from holdover.rl.envs.jax_envs import JaxEnv, OnHost
from holdover.rl.envs.jax_libraries import by_id, functions_of
from holdover.rl.player import Episodes, Greedy
from holdover.tasks import Context
from holdover.tasks.reinforce import SPEC

SMALL = ["experiment=gym", "epochs=2", "batch_size=32", "agent.hidden=[32]", "agent.gamma=0.8"]
SMALL += ["rl={cycles_per_epoch:5,steps_per_cycle:100,updates_per_cycle:60,random_steps:500}"]
SMALL += ["schedule.base_lr=0.005", "replay.capacity=2000", "agent.tau=0.05", "rl.envs=2"]
CUE = [*SMALL, "agent=dqn", "env._target_=my_jax_envs.Cue", "env.max_episode_steps=9"]
CUE += ["agent.memory=gru", "agent.memory_size=8", "replay.window=3"]
AIM = [*SMALL, "agent=ddpg", "env._target_=my_jax_envs.Aim", "env.max_episode_steps=70"]


def task_of(*overrides):
    return SPEC.build(validate(SPEC.config, compose(overrides)), Context()).task


def checked(env, limit=5):
    return JaxEnv(functions_of(env, limit))


@pytest.fixture(scope="module", autouse=True)
def mine(outside):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(outside)
        yield importlib.import_module("my_jax_envs")


@pytest.fixture(scope="module")
def cue(tmp_path_factory, mine):
    return holdover.train(*CUE, f"run_dir={tmp_path_factory.mktemp('cue')}")


def test_an_episode_is_the_one_that_gymnasiums_own_adapter_plays():
    ours, theirs = (
        OnHost(JaxEnv(by_id("phys2d/Pendulum-v0", {}, None))),
        gym.make("phys2d/Pendulum-v0"),
    )
    assert ours.jax_env.limit == 200
    assert_allclose(ours.reset(seed=7)[0], theirs.reset(seed=7)[0], rtol=1e-6)
    for action in np.float32([[1], [-2], [0.5]]):
        one, other = ours.step(action), theirs.step(action)
        assert_allclose(np.hstack(one[:4]), np.hstack(other[:4]), rtol=1e-5)


def test_compiled_tests_play_the_episodes_that_the_host_would():
    wrapper = "env.wrappers=[{_target_: gymnasium.Wrapper}]"
    compiled, on_host = task_of(*AIM), task_of(*AIM, wrapper)
    assert (bool(compiled.cycle.episodes), bool(on_host.cycle.episodes)) == (True, False)
    model, seeds = compiled.init(0).model, [5, 2**31 - 1]
    for one, other in zip(compiled.play(model, seeds), on_host.play(model, seeds), strict=True):
        assert one == other | {"return": pytest.approx(other["return"], rel=1e-5)}


def test_the_replay_gets_whole_episodes_that_bootstrap_at_the_time_limit():
    task = task_of(*AIM, "rl.random_steps=140", "agent.action_noise=0.2")
    state, logs = task.init(0), []
    for _ in range(2):
        state, log = task.advance(state, Clock())
        logs.append(log.totals)
    rows = jax.tree.map(lambda column: np.asarray(column[:280]), state.replay.rows)
    steps = np.arange(280) % 70
    assert (state.replay.size, state.trainer.env_steps, state.trainer.episodes) == (280, 280, 4)
    assert_array_equal([rows.earlier, rows.later], [steps, 69 - steps])
    assert_array_equal([rows.observation[:, 0], rows.next_observation[:, 0]], [steps, steps + 1])
    assert not rows.terminated.any()
    assert len(np.unique(rows.observation[:, 1])) == 280
    command = 15 + 5 * rows.action[:, 0]
    assert_allclose(rows.reward, -100 * abs(command - rows.observation[:, 1]), atol=1e-3)
    assert logs[0]["train_return"] == pytest.approx((rows.reward[:140].sum(), 2), rel=1e-5)
    assert state.model["batch_stats"]["normalizer"]["count"] == 280
    # The first steps are uniform, and the later ones have noise around the actor's action.
    assert rows.action[:140].std() == pytest.approx(3**-0.5, abs=0.07)
    assert rows.action[140:].std() != pytest.approx(3**-0.5, abs=0.07)


def test_random_actions_have_their_chance_and_are_held():
    task = task_of(*AIM, "rl.random_steps=0", "agent.random_actions=0.3", "agent.random_hold=4")
    player, spaces = task.cycle.episodes.player, task.driver.spaces
    first = jax.tree.map(lambda x: x[0], task.cycle.episodes.begin(np.uint32([0])).lanes)

    def step(lane, key):
        action, held = player.exploration.choose(spaces, jnp.array([0.5]), lane, 0, key)
        return lane._replace(held=held, steps=lane.steps + 1), (action[0], held)

    actions, held = jax.lax.scan(step, first, jax.random.split(jax.random.key(0), 20_000))[1]
    assert held.at_random.mean() == pytest.approx(0.3, abs=0.03)
    assert np.mean(np.diff(held.action[:, 0]) != 0) == pytest.approx(1 / 4, abs=0.02)
    assert_array_equal(actions[held.at_random], held.action[held.at_random, 0])
    assert actions[~held.at_random].std() == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("agent", ["ddpg", "sac"])
def test_noise_and_an_actors_draws_are_held(agent):
    settings = [each.replace("ddpg", agent) for each in AIM]
    task = task_of(*settings, "rl.random_steps=0", "agent.noise_hold=4")
    player, model = task.cycle.episodes.player, task.init(0).model
    first = jax.tree.map(lambda x: x[0], task.cycle.episodes.begin(np.uint32([0])).lanes)

    def step(lane, key):
        choice = player.choose(model, 0, lane, key)
        return lane._replace(held=choice.held, steps=lane.steps + 1), choice.action[0]

    actions = jax.lax.scan(step, first, jax.random.split(jax.random.key(0), 10_000))[1]
    assert np.mean(np.diff(actions) != 0) == pytest.approx(1 / 4, abs=0.02)


def test_dqn_remembers_a_cue_and_heeds_the_mask(cue):
    assert cue.metrics.success_rate.iloc[-1] == cue.evaluate()["success_rate"] == 1
    rows = cue.replay.rows
    assert set(rows.action) == {0, 1}
    assert_array_equal(rows.terminated, rows.later == 0)
    assert_array_equal(
        rows.memory[1:, 8:].argmax(1)[rows.later[:-1] > 0], rows.action[rows.later > 0]
    )


def test_it_resumes_exactly(cue, assert_same_run):
    holdover.train(*CUE, "epochs=1", "run_dir=run")
    assert_same_run(holdover.resume("run", "epochs=2", trust=True).path, cue.path)


def test_an_object_serves_with_hindsight_and_priorities(mine):
    options = ["agent=td3", "replay.her=future", "replay.prioritized=true"]
    run = holdover.train(*SMALL, *options, "env.max_episode_steps=6", env=mine.Line())
    assert run.metrics["return"].iloc[-1] > -2  # Standing still earns about -5.


@pytest.mark.parametrize("recipe", [CUE, ["experiment=ppo"]], ids=["dqn", "ppo"])
def test_a_cycle_and_a_test_lower_for_cuda_with_no_call_to_the_host(recipe):
    task = task_of(*recipe)
    step = task.code.train if recipe[0] == "experiment=ppo" else task.code.play_and_learn
    tests = Greedy(
        Episodes(holdover.rl.player.Player(task.driver, task.reader), task.testers.jax_env)
    )
    state = task.code.shapes
    traces = (
        step.trace(state, np.uint32(0), np.int32(1)),
        tests.whole.trace(state.model, np.uint32([0])),
    )
    for traced in traces:
        assert "callback" not in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_environments_share_compiled_code_only_if_they_compute_the_same(mine):
    class Paid(mine.Aim):
        def reward(self, state, action, next_state, rng, params=None):
            return jax.jit(lambda x: (x * self.prices).sum())(action)

    one, same, other = (checked(Paid({"prices": np.arange(50.0) + (n > 1)})) for n in range(3))
    assert one == same
    assert one != other
    assert one != checked(Paid({"prices": np.arange(50.0)}), limit=6)


class Cart(FuncEnv):
    """Its first state is made of Python's whole numbers."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Discrete(2)
    friction = 1.0

    def initial(self, rng):
        return 0, 0

    def transition(self, state, action, rng):
        return state[0] + state[1], self.friction * state[1] + 0.1 * action

    def observation(self, state, rng):
        return jnp.array([state[0]])

    def reward(self, state, action, next_state, rng):
        return jax.random.normal(rng)

    def terminal(self, state, rng):
        return False

    def state_info(self, state):
        return {"action_mask": [True, False], "cost": np.float32(1), "about": {"name": "cart"}}


def test_a_state_of_plain_numbers_is_neither_cut_to_whole_ones_nor_folded_into_the_trace():
    env = OnHost(checked(Cart()))
    info = env.reset(seed=0)[1]
    assert_allclose([env.step(1)[0][0] for _ in range(4)], [0, 0.1, 0.3, 0.6], rtol=1e-6)
    assert jax.tree.map(np.ndarray.tolist, info) == {"action_mask": [True, False], "cost": 1}
    assert checked(Cart({"friction": 0.1})) != checked(Cart({"friction": 0.9}))


def test_each_method_gets_a_key_of_its_own():
    noisy = {"transition": lambda self, state, action, rng: (jax.random.normal(rng), 0)}
    env = OnHost(checked(type("Noisy", (Cart,), noisy)()))
    env.reset(seed=0)
    seen, reward, *_ = env.step(0)
    assert seen[0] != reward


def test_jit_hides_no_impurity():
    class Impure(LikeGymnax):
        @partial(jax.jit, static_argnums=0)
        def reset(self, key, params, rng=np.random.default_rng(0)):  # noqa: B008
            return jnp.full(1, rng.random()), {"time": 0, "key": jax.random.key(0)}

    with pytest.raises(UserError, match="not pure"):
        checked(Impure())


def _counting(self, state, rng):
    self.steps = getattr(self, "steps", 0) + 1
    return self.steps > 100


@pytest.mark.parametrize(
    ("method", "body", "words"),
    [
        ("reward", lambda *_, rng=np.random.default_rng(0): rng.random(), "not pure"),  # noqa: B008
        ("terminal", _counting, "not pure"),
        ("terminal", lambda *_: jax.pure_callback(bool, jnp.array(True)), "calls the host"),
        ("terminal", lambda _, state, rng: bool(state["target"][0] > 0), "cannot be traced"),
        ("reward", lambda *_: jnp.zeros(2), r"`reward` must be one value, not of shape \(2,\)"),
        ("observation", lambda _, state, rng: {"steps": 0}, r"\['target'\] is missing"),
        (
            "observation",
            lambda _, state, rng: state | {"target": state["target"][None]},
            r"\['target'\] has shape \(1, 1\), but its space \(1,\)",
        ),
        (
            "transition",
            lambda _, state, *more: state | {"new": 1},
            "a step changes the state's shapes",
        ),
    ],
)
def test_a_faulty_environment_gets_one_line(mine, method, body, words):
    with pytest.raises(UserError, match=words) as caught:
        checked(type("Faulty", (mine.Aim,), {method: body})())
    assert "Faulty" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_one_without_a_time_limit_is_refused(mine):
    with pytest.raises(UserError, match=r"env\.max_episode_steps: Aim has no time limit"):
        checked(mine.Aim(), limit=None)


def test_a_value_that_no_agent_can_learn_from_is_named(mine):
    class Late(mine.Aim):
        def reward(self, state, action, next_state, rng, params=None):
            return jnp.where(state["steps"] == 60, jnp.nan, 0.0)

    with pytest.raises(RunError, match="the environment gave an observation or a reward"):
        holdover.train(*SMALL, "agent=ddpg", "env.max_episode_steps=70", env=Late)


@struct.dataclass
class Params:
    max_steps_in_episode: int = 3


class LikeGymnax:
    """It resets by itself, and its state holds a typed key."""

    default_params = Params()

    def observation_space(self, params):
        return SimpleNamespace(low=0, high=9, shape=(1,), dtype=jnp.float32)

    def action_space(self, params):
        return SimpleNamespace(n=2)

    def reset(self, key, params):
        return jnp.zeros(1), {"time": 0, "key": jax.random.key(0)}

    def step(self, key, state, action, params):
        time = state["time"] + 1
        is_cut, seen = time >= params.max_steps_in_episode, jnp.float32(time)[None]
        state = state | {"time": jnp.where(is_cut, 0, time)}
        return jnp.where(is_cut, 0, seen), state, action, False, is_cut, {"final_observation": seen}


@pytest.mark.parametrize(
    ("given", "limit", "steps"),
    [(LikeGymnax(), None, 3), ((LikeGymnax(), Params(2)), None, 2), (LikeGymnax(), 5, 5)],
)
def test_gymnax_gives_its_last_observation_at_its_time_limit(given, limit, steps):
    env = OnHost(checked(given, limit))
    env.reset(seed=0)
    played = [env.step(1)[:4] for _ in range(steps)]
    assert played == [([n], 1, False, n == steps) for n in range(1, steps + 1)]


def test_an_older_gymnax_is_refused():
    class Older(LikeGymnax):
        def step(self, key, state, action, params):
            return jnp.zeros(1), state, 0.0, False, {}

    with pytest.raises(UserError, match="six values"):
        checked(Older())


def test_pgx_plays_as_it_does_alone():
    import pgx

    ours, theirs = (
        OnHost(JaxEnv(by_id("pgx/minatar-breakout", {}, 99))),
        pgx.make("minatar-breakout"),
    )
    now, later = jax.random.split(jax.random.PRNGKey(3))
    state, step = theirs.init(now), jax.jit(theirs.step)
    assert_array_equal(ours.reset(seed=3)[0], state.observation)
    for action in itertools.cycle([0, 1, 2]):
        now, later = jax.random.split(later)
        state, (seen, reward, terminated, _, info) = step(state, action, now), ours.step(action)
        assert_array_equal(seen, state.observation)
        assert (reward, terminated) == (state.rewards[0], state.terminated)
        assert info["action_mask"].tolist() == [True] * 3
        if terminated:
            break
    with pytest.raises(UserError, match="2 players"):
        by_id("pgx/tic_tac_toe", {}, 9)
