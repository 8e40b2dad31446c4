import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.testing import assert_allclose

from holdover.core.nnx import as_linen


class Table(nnx.Module):
    def __init__(self, rngs):
        self.drawn = jax.random.normal(rngs.params(), (4,))


class WithArrays(nnx.Module):
    def __init__(self, rngs):
        self.k = jnp.ones(4)
        self.table = Table(rngs)
        self.shifts = nnx.List([jnp.arange(4.0)])

    def __call__(self, x):
        return x * self.k * self.table.drawn + self.shifts[0]


def test_the_plain_arrays_of_an_nnx_class_are_buffers():
    model, x = as_linen(WithArrays), np.full(4, 2.0)
    variables = jax.jit(model.init)(jax.random.key(0), x)
    buffers = variables["batch_stats"]
    assert_allclose(buffers["k"], 1)
    wanted = 2 * buffers["table"]["drawn"] + np.arange(4)
    assert_allclose(jax.jit(model.apply)(variables, x), wanted, rtol=1e-6)
