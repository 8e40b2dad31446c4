from dataclasses import replace
from functools import cache

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box
from scipy import integrate, optimize, stats

import holdover
from holdover import rl, schedules
from holdover.rl.losses import squashed_gaussian

KEY = jax.random.key(0)
SPACES = rl.Spaces.of(Box(-1, 1, (1,)), Box(1, 5, (1,)))


def learner_of(agent, transform=None, schedule=None):
    schedule = schedule or schedules.fixed(0.1)
    optimizer = rl.Optimizer(transform or optax.sgd(1.0), schedule, 100, base_lr=0.1)
    return replace(agent, hidden=(), normalize=False, spaces=SPACES, optimizer=optimizer)


def linear(weights, bias):
    return {"output": {"kernel": jnp.array(weights, float), "bias": jnp.array(bias, float)}}


def batch_of(reward, terminated=False, weight=1.0):
    ones = jnp.ones(len(reward))
    x = ones[:, None]
    terminated = jnp.broadcast_to(jnp.array(terminated), ones.shape)
    return rl.Batch(x, 0.5 * x, jnp.array(reward), 2 * x, terminated, ones * jnp.array(weight))


def literal_nets(agent):
    """Linear networks: mu = 0; Q1 = s + a, Q2 = 3 s; and the targets Q1' = 10, Q2' = 2 s + a."""
    actor = linear([[0]], [0])
    live = {"q1": linear([[1], [1]], [0]), "q2": linear([[3], [0]], [0])}
    slow = {"q1": linear([[0], [0]], [10]), "q2": linear([[2], [1]], [0])}
    return rl.Networks(
        agent, learner_of(agent).model, {"actor": actor, "critic": live}, {"critic": slow}
    )


@pytest.mark.parametrize(
    ("agent", "targets"),
    [
        (rl.ddpg(gamma=0.5), [1 + 0.5 * 10, 1]),
        (rl.td3(gamma=0.5, target_noise=0.0), [1 + 0.5 * 4, 1]),
        (rl.ddpg(gamma=0.5, target_clip=(2, 3)), [3, 2]),
    ],
)
def test_the_td_target_on_literal_values(agent, targets):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = jax.jit(literal_nets(agent).td_target)(batch_of([1.0, 1.0], [False, True]), KEY)
    assert found.tolist() == targets


def test_the_critic_loss_sums_each_critics_squared_error():
    nets = literal_nets(rl.td3(gamma=0.5, target_noise=0.0))
    batch = batch_of([1.0, 1.0], [False, True])
    nets = replace(nets, td=nets.agent.td_terms(nets, batch, KEY))
    losses, _ = nets.agent.critic_loss(nets, batch, KEY)
    assert losses.tolist() == [(1.5 - 3) ** 2 + 0, (1.5 - 1) ** 2 + (3 - 1) ** 2]


def test_target_smoothing_differs_by_row_and_is_clipped():
    nets = literal_nets(rl.td3(gamma=1.0, target_noise=0.2, target_noise_clip=0.3))
    noise = np.asarray(jax.jit(nets.td_target)(batch_of([0.0] * 4000), KEY)) - 4
    assert (noise.min(), noise.max()) == pytest.approx((-0.3, 0.3), abs=1e-6)
    assert (abs(noise) > 0.2).mean() == pytest.approx(2 * stats.norm.sf(1), abs=0.03)


def test_the_squashed_density_is_the_change_of_variables_and_survives_saturation():
    draw = jax.jit(squashed_gaussian)
    action, log_prob = draw(np.full((5, 2), 0.3), np.full((5, 2), -0.5), KEY)
    action = np.asarray(action, float)
    expected = stats.norm(0.3, np.exp(-0.5)).logpdf(np.arctanh(action)) - np.log(1 - action**2)
    np.testing.assert_allclose(log_prob, expected.sum(1), atol=1e-4)
    assert np.isfinite(draw(np.full((5, 2), 80.0), np.zeros((5, 2)), KEY)[1]).all()


@cache
def compiled(learner):
    quickly = {"xla_backend_optimization_level": 0}
    first = jax.jit(lambda: learner.init(KEY, SPACES), compiler_options=quickly)()
    return first, jax.jit(learner.update, compiler_options=quickly)


def updated(learner, batch, steps=1):
    first, update = compiled(learner)
    history = [first]
    for _ in range(steps):
        history.append(update(*history[-1], batch, KEY)[:2])
    return jax.device_get([(variables["params"], state) for variables, state in history])


def largest_change(one, other):
    return max(jax.tree.leaves(jax.tree.map(lambda a, b: float(abs(a - b).max()), one, other)))


def test_a_sample_of_weight_zero_adds_no_gradient():
    learner = learner_of(rl.sac_auto())
    one, other, third = (
        updated(learner, batch_of([1.0, reward], weight=[1.0, weight]))[1][0]
        for reward, weight in [(0.0, 0.0), (1000.0, 0.0), (1000.0, 1.0)]
    )
    assert largest_change(one, other) == 0 < largest_change(one, third)


def test_td3_moves_its_actor_and_targets_every_second_update():
    (p0, l0), (p1, l1), (p2, l2) = updated(learner_of(rl.td3(tau=0.25)), batch_of([1.0]), steps=2)
    assert largest_change(p0["critic"], p1["critic"]) > 0
    assert largest_change((p0["actor"], l0.targets), (p1["actor"], l1.targets)) == 0
    assert largest_change(p1["actor"], p2["actor"]) > 0
    blend = jax.tree.map(lambda old, new: 0.75 * old + 0.25 * new, p0, p2)
    assert largest_change(blend, l2.targets) < 1e-6


def test_actor_critic_and_alpha_take_their_own_rates_on_the_runs_schedule():
    agent = rl.sac_auto(actor_lr=0.2, alpha_lr=0.4, policy_delay=2)
    learner = learner_of(agent, optax.sign_sgd(1.0), schedules.step(0.1, 0.5, stepsize=1))
    _, (before, _), (after, _) = updated(learner, batch_of([1.0]), steps=2)
    changes = {part: largest_change(before[part], after[part]) for part in before}
    assert changes == pytest.approx({"critic": 0.05, "actor": 0.1, "log_alpha": 0.2}, rel=1e-4)


@pytest.mark.parametrize(("target", "direction"), [(5.0, 1), (-50.0, -1)])
def test_alpha_moves_so_as_to_bring_the_entropy_to_its_target(target, direction):
    history = updated(learner_of(rl.sac_auto(target_entropy=target)), batch_of([1.0] * 8))
    assert np.sign(history[1][0]["log_alpha"] - np.log(0.2)) == direction


def highest_entropy():
    """Of tanh(N(0, std)), over std: what a soft actor reaches where its action does not matter."""

    def entropy(std):
        slope = integrate.quad(lambda x: -2 * np.log(np.cosh(x)) * stats.norm.pdf(x, 0, std), -9, 9)
        return stats.norm(0, std).entropy() + slope[0]

    return -optimize.minimize_scalar(lambda std: -entropy(std), bounds=(0.1, 2)).fun


@pytest.mark.parametrize("agent", ["ddpg", "td3", "sac", "sac_auto", "tqc", "crossq", "xqc"])
def test_each_agent_learns_the_true_values_of_a_probe_environment(agent, tiny, my_envs):
    run = holdover.train(
        *tiny,
        f"agent={agent}",
        "env.id=Probe-v0",
        "epochs=1",
        "batch_size=128",
        "agent={hidden:[32,32],gamma:0.5,random_actions:0.5}",
        "rl={cycles_per_epoch:10,steps_per_cycle:50,updates_per_cycle:300,random_steps:200}",
        "schedule=cosine",
        "schedule.base_lr=0.005",
        "agent.renorm_warmup=500" if agent == "crossq" else "agent.tau=0.05",
        *["agent={quantiles:12,dropped_quantiles:1}"] * (agent == "tqc"),
    )
    states = np.eye(4)
    alpha = run.config.agent.get("alpha", 0.0)
    if "log_alpha" in run.params:
        alpha = np.exp(run.params["log_alpha"])
    bonus = 0.5 * alpha * highest_entropy()

    def of_the_action_2(model):
        return model.q(model.inputs(states), np.full((4, 1), -0.5))

    for critic in jax.jit(nn.apply(of_the_action_2, run.model))(run.variables):
        np.testing.assert_allclose(critic, [1, 0.5 + bonus, (1 + bonus) / 0.5, -1], atol=0.04)
    assert run.act(states[3]) == pytest.approx(4, abs=0.25)


def test_a_floor_raises_the_td_target_and_never_lowers_it():
    batch = batch_of([1.0, 1.0, 1.0])._replace(floor=jnp.array([-jnp.inf, 2, 7]))
    assert literal_nets(rl.ddpg(gamma=0.5)).td_target(batch, KEY).tolist() == [6, 6, 7]
