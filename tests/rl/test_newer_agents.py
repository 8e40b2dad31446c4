"""TQC, CrossQ and DQN: their updates on literal values, and their runs."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete

import holdover
from holdover import UserError, rl, schedules
from holdover.rl.agents.tqc import quantile_huber
from holdover.rl.collector import Actor, Played
from holdover.tasks.reinforce.agents import record_agent

KEY = jax.random.key(0)
SPACES = rl.Spaces.of(Box(-1, 1, (1,)), Box(-1, 1, (1,)))
SGD = rl.Optimizer(optax.sgd(1.0), schedules.fixed(0.1), 100)
LINEAR = {"hidden": (), "normalize": False, "optimizer": SGD, "gamma": 0.5}


def linear(weights, bias):
    return {"output": {"kernel": jnp.array(weights, float), "bias": jnp.array(bias, float)}}


def two_steps(action):
    """From 1 to 5 for a reward of 1, and from 3 to 7 for 2, which ends its episode."""
    states, rewards = jnp.array([[1.0], [3.0]]), jnp.array([1.0, 2.0])
    return rl.Batch(states, action, rewards, states + 4, jnp.array([False, True]), jnp.ones(2))


def test_the_quantile_huber_loss_on_literal_values():
    quantiles, atoms = jnp.array([[[0.0], [2.0]]]), jnp.array([[0.5], [3.0]])
    # The levels are 1/4 and 3/4, and the errors 0.5 and 3, and -1.5 and 1.
    terms = [0.25 * 0.125, 0.25 * 2.5, (1 - 0.75) * 1.0, 0.75 * 0.5]
    assert quantile_huber(quantiles, atoms).tolist() == [sum(terms) / 4]
    slopes = jax.grad(lambda values: quantile_huber(values, atoms).sum())(quantiles)
    assert slopes.ravel().tolist() == [-(0.25 * 0.5 + 0.25) / 4, (0.25 - 0.75) / 4]


def test_tqc_drops_the_highest_of_all_critics_quantiles_pooled():
    agent = rl.tqc(quantiles=3, dropped_quantiles=1, learn_alpha=False, alpha=0, **LINEAR)
    agent, flat = replace(agent, spaces=SPACES), np.zeros((2, 3))
    critics = {"q1": linear(flat, [2, 8, 4]), "q2": linear(flat, [20, 6, 10])}
    params = {"actor": linear([[0, 0]], [0, 0]), "critic": critics}
    nets = rl.Networks(agent, agent.model, params, {"critic": critics})
    batch = two_steps(jnp.zeros((2, 1)))
    atoms = np.sort(jax.jit(nets.td_target)(batch, KEY), axis=0)
    assert atoms.T.tolist() == [[1 + 2 / 2, 1 + 4 / 2, 1 + 6 / 2, 1 + 8 / 2], [2] * 4]
    losses, _ = jax.jit(lambda: agent.actor_loss(replace(nets, pi=(batch.action, 0)), batch, KEY))()
    assert losses == pytest.approx([-50 / 6] * 2)
    with pytest.raises(UserError, match=r"less than agent\.quantiles"):
        rl.tqc(quantiles=2)


def absolute_error(nets, batch, key):
    return abs(nets.q(batch.observation, batch.action) - nets.td_target(batch, key)).sum(0), {}


def with_a_key_of_its_own(nets, batch, key):
    return absolute_error(nets, batch._replace(weight=None), jax.random.fold_in(key, 1))


@pytest.mark.parametrize(
    ("loss", "power"), [(None, 2), (absolute_error, 1), (with_a_key_of_its_own, 1)]
)
def test_crossq_normalises_both_states_together_under_a_users_loss_too(loss, power):
    agent = rl.crossq(critics=1, critic_loss=loss, learn_alpha=False, alpha=0, **LINEAR)
    agent = replace(agent, spaces=SPACES)
    variables, state = jax.jit(lambda: agent.init(KEY, SPACES))()
    variables["params"]["critic"]["q1"] |= linear([[1], [0]], [0])
    after, state, logs, errors = jax.jit(agent.update)(
        variables, state, two_steps(jnp.zeros((2, 1))), KEY
    )
    q1, q3, q5, _ = (np.array([1, 3, 5, 7]) - 4) / np.sqrt(5 + 1e-3)
    expected = abs(np.array([q1 - (1 + q5 / 2), q3 - 2]))
    np.testing.assert_allclose(errors, expected, rtol=1e-5)
    assert logs["critic_loss"] == pytest.approx((expected**power).mean(), rel=1e-5)
    statistics = after["batch_stats"]["critic"]["q1"]["output_renorm"]
    assert statistics["mean"][0] == pytest.approx(0.01 * 4)
    assert statistics["var"][0] == pytest.approx(0.99 + 0.01 * 5)
    assert state.targets == {}


def test_a_loss_that_swaps_the_parameters_gets_their_values():
    def at_zero(nets, batch, key):
        zeros = jax.tree.map(jnp.zeros_like, nets.params)
        return replace(nets, params=zeros).q(batch.observation, batch.action)[0], {}

    agent = rl.ddpg(critic_loss=at_zero, spaces=SPACES, **LINEAR)
    batch = two_steps(jnp.zeros((2, 1)))
    logs = jax.jit(lambda: agent.update(*agent.init(KEY, SPACES), batch, KEY)[2])()
    assert logs["critic_loss"] == 0 != logs["q_mean"][0, 0]


def test_tqc_refuses_a_loss_that_trains_only_the_mean():
    agent = rl.tqc(critics=1, critic_loss=absolute_error, spaces=SPACES, **LINEAR)
    batch = two_steps(jnp.zeros((2, 1)))
    with pytest.raises(UserError, match="critic_outputs"):
        jax.eval_shape(lambda: agent.update(*agent.init(KEY, SPACES), batch, KEY))


def test_a_subclass_may_mean_something_else_by_one_agents_key():
    @dataclass(frozen=True, kw_only=True)
    class Risky(rl.DDPG):
        quantiles: tuple = (0.1, 0.9)

    assert Risky().quantiles == (0.1, 0.9)


def test_a_subclass_with_another_network_is_not_reopened_as_the_plain_agent():
    class Smooth(rl.DDPG):
        def make_network(self, hidden, outputs):
            return rl.MLP(hidden, outputs, "tanh")

    Smooth.__qualname__ = "Smooth"  # A name as long as this test's is shortened.
    assert record_agent(Smooth(), {})["given"] == "Smooth"


@pytest.mark.parametrize(
    "settings",
    [
        "agent=tqc agent.critic._target_=my_agents.Normed agent.imitate_for=5 env.id=Line-v0",
        "agent=crossq agent.imitate_for=5 precision=bf16 env.id=Line-v0",
        "agent=xqc agent.imitate_for=5 precision=bf16 env.id=Line-v0",
        "agent=dqn precision=bf16 env.id=SteppedLine-v0",
    ],
)
def test_the_other_options_keep_the_state_in_shape(settings, task_of, outside, monkeypatch):
    monkeypatch.syspath_prepend(outside)
    task = task_of(*settings.split(), "replay={her:future,n_step:2}", "agent.value_floor=true")
    code = task.cycle.compiled
    assert code.learn.eval_shape(code.shapes, np.uint32(0))[0] == code.shapes
    assert {leaf.dtype.name for leaf in jax.tree.leaves(code.shapes.model)} == {"float32"}


@pytest.mark.parametrize(("double", "value"), [(True, 10), (False, 30)])
def test_dqn_lets_the_live_network_choose_and_the_target_network_score(double, value):
    agent = rl.dqn(double=double, spaces=rl.Spaces.of(Box(-1, 1, (1,)), Discrete(2)), **LINEAR)
    variables = {"params": {"critic": linear([[1, -1]], [0, 0])}}
    state = rl.Learning(0, {"critic": linear([[0, 0]], [10, 30])}, {"critic": SGD.init({})})
    batch = two_steps(jnp.array([0, 1]))._replace(weight=jnp.array([1.0, 0.0]))
    after, _, _, errors = jax.jit(agent.update)(variables, state, batch, KEY)
    assert errors.tolist() == [1 + value / 2 - 1, 2 + 3]
    bias = after["params"]["critic"]["output"]["bias"]
    assert bias.tolist() == pytest.approx([0.1 * value / 2, 0])


def test_the_dueling_head_adds_centred_advantages_to_the_value():
    agent = rl.dqn(dueling=True, spaces=rl.Spaces.of(Box(-1, 1, (1,)), Discrete(2)), **LINEAR)
    variables = {"params": {"critic": linear([[0, 0, 0]], [10, 1, 5])}}
    assert agent.model.apply(variables, np.zeros(1)).tolist() == [8, 12]


@pytest.fixture(scope="module")
def chooser(tiny, my_envs, tmp_path_factory):
    return holdover.train(
        *tiny,
        "agent=dqn",
        "env.id=ChoosingProbe-v0",
        "epochs=1",
        "batch_size=128",
        "agent={hidden:[32],gamma:0.5,tau:0.05,random_actions:0.5,dueling:true}",
        "rl={cycles_per_epoch:5,steps_per_cycle:80,updates_per_cycle:300,random_steps:200}",
        "replay.n_step=2",
        "schedule=cosine",
        "schedule.base_lr=0.005",
        f"run_dir={tmp_path_factory.mktemp('dqn')}",
    )


def test_dqn_learns_the_true_values_of_a_probe_environment(chooser):
    values = chooser.model.apply(chooser.variables, np.eye(4))
    expected = [[1] * 3, [0.5] * 3, [2] * 3, [-1, -0.25, 0]]
    np.testing.assert_allclose(values, expected, atol=0.04)
    assert set(chooser.replay.rows.action.tolist()) == {0, 1, 2}


def test_a_discrete_action_is_an_integer_of_the_environments_own_range(chooser):
    action = chooser.act(np.eye(4)[3])
    assert isinstance(action, np.integer)
    assert action == chooser.act(np.eye(4)[3], sample=True) == 4
    assert chooser.act(np.eye(4)[[3, 3]]).tolist() == [4, 4]
    assert chooser.evaluate()["return"] == chooser.metrics["return"].iloc[-1]


def test_a_discrete_policy_exports_to_onnx(chooser):
    import onnxruntime

    chooser.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(None, {"observation": np.eye(4, dtype="f")[3:]})[0].tolist() == [4]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [("agent=dqn", "agent=sac_auto"), ("agent=tqc env.id=CartPole-v1", "agent=dqn")],
)
def test_an_agent_for_the_other_kind_of_action_is_refused(settings, advice, tiny, cli):
    assert advice in cli("train", *tiny, *settings.split()).refusal()


def test_the_chance_of_a_random_action_falls_linearly_after_the_random_steps(task_of):
    task = task_of(
        "agent=dqn",
        "env.id=ChoosingProbe-v0",
        "agent.random_actions=0.2",
        "rl={random_steps:1000,random_decay:100_000}",
    )
    actor = Actor(lambda *_: (0, None))
    for steps, chance in (1000, 1.0), (51_000, 0.6), (200_000, 0.2):
        episodes = task.collector.collect(actor, Played(0, steps), steps + 1000)
        others = np.concatenate([episode.actions for episode in episodes]) > 0
        assert others.mean() == pytest.approx(chance * 2 / 3, abs=0.05)


@pytest.mark.parametrize("name", ["tqc", "crossq", "dqn"])
def test_it_resumes_exactly_with_hindsight_priorities_overlap_and_n_steps(
    name, tiny, my_envs, assert_same_run
):
    env = "SteppedLine-v0" if name == "dqn" else "Line-v0"
    settings = [each for each in tiny if not each.startswith("agent")]
    settings += [f"env.id={env}", "rl.overlap=true", "schedule.horizon=24"]
    settings += ["replay={her:future,past_goals:0.2,prioritized:true,n_step:3}"]
    whole = holdover.train(*settings, f"agent={name}", "agent.hidden=[16]")
    half = holdover.train(*settings, "epochs=1", agent=getattr(rl, name)(hidden=[16]))
    assert half.config.agent == whole.config.agent
    assert_same_run(holdover.resume(half, "epochs=2").path, whole.path)
    assert len(np.unique(whole.replay.tree.levels["0"])) > 10
    if name == "crossq":  # Its actor is updated every third time.
        buffers = whole.buffers
        assert (buffers.critic.q2.output_renorm.steps, buffers.actor.output_renorm.steps) == (24, 8)
