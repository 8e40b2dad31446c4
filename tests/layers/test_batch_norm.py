from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from holdover.layers import BatchNorm

# The programs are tiny, so optimising their machine code would take longer than running them.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def train_once(layer, x):
    def step(x):
        return layer.apply(layer.init(jax.random.key(0), x, True), x, True, mutable="batch_stats")

    y, new = jit(step)(x)
    return y, new["batch_stats"]


def test_momentum_is_the_weight_of_the_old_value():
    _, stats = train_once(BatchNorm(momentum=0.99), jnp.ones((4, 1)))
    assert_allclose(stats["mean"], [0.01], rtol=1e-6)
    assert_allclose(stats["var"], [0.99], rtol=1e-6)


def test_the_running_variance_divides_by_n_minus_1_and_the_batch_by_n():
    y, stats = train_once(BatchNorm(momentum=0, epsilon=0), jnp.array([[1.0], [2], [3], [4]]))
    assert_allclose(stats["var"], [5 / 3], rtol=1e-6)
    assert_allclose(y[:, 0], np.array([-1.5, -0.5, 0.5, 1.5]) / np.sqrt(5 / 4), rtol=1e-6)


def test_a_large_mean_does_not_cancel_the_variance():
    x = (1e4 + np.random.default_rng(0).normal(size=(64, 28, 28, 3))).astype(np.float32)
    y, stats = train_once(BatchNorm(momentum=0), x)
    exact = x.astype(np.float64).reshape(-1, 3)
    assert_allclose(stats["mean"], exact.mean(0), rtol=1e-6)
    assert_allclose(stats["var"], exact.var(0, ddof=1), rtol=1e-4)
    assert_allclose(y.reshape(-1, 3), (exact - exact.mean(0)) / exact.std(0), atol=1e-2)


def test_evaluation_uses_the_running_statistics_with_epsilon_under_the_root():
    variables = {
        "params": {"scale": jnp.array([3.0]), "bias": jnp.array([1.0])},
        "batch_stats": {"mean": jnp.array([2.0]), "var": jnp.array([1e-5])},
    }
    y = BatchNorm().apply(variables, jnp.array([[2.5]]), False)
    assert_allclose(y, [[3 * 0.5 / np.sqrt(2e-5) + 1]], rtol=1e-6)


def test_initialising_leaves_the_statistics_at_their_start():
    stats = BatchNorm().init(jax.random.key(0), jnp.full((4, 2), 7.0), True)["batch_stats"]
    assert (stats["mean"].tolist(), stats["var"].tolist()) == ([0, 0], [1, 1])


def test_one_value_a_channel_gives_the_bias():
    y, stats = train_once(BatchNorm(momentum=0.5), jnp.array([[4.0]]))
    assert (y.item(), stats["mean"].item(), stats["var"].item()) == (0, 2, 0.5)


def test_statistics_of_bfloat16_are_float32():
    y, stats = train_once(BatchNorm(momentum=0), jnp.array([[256], [258]], jnp.bfloat16))
    assert (y.dtype, stats["mean"].dtype, stats["var"].dtype) == ("bfloat16", "float32", "float32")
    assert stats["mean"].item() == 257  # which bfloat16 cannot hold


@pytest.mark.parametrize("train", [True, False])
def test_gradients_are_flaxs(train):
    x, weights = np.random.default_rng(0).normal(size=(2, 5, 3, 3, 4)).astype(np.float32)
    variables = jax.tree.map(lambda v: v + 0.5, BatchNorm().init(jax.random.key(0), x, train))

    def gradients(layer, mode):
        def loss(params, x):
            y, _ = layer.apply(variables | {"params": params}, x, mode, mutable="batch_stats")
            return (weights * y).sum()

        return jax.tree.leaves(jit(jax.grad(loss, (0, 1)))(variables["params"], x))

    expected = gradients(nn.BatchNorm(), not train)
    for ours, flaxs in zip(gradients(BatchNorm(), train), expected, strict=True):
        assert_allclose(ours, flaxs, atol=1e-5)
