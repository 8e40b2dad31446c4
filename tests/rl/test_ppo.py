"""PPO, and the rollouts that any on-policy algorithm learns from."""

import importlib
import json
import logging

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import holdover
from holdover import UserError, rl
from holdover.config.compose import compose
from holdover.config.schema import validate
from holdover.core.clock import Clock
from holdover.rl.agents.ppo import Categorical, Gaussian, advantages
from holdover.tasks import Context
from holdover.tasks.reinforce import SPEC

SMALL = ["experiment=ppo", "epochs=2", "agent.hidden=[16]", "agent.rollout_steps=16"]
SMALL += ["schedule=fixed", "schedule.base_lr=0.01", "rl.steps_per_cycle=1500"]
SMALL += ["rl.cycles_per_epoch=2"]
CUE = [*SMALL, "env._target_=my_jax_envs.Cue", "env.max_episode_steps=9", "env.log=[cost]"]
CUE += ["agent.memory=gru", "agent.memory_size=8"]
AIM = [*SMALL, "env._target_=my_jax_envs.Aim", "env.max_episode_steps=5", "agent.gamma=0.5"]
# Its rollouts end in mid-episode, and so does its first epoch.
PENDULUM = [*SMALL, "env.id=Pendulum-v1", "env.max_episode_steps=21", "rl.envs=2", "ema=0.9"]
PENDULUM += ["rl.steps_per_cycle=20", "eval.episodes=1"]


def task_of(*overrides, **objects):
    return SPEC.build(validate(SPEC.config, compose(overrides)), Context(objects)).task


def first_rollout(task):
    state = task.init(0)
    after, rollout, _ = task._play(state)
    return state.model, after, jax.device_get(rollout)


@pytest.fixture(scope="module", autouse=True)
def my_jax_envs(outside):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(outside)
        yield importlib.import_module("my_jax_envs")


@pytest.fixture(scope="module")
def cue(tmp_path_factory, my_jax_envs):
    return holdover.train(*CUE, f"run_dir={tmp_path_factory.mktemp('cue')}")


@pytest.fixture(scope="module")
def aim(tmp_path_factory, my_jax_envs):
    return holdover.train(*AIM, f"run_dir={tmp_path_factory.mktemp('aim')}")


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    return holdover.train(*PENDULUM, f"run_dir={tmp_path_factory.mktemp('pendulum')}")


def test_advantages_stop_at_an_end_and_bootstrap_at_a_time_limit():
    # Step 1 terminates, step 3 meets a time limit, and the rollout ends after step 4.
    reward, value = jnp.array([[1.0, 2, 3, 4, 5]]), jnp.array([[10.0, 20, 30, 40, 50]])
    next_value = jnp.array([[20.0, 99, 40, 8, 60]])
    terminated, truncated = jnp.arange(5)[None] == 1, jnp.arange(5)[None] == 3
    rollout = rl.Batch(None, None, reward, None, terminated, None, truncated=truncated)
    # With gamma = 0.5 the TD errors are 1, -18, -7, -32 and -15, and gamma * lambda is 0.4.
    expected = [1 + 0.4 * -18, -18, -7 + 0.4 * -32, -32, -15]
    assert_allclose(advantages(rollout, value, next_value, 0.5, 0.8)[0], expected, rtol=1e-6)


def test_the_clipped_loss_takes_the_worse_of_the_two_terms():
    ratio, advantage = jnp.array([1.5, 0.5, 1.5, 0.5, 1.1]), jnp.array([2.0, 2, -2, -2, 2])
    loss = rl.ppo(clip=0.2).policy_loss
    assert_allclose(loss(ratio, advantage), [-2.4, -1, 3, 1.6, -2.2], rtol=1e-6)
    assert_allclose(jax.grad(lambda r: loss(r, advantage).sum())(ratio), [0, -2, 2, 0, -2])


def test_the_distributions_are_scipys():
    mean, std, action = np.array([0.3, -1]), np.array([0.5, 2]), np.array([1.0, 0.2])
    gaussian, chances = Gaussian(mean, np.log(std)), np.array([0.2, 0.5, 0.3])
    assert gaussian.log_prob(action) == pytest.approx(stats.norm(mean, std).logpdf(action).sum())
    assert gaussian.entropy() == pytest.approx(stats.norm(mean, std).entropy().sum())
    categorical, keys = Categorical(jnp.log(chances)), jax.random.split(jax.random.key(0), 4000)
    assert categorical.log_prob(jnp.int32(2)) == pytest.approx(np.log(0.3))
    assert categorical.entropy() == pytest.approx(stats.entropy(chances))
    assert_allclose(np.bincount(jax.vmap(categorical.sample)(keys)) / 4000, chances, atol=0.03)
    assert_allclose(jax.vmap(gaussian.sample)(keys).std(0), std, rtol=0.05)


def test_a_rollout_has_the_true_last_observation_at_a_time_limit():
    _, _, rollout = first_rollout(task_of(*AIM))
    steps = np.tile(np.arange(16) % 5, (8, 1))
    assert_array_equal(rollout.observation[..., 0], steps)
    assert_array_equal(rollout.next_observation[..., 0], steps + 1)
    assert_array_equal(rollout.truncated, steps == 4)
    assert not rollout.terminated.any()
    # The environment gets each action within its bounds, and the algorithm keeps its own draw.
    assert abs(rollout.action).max() > 1
    command = 15 + 5 * rollout.action[..., 0].clip(-1, 1)
    assert_allclose(rollout.reward, -100 * abs(command - rollout.observation[..., 1]), atol=1e-3)


def test_simulators_give_the_rollout_that_their_episodes_hold():
    _, state, rollout = first_rollout(task_of(*PENDULUM, "env.max_episode_steps=10", "ema=null"))
    env, record = gym.make("Pendulum-v1"), state.trainer.envs
    assert_array_equal(rollout.truncated, np.tile(np.arange(16) == 9, (2, 1)))
    assert (rollout.next_observation[:, 9] != rollout.observation[:, 10]).all()
    assert record.steps.tolist() == [6, 6]
    assert_array_equal(env.reset(seed=int(record.seeds[1]))[0], rollout.observation[1, 10])
    for step in range(10, 16):
        seen, reward, *_ = env.step(2 * rollout.action[1, step].clip(-1, 1))
        assert_allclose(seen, rollout.next_observation[1, step], rtol=1e-5)
        assert reward == pytest.approx(rollout.reward[1, step])


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_policy_in_numpy_draws_as_the_compiled_one(env):
    task = task_of(*SMALL, f"env.id={env}")
    model = jax.tree.map(lambda x: np.full(x.shape, 0.1, x.dtype), task.code.shapes.model)
    bias = model["params"]["actor"]["output"]["bias"]
    bias[0], lanes = -0.9, jax.tree.map(lambda x: np.zeros(x.shape), task.code.shapes.trainer.lanes)
    choose = task.code.chooser(model, 0)
    assert task.code._program
    drawn = np.concatenate([choose(lanes).action for _ in range(500)])
    policy, _ = task.driver.algorithm.model.apply(model, lanes.view.observation[0])
    if env == "CartPole-v1":
        assert drawn.mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.03)
    else:
        assert (drawn.mean(), drawn.std()) == pytest.approx(
            (policy.mean.item(), np.exp(0.1)), abs=0.06
        )


def test_simulators_serve_a_memory_and_masks_too():
    task = task_of(*CUE, "env.wrappers=[{_target_: gymnasium.Wrapper}]")
    variables, _, rollout = first_rollout(task)
    assert task.simulators
    assert set(rollout.action.ravel()) == {0, 1}
    seen, goes_on = (
        task.driver.algorithm.model.bind(variables).encode(rollout),
        ~rollout.ended[:, :-1],
    )
    remembered = np.asarray(seen.observation)[:, :-1, 2:]
    assert_allclose(remembered[goes_on], rollout.memory[:, 1:, :8][goes_on], atol=1e-6)


def test_an_update_unrolls_the_memory_that_acted_across_the_ends_of_episodes():
    task = task_of(*CUE)
    variables, _, rollout = first_rollout(task)
    seen = task.driver.algorithm.model.bind(variables).encode(rollout)
    goes_on = ~rollout.ended[:, :-1]
    assert not rollout.memory[:, 1:][~goes_on].any()
    remembered = np.asarray(seen.observation)[:, :-1, 2:]
    assert_allclose(remembered[goes_on], rollout.memory[:, 1:, :8][goes_on], atol=1e-6)
    following = np.asarray(seen.next_observation)[:, :-1]
    assert_allclose(following[goes_on], np.asarray(seen.observation)[:, 1:][goes_on], atol=1e-6)
    assert_allclose(seen.observation[:, 3, 2:], self_started(task, variables, rollout), atol=1e-6)


def self_started(task, variables, rollout):
    """The state after the first step of each lane's second episode, from no memory at all."""
    return task.driver.algorithm.model.bind(variables).perceive(rollout.observation[:, 3])[1]


def test_rewards_are_scaled_by_the_size_of_discounted_returns_that_span_rollouts():
    agent = task_of(*AIM, "rl.envs=1").driver.algorithm
    variables, state = agent.init(jax.random.key(0), agent.spaces)
    ended = jnp.array([[False, True, False]])
    rollout = rl.Batch(None, None, jnp.array([[2.0, 4, 6]]), None, ended, None, truncated=ended)
    state = state._replace(returns=jnp.array([8.0]))
    _, state, scaled = agent._with_scaled_rewards(variables, state, rollout)
    returns = np.array([0.5 * 8 + 2, 0.5 * 6 + 4, 6])
    assert_allclose(scaled.reward, rollout.reward / np.sqrt(np.mean(returns**2)), rtol=1e-6)
    assert state.returns == 6


def test_each_pass_takes_every_step_once():
    task = task_of(*AIM)
    _, state, rollout = first_rollout(task)
    order = task.code.prepare(state, rollout, np.uint32(0))[2].reshape(4, -1)
    assert_array_equal(np.sort(order), np.tile(np.arange(128), (4, 1)))
    assert len(np.unique(order, axis=0)) == 4


def test_it_remembers_a_cue_and_heeds_the_mask(cue):
    last = cue.metrics.iloc[-1]
    assert (last.success_rate, last["return"], last.cost) == (1, 10, 1.5)
    assert cue.metrics.train_return.min() >= 0  # One forbidden action would cost 1,000.
    assert cue.metrics.train_return.tolist() == pytest.approx(10 * cue.metrics.train_success_rate)
    assert cue.metrics.train_length.tolist() == [3, 3]
    # An epoch's 3,000 steps take 24 rollouts of 128, and two epochs 47.
    assert cue.metrics.env_steps.tolist() == [24 * 128, 47 * 128]
    assert cue.metrics.step.tolist() == [24 * 16, 47 * 16]


def test_a_loaded_run_acts_and_exports_with_its_memory(cue, cli):
    cue.export("cue.onnx")
    session, mask = onnxruntime.InferenceSession("cue.onnx"), np.array([True, True, False])
    for side in 0, 1:
        memory, exported = None, np.zeros((1, 8 + 3), np.float32)
        for seen in np.float32([[2 * side - 1, 0], [0, 0.25], [0, 0.5]]):
            action, memory = cue.act(seen, memory, mask=mask)
            inputs = {"observation": seen[None], "memory": exported, "action_mask": mask[None]}
            theirs, exported = session.run(None, inputs)
        assert action == theirs[0] == side + 1
    assert cli("eval", cue.path, "--trust", "--video", "cue.gif").code == 0
    with pytest.raises(UserError, match="keeps none"):
        cue.replay  # noqa: B018


def test_it_aims_within_any_bounds_and_is_scored_in_true_rewards(aim, cli):
    targets = np.array([[13.0], [15], [17]])
    actions = aim.act({"steps": np.zeros(3), "target": targets})
    assert_allclose(actions, targets, atol=0.5)
    assert -250 < aim.metrics["return"].iloc[-1] < -5
    assert aim.metrics.train_return.iloc[0] < -500
    scores = json.loads(cli("eval", aim.path, "--trust", "--json", "eval.episodes=40").out)
    returns = [episode["return"] for episode in scores["episodes"]]
    assert np.mean(returns[:16]) == pytest.approx(aim.metrics["return"].iloc[-1], rel=1e-12)
    assert len(set(returns)) == 40
    steps = aim.metrics.env_steps.iloc[-1]
    assert aim.buffers.normalizer.count == aim.buffers.returns.count == steps
    assert_allclose(aim.buffers.normalizer.mean, [2, 15], atol=0.1)


def test_it_learns_from_pixels():
    sizes = ["epochs=1", "rl.steps_per_cycle=128", "schedule.base_lr=0.001", "agent.minibatches=2"]
    lamp = ["env._target_=my_jax_envs.Lamp", "env.max_episode_steps=1"]
    assert holdover.train(*SMALL, *sizes, *lamp).metrics["return"].iloc[-1] == 1


@pytest.mark.parametrize("name", ["cue", "pendulum"])
def test_a_resume_in_mid_episode_is_exact(name, request, assert_same_run):
    first = holdover.train(*{"cue": CUE, "pendulum": PENDULUM}[name], "epochs=1", "run_dir=run")
    assert first.trainer.lanes.steps.any() or name == "cue"
    resumed = holdover.resume("run", "epochs=2", trust=True)
    assert_same_run(resumed.path, request.getfixturevalue(name).path)


def test_an_open_episode_that_does_not_repeat_is_begun_anew(caplog):
    state, _ = task_of(*PENDULUM).advance(task_of(*PENDULUM).init(0), Clock())
    with caplog.at_level(logging.WARNING):
        after, _ = task_of(*PENDULUM, "env.kwargs.g=3").advance(state, Clock())
    assert "did not repeat" in caplog.text
    assert after.trainer.lanes.steps.tolist() == after.trainer.envs.steps.tolist() == [16, 16]


def test_a_recipe_of_another_agent_serves_it():
    task = task_of("experiment=cartpole", "agent=ppo")  # That has random actions, and n-step.
    assert task.rollouts.player.exploration is None
    assert task.driver.algorithm.hidden == (64, 64)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["batch_size=64"], "agent.minibatches and agent.passes set"),
        (["rl.random_steps=10"], "explores by its own policy"),
        (["replay.prioritized=true"], "replay.prioritized has no effect"),
        (["agent.tau=0.1"], "agent.tau"),
        (["agent.initial_std=0.3"], "no effect on Discrete actions"),
        (["agent.minibatches=7"], "equal parts"),
        (["rl.steps_per_cycle=10"], "fewer than a rollout's 512"),
        (["agent.memory=gru", "replay.window=5"], "must divide"),
        (["agent.gae_lambda=2"], "less than or equal to 1"),
        (["env.id=CartPole-v1", "rl.envs=257", "agent.rollout_steps=4"], "256 or fewer"),
    ],
)
def test_what_it_cannot_do_is_refused(overrides, words):
    with pytest.raises(UserError, match=words):
        task_of("experiment=ppo", *overrides)


def test_extras_of_another_shape_are_refused():
    class Flat(rl.PPO):
        def prepare_rollout(self, variables, state, rollout):
            return variables, state, {"advantage": rollout.reward.ravel()}

    with pytest.raises(UserError, match=r"start with the rollout's axes, \(1, 2048\)"):
        holdover.train("experiment=gym", "env.id=CartPole-v1", agent=Flat())


class Signed(rl.PPO):
    def __init__(self, sign, **settings):
        super().__init__(**settings)
        self.sign = sign


def test_settings_that_a_subclass_keeps_beside_its_fields_get_code_of_their_own(monkeypatch):
    monkeypatch.setattr(rl, "Signed", Signed, raising=False)
    own = ["experiment=ppo", "agent._target_=holdover.rl.Signed"]
    one, same, other = (task_of(*own, f"agent.sign={sign}").code for sign in (1, 1, -1))
    assert one is same
    assert one is not other


def test_it_has_no_replay_to_preload(aim):
    with pytest.raises(UserError, match="learns from rollouts, so it has no replay"):
        task_of("experiment=pendulum", f"replay.preload={aim.path}")
