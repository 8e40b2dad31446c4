import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from scipy import stats

from holdover import rl
from holdover.rl.exploring import Explorer
from holdover.rl.networks import ActorCritic
from holdover.rl.spaces import Spaces

GOALS = Dict({key: Box(-9, 9, (2,)) for key in ("observation", "achieved_goal", "desired_goal")})
SPACES = Spaces.of(GOALS, Box(1, 5, (2,)))


def commands(agent, model, variables, observations):
    policy = Explorer(agent, model, variables).policy(np.random.default_rng(0), random_steps=0)
    return np.array([policy(np.float32(each), step)[1] for step, each in enumerate(observations)])


def constant(bias, stochastic=False):
    layer = {"kernel": np.zeros((6, len(bias))), "bias": np.array(bias)}
    variables = {"params": {"actor": {"output": layer}}, "batch_stats": {}}
    return ActorCritic(SPACES, (), 1, stochastic, normalize=False), variables


@pytest.mark.parametrize("extras", [False, True])
def test_without_noise_it_acts_as_the_flax_model_does(extras):
    rng, options = np.random.default_rng(0), ("normalize", "layer_norm")
    model = ActorCritic(SPACES, (5, 7), 1, stochastic=False, **dict.fromkeys(options, extras))
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), np.zeros(6)))
    variables = {
        "params": jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape), shapes["params"]),
        # Some deviations lie below the normaliser's floor, and some inputs past its clip.
        "batch_stats": jax.tree.map(
            lambda x: rng.random(x.shape) ** 9, shapes.get("batch_stats", {})
        ),
    }
    observations = rng.normal(0, 1, (50, 6)) * rng.random((50, 1)) ** 4
    found = commands(rl.ddpg(action_noise=0.0), model, variables, observations)
    np.testing.assert_allclose(found, jax.jit(model.apply)(variables, observations), atol=1e-4)


def test_with_bounds_1_to_5_exploration_is_centred_scaled_and_differs_by_step():
    def tried(agent):
        return commands(agent, *constant([0.0, 0.0]), np.zeros((8000, 6)))[:, 0]

    assert stats.kstest(tried(rl.ddpg(action_noise=0.1)), stats.norm(3, 0.2).cdf).pvalue > 0.01
    mixed = tried(rl.ddpg(action_noise=0.0, random_actions=0.3))
    assert (mixed != 3).mean() == pytest.approx(0.3, abs=0.02)
    assert stats.kstest(mixed[mixed != 3], stats.uniform(1, 4).cdf).pvalue > 0.01


def test_a_stochastic_actor_draws_from_its_squashed_gaussian():
    found = commands(rl.sac(), *constant([0.3, -0.2, -1, -30], True), np.zeros((4000, 6)))
    wide, narrow = np.arctanh((found.T - 3) / 2)
    assert stats.kstest(wide, stats.norm(0.3, np.exp(-1)).cdf).pvalue > 0.01
    np.testing.assert_allclose(narrow, -0.2, atol=1e-6)
