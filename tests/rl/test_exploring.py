"""The policy that collects, and its translation into NumPy."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from scipy import stats

from holdover import rl
from holdover.rl import host
from holdover.rl.collector import snapshots_of
from holdover.rl.driver import Driver, View
from holdover.rl.networks import ACTIVATIONS

GOALS = Dict({key: Box(-9, 9, (2,)) for key in ("observation", "achieved_goal", "desired_goal")})
SPACES = rl.Spaces.of(GOALS, Box(1, 5, (2,)))


def commands(agent, variables, observations, **exploration):
    act = snapshots_of(Driver(agent, SPACES), variables)(variables)
    collector = rl.Collector(spaces=SPACES, simulators=[None], seed=0, **exploration)
    policy = collector._policy(act, np.random.default_rng(0), 0, [None])
    return np.array([policy(np.float32(x), step, None)[1] for step, x in enumerate(observations)])


def constant(make, bias):
    layer = {"kernel": np.zeros((6, len(bias))), "bias": np.array(bias)}
    return make(hidden=(), normalize=False, spaces=SPACES), {"params": {"actor": {"output": layer}}}


class Fancy(nn.Module):
    outputs: int
    uses_sort: bool = False

    @nn.compact
    def __call__(self, x, train):
        y = nn.BatchNorm(not train)(nn.Dense(6)(x))
        y = nn.Dropout(0.5, deterministic=not train)(nn.RMSNorm()(y) + nn.LayerNorm()(x))
        y = jnp.sort(y) if self.uses_sort else nn.LayerNorm(use_bias=False)(y)
        return nn.Dense(self.outputs)(jnp.concatenate([nn.softmax(y), x[:, 1::2] ** 3], axis=1))


@pytest.mark.parametrize(
    ("settings", "in_numpy"),
    [
        ({"normalize": False}, True),
        ({"layer_norm": True}, True),
        *(({"activation": name}, True) for name in ACTIVATIONS[1:]),
        ({"actor": Fancy}, True),
        ({"actor": Fancy(1, uses_sort=True)}, False),
    ],
    ids=str,
)
def test_without_noise_it_acts_as_the_flax_model_does(settings, in_numpy):
    rng, agent = np.random.default_rng(0), rl.ddpg(hidden=(5, 7), spaces=SPACES, **settings)
    shapes = jax.eval_shape(agent.model.init, jax.random.key(0), np.zeros(6))
    variables = {
        "params": jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape), shapes["params"]),
        # Some deviations lie below the normaliser's floor, and some inputs past its clip.
        "batch_stats": jax.tree.map(
            lambda x: rng.random(x.shape) ** 9, shapes.get("batch_stats", {})
        ),
    }
    observations = rng.normal(0, 1, (50, 6)) * rng.random((50, 1)) ** 4
    expected = jax.jit(agent.model.apply)(variables, observations)
    np.testing.assert_allclose(commands(agent, variables, observations), expected, atol=1e-4)
    assert (host.translate(agent.act, variables, 6) is not None) == in_numpy


def test_the_explorer_keeps_its_own_copy_of_the_weights():
    agent, variables = constant(rl.ddpg, [0.5, 0.5])
    act = snapshots_of(Driver(agent, SPACES), variables)(variables)
    variables["params"]["actor"]["output"]["bias"] *= 0
    np.testing.assert_allclose(
        act.act(View(np.zeros(6, np.float32)), None)[0], np.tanh(0.5), rtol=1e-6
    )


def test_products_over_any_axes_are_translated():
    weights = np.random.default_rng(0).normal(size=(2, 4, 3)).astype(np.float32)

    def act(variables, x, _key):
        return jnp.einsum("ab,acb->ca", x.reshape(2, 3), variables).T.argmax(1) * x[:2]

    x = np.float32([3, -1, 2, 5, -4, 1])
    expected = (weights * x.reshape(2, 1, 3)).sum(2).argmax(1) * x[:2]
    assert host.translate(act, weights, 6).bind(weights)(x, None).tolist() == expected.tolist()


@pytest.mark.parametrize(
    "noise",
    [
        lambda key: jax.random.normal(key, (2,)) - jax.random.normal(key, (2,)),
        lambda key: jax.random.normal(jax.random.key(3), (2,)),
        lambda key: jax.random.randint(key, (2,), 0, 5),
    ],
    ids=["one key twice", "a fixed key", "integers"],
)
def test_draws_that_a_generator_cannot_stand_in_for_stay_compiled(noise):
    assert host.translate(lambda _, x, key: x[:2] + noise(key), {}, 6) is None


def test_with_bounds_1_to_5_exploration_is_centred_scaled_and_differs_by_step():
    def tried(**exploration):
        return commands(*constant(rl.ddpg, [0.0, 0.0]), np.zeros((8000, 6)), **exploration)[:, 0]

    assert stats.kstest(tried(action_noise=0.1), stats.norm(3, 0.2).cdf).pvalue > 0.01
    mixed = tried(random_actions=0.3)
    assert (mixed != 3).mean() == pytest.approx(0.3, abs=0.02)
    assert stats.kstest(mixed[mixed != 3], stats.uniform(1, 4).cdf).pvalue > 0.01


@pytest.mark.parametrize("in_numpy", [True, False])
def test_a_stochastic_actor_draws_from_its_squashed_gaussian(in_numpy, monkeypatch):
    agent, variables = constant(rl.sac, [0.3, -0.2, -1, -30])
    assert host.translate(agent.act, variables, 6)
    if not in_numpy:
        monkeypatch.setattr(host, "translate", lambda *_: None)
    wide, narrow = np.arctanh((commands(agent, variables, np.zeros((2000, 6))).T - 3) / 2)
    assert stats.kstest(wide, stats.norm(0.3, np.exp(-1)).cdf).pvalue > 0.01
    np.testing.assert_allclose(narrow, -0.2, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "bias", "action_noise"),
    [(rl.ddpg, [0.0, 0.0], 0.01), (rl.sac, [0, 0, np.log(0.01), 0], 0)],
)
def test_held_noise_changes_once_in_so_many_steps_and_keeps_its_spread(make, bias, action_noise):
    exploration = {"action_noise": action_noise, "noise_hold": 4}
    tried = commands(*constant(make, bias), np.zeros((6000, 6)), **exploration)[:, 0]
    assert np.mean(np.diff(tried) != 0) == pytest.approx(1 / 4, abs=0.02)
    assert stats.kstest(np.unique(tried), stats.norm(3, 0.02).cdf).pvalue > 0.01
