from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from holdover.layers import max_pool

# The programs are tiny, so optimising their machine code would take longer than running them.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def results(pool, x, *arguments):
    def both(x):
        y, pull_back = jax.vjp(lambda x: pool(x, *arguments), x)
        weights = 1 + np.arange(y.size).reshape(y.shape) % 7  # whole numbers add up exactly
        return y, *pull_back(weights.astype(y.dtype))

    return jit(both)(x)


@pytest.mark.parametrize(
    ("shape", "dtype", "arguments"),
    [
        ((2, 6, 8, 3), jnp.float32, ((2, 2), (2, 2))),
        ((2, 7, 5, 3), jnp.bfloat16, ((2, 2), (2, 2))),
        ((2, 7, 8, 3), jnp.float32, ((3, 3), (2, 2), ((1, 1), (1, 1)))),
        ((2, 7, 8, 3), jnp.float32, ((2, 3), (3, 2), "SAME")),
        ((2, 4, 5, 3), jnp.float32, ((2, 2),)),
        ((2, 9, 9, 3), jnp.float32, ((5, 5), (2, 2))),
        ((6, 6, 3), jnp.float32, ((2, 2), (2, 2))),
    ],
)
def test_values_and_gradients_are_flaxs_ties_included(shape, dtype, arguments):
    x = np.random.default_rng(0).integers(-3, 0, shape).astype(dtype)
    expected = results(nn.max_pool, x, *arguments)
    for ours, flaxs in zip(results(max_pool, x, *arguments), expected, strict=True):
        assert_array_equal(ours, flaxs, strict=True)


def test_the_first_of_equal_maxima_gets_the_gradient():
    x = jnp.array([0.0, 5, 5, 5]).reshape(1, 2, 2, 1)
    assert results(max_pool, x, (2, 2))[1].ravel().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("place", range(4))
def test_nan_is_passed_on(place):
    x = np.where(np.arange(4) == place, np.nan, 1).reshape(1, 2, 2, 1).astype(np.float32)
    assert np.isnan(max_pool(x, (2, 2)).item())
