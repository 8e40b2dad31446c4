"""XQC's projection, target and weights, on literal values."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box

from holdover import UserError, rl, schedules
from holdover.rl.agents.xqc import projected

KEY = jax.random.key(0)
SPACES = rl.Spaces.of(Box(-1, 1, (1,)), Box(-1, 1, (1,)))
SGD = rl.Optimizer(optax.sgd(1.0), schedules.fixed(0.1), 100)
PLAIN = {"spaces": SPACES, "optimizer": SGD, "gamma": 0.5, "learn_alpha": False, "alpha": 0}


def two_steps(**more):
    """A reward of 1 after which the episode goes on, and one of -2 that ends it."""
    states, rewards = jnp.array([[1.0], [3.0]]), jnp.array([1.0, -2.0])
    ended = jnp.array([False, True])
    return rl.Batch(states, 0 * states, rewards, states + 4, ended, jnp.ones(2), **more)


def test_a_return_is_shared_between_its_two_atoms_and_is_clipped_at_the_ends():
    returns = jnp.array([[0.5, 2.0], [-9.0, 9.0]])
    probabilities = jnp.array([[0.8, 0.3], [0.2, 0.7]])
    found = projected(returns, probabilities, jnp.array([-2.0, 0.0, 2.0]))
    np.testing.assert_allclose(found.T, [[0.2, 0.6, 0.2], [0, 0, 1]], atol=1e-6)


def constant_critics(variables, *distributions):
    first = variables["params"]["critic"]["q1"]
    outputs = [{"kernel": jnp.zeros((2, 5)), "bias": jnp.log(jnp.array(p))} for p in distributions]
    return {f"q{k}": first | {"output": output} for k, output in enumerate(outputs, 1)}


@pytest.mark.parametrize(("optimistic", "value"), [(False, -2), (True, (-2 + 4) / 2)])
def test_the_actor_climbs_the_lowest_critic_or_their_mean(optimistic, value):
    agent = rl.xqc(hidden=(), atoms=5, policy_delay=1, critic_lr=1e-12, **PLAIN)
    agent = replace(agent, optimistic=optimistic)
    variables, state = agent.init(KEY, SPACES)
    certain = np.eye(5) + 1e-9  # The atoms will be -4, -2, 0, 2 and 4.
    variables["params"]["critic"] = constant_critics(variables, certain[1], certain[4])
    total, count = jax.jit(agent.update)(variables, state, two_steps(), KEY)[2]["actor_loss"]
    assert total / count == pytest.approx(-value, rel=1e-5)


def test_the_target_is_the_distribution_of_the_target_critic_with_the_lower_mean():
    agent = rl.xqc(hidden=(), atoms=5, **PLAIN)
    variables, state = agent.init(KEY, SPACES)
    critics = partial(constant_critics, variables)
    live = [0.1, 0.2, 0.3, 0.15, 0.25]
    state = state.replace(targets={"critic": critics([1e-9] * 4 + [1], [0.5] + [1e-9] * 3 + [0.5])})
    variables["params"]["critic"] = critics(live, live)
    after, _, logs, errors = jax.jit(agent.update)(variables, state, two_steps(), KEY)
    # A reward of -2 for ever returns -4, so the atoms are -4, -2, 0, 2 and 4.
    assert after["batch_stats"]["return_bound"] == 4
    # The first sample returns 1 - 4 / 2 or 1 + 4 / 2, each halfway between two atoms.
    targets = np.array([[0, 0.25, 0.25, 0.25, 0.25], [0, 1, 0, 0, 0]])
    assert logs["critic_loss"] == pytest.approx(-2 * (targets @ np.log(live)).mean(), rel=1e-5)
    value = np.dot(live, [-4, -2, 0, 2, 4])
    np.testing.assert_allclose(errors, [abs(value - 1), abs(value + 2)], rtol=1e-5)


def test_the_atoms_span_the_return_of_several_steps_and_never_shrink():
    agent = rl.xqc(hidden=(), atoms=5, **PLAIN)
    update, batch = jax.jit(agent.update), two_steps(steps=jnp.array([1, 2]))
    variables, state, *_ = update(*agent.init(KEY, SPACES), batch, KEY)
    variables, *_ = update(variables, state, batch._replace(reward=jnp.zeros(2)), KEY)
    assert variables["batch_stats"]["return_bound"] == pytest.approx(2 / (1 - 0.5**2))


def test_each_hidden_unit_keeps_a_length_of_one_unless_the_network_is_the_users():
    agent = rl.xqc(hidden=(4, 3), critics=1, atoms=5, policy_delay=1, **PLAIN)
    agent = replace(agent, actor=rl.MLP((4,), 2))
    params = jax.jit(lambda: agent.update(*agent.init(KEY, SPACES), two_steps(), KEY))()[0][
        "params"
    ]

    def lengths(layer):
        return np.linalg.norm(layer["kernel"], axis=0)

    np.testing.assert_allclose(lengths(params["critic"]["q1"]["hidden1"]), 1, rtol=1e-5)
    assert not np.allclose(lengths(params["critic"]["q1"]["output"]), 1)
    assert not np.allclose(lengths(params["actor"]["hidden0"]), 1)


def test_a_loss_of_the_means_alone_is_refused():
    def of_the_means(nets, batch, key):
        q, target = nets.td
        return jnp.square(q - target[None]).sum(0), {}

    agent = rl.xqc(hidden=(), atoms=5, critic_loss=of_the_means, **PLAIN)
    with pytest.raises(UserError, match="only the mean"):
        jax.eval_shape(lambda: agent.update(*agent.init(KEY, SPACES), two_steps(), KEY))


@pytest.mark.parametrize(("key", "value"), [("gamma", 1), ("layer_norm", True), ("atoms", 1)])
def test_a_setting_that_cannot_work_is_refused(key, value):
    with pytest.raises(UserError, match=rf"agent\.{key}"):
        rl.xqc(**{key: value})
