"""XLA's counts, as `bench` mends them, against counts by hand."""

import jax
import jax.numpy as jnp
import pytest

from holdover.layers import Conv
from holdover.machine.bench.cost import cost_of

X, W = jnp.ones((32, 64)), jnp.ones((64, 64))
PRODUCT = 2 * 32 * 64 * 64


def cost(function, *arguments, **options):
    traced = jax.jit(function).trace(*arguments)
    return cost_of(traced, traced.lower().compile(), **options)


def test_a_product_costs_two_flops_a_term_and_moves_its_three_arrays():
    found = cost(jnp.matmul, X, W)
    assert (found.flops, found.written_flops, found.kernels) == (PRODUCT, PRODUCT, 1)
    assert found.bytes == 4 * (32 * 64 + 64 * 64 + 32 * 64)


def test_a_loops_body_counts_each_time_it_runs():
    def inner(x, w):
        return jax.lax.scan(lambda x, _: (x @ w, None), x, length=5)[0]

    def outer(x, w):
        return jax.lax.scan(lambda x, _: (inner(x, w), None), x, length=8)[0]

    found = cost(outer, X, W)
    assert found.written_flops == 40 * PRODUCT
    assert found.flops == pytest.approx(40 * PRODUCT, rel=0.01)


def test_a_branch_counts_by_how_often_it_is_taken():
    def sometimes(due, x, w):
        return jax.lax.cond(due, lambda: x @ w, lambda: x)

    found = cost(sometimes, True, X, W, branch_share=0.25)
    assert found.written_flops == PRODUCT / 4
    assert found.flops == pytest.approx(PRODUCT / 4, rel=0.01)


def test_a_convolution_counts_as_written_whatever_algorithm_runs():
    layer, images = Conv(32, (3, 3), padding="VALID", use_bias=False), jnp.ones((2, 10, 10, 16))
    found = cost(layer.apply, jax.eval_shape(layer.init, jax.random.key(0), images), images)
    assert found.written_flops == 2 * (2 * 8 * 8 * 32) * (3 * 3 * 16)
