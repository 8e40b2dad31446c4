from functools import partial
from itertools import product

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from holdover.layers import Conv, max_pool, winograd
from holdover.models import ConvNet, LeNet

# The programs are tiny, so optimising their machine code would take longer than running them.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})

FAST = {
    "winograd 3, odd sides": ((3, 7, 10, 16), {"kernel_size": (3, 3)}),
    "winograd 3, one pixel": ((2, 1, 1, 17), {"kernel_size": (3, 3)}),
    "winograd 3, uneven": ((2, 6, 9, 16), {"kernel_size": (3, 3), "padding": ((2, 0), (1, 2))}),
    "winograd 5, valid": ((2, 12, 13, 20), {"kernel_size": (5, 5), "padding": "VALID"}),
    "winograd 5, uneven": ((2, 5, 6, 16), {"kernel_size": (5, 5), "padding": ((4, 3), (2, 4))}),
    "planes": ((3, 9, 8, 1), {"kernel_size": (5, 5), "padding": ((0, 1), (2, 2))}),
    "planes 7, colour": ((2, 9, 12, 3), {"kernel_size": (7, 7), "strides": 2, "padding": 3}),
    "planes 7, grey": ((2, 8, 7, 1), {"kernel_size": (7, 7), "strides": 2}),
    "patches 3, symmetric": ((2, 7, 8, 3), {"kernel_size": (3, 3), "strides": 2, "padding": 1}),
    "patches 3, same": ((2, 8, 5, 3), {"kernel_size": (3, 3), "strides": 2}),
    "depthwise": ((2, 7, 8, 18), {"kernel_size": (5, 5), "feature_group_count": 18}),
    "depthwise, strided": (
        (2, 7, 8, 18),
        {"kernel_size": (3, 3), "strides": 2, "feature_group_count": 18},
    ),
    "depthwise 7, small": (
        (2, 7, 8, 18),
        {"kernel_size": (7, 7), "strides": (1, 2), "feature_group_count": 18},
    ),
    "tiles": ((2, 9, 14, 3), {"kernel_size": (4, 4), "strides": 4, "padding": "VALID"}),
    "patches 1, strided": ((2, 7, 8, 3), {"kernel_size": (1, 1), "strides": 2}),
}
OTHERS = {
    "circular": ((5, 5, 16), {"kernel_size": (3, 3), "padding": "CIRCULAR"}),
    "one axis": ((2, 9, 16), {"kernel_size": (3,)}),
    "oblong": ((2, 5, 5, 16), {"kernel_size": (3, 5)}),
    "dilated": ((2, 5, 5, 16), {"kernel_size": (3, 3), "kernel_dilation": 2}),
    "grouped": ((2, 5, 5, 32), {"kernel_size": (3, 3), "feature_group_count": 2}),
    "7 on many channels": ((2, 8, 8, 16), {"kernel_size": (7, 7), "strides": 2}),
    "wide padding": ((2, 5, 5, 16), {"kernel_size": (3, 3), "padding": 3}),
}


def normal(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def variables_of(layer, x):
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    return jax.tree.map(lambda leaf: normal(leaf.shape, seed=1), shapes)


def results(layer, x):
    """The output, and the gradients of the bias, the kernel and the input."""

    def both(variables, x):
        y, pull_back = jax.vjp(layer.apply, variables, x)
        return y, pull_back(normal(y.shape, seed=2).astype(y.dtype))

    return jax.tree.leaves(jit(both)(variables_of(layer, x), x))


def assert_close(ours, flaxs, tolerance):
    for a, b in zip(ours, flaxs, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        a, b = np.asarray(a, np.float32), np.asarray(b, np.float32)
        assert_allclose(a, b, rtol=0, atol=tolerance * abs(b).max())


@pytest.mark.parametrize("case", FAST | OTHERS)
def test_values_and_gradients_are_flaxs(case):
    shape, options = (FAST | OTHERS)[case]
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        ours = results(Conv(18, **options), normal(shape))
    assert_close(ours, results(nn.Conv(18, **options), normal(shape)), tolerance=2e-5)


@pytest.mark.parametrize(
    ("case", "wider"),  # Only a wide layer has Winograd's products in bfloat16.
    [*product([case for case in FAST if "winograd 3" in case], [0, 128]), ("planes", 0)],
)
def test_bfloat16_is_within_its_rounding_of_flaxs(case, wider):
    (*shape, channels), options = FAST[case]
    x, options = normal((*shape, channels + wider)), options | {"dtype": jnp.bfloat16}
    ours, flaxs = (results(kind(16 + wider, **options), x) for kind in (Conv, nn.Conv))
    assert_close(ours, flaxs, 2**-7)


def test_bfloat16_is_rounded_once():
    x, options = normal((2, 6, 6, 16)), {"kernel_size": (3, 3), "dtype": jnp.bfloat16}
    assert_close(results(Conv(16, **options), x), results(nn.Conv(16, **options), x), 2**-7)


def test_gradients_of_gradients_are_flaxs():
    def penalty_gradient(layer, pool):
        def penalty(variables):
            slope = jax.grad(lambda x: (pool(layer.apply(variables, x), (2, 2)) ** 2).sum())(x)
            return (slope**2).sum()

        return jax.tree.leaves(jit(jax.grad(penalty))(variables_of(layer, x)))

    x = normal((1, 4, 4, 16))
    expected = penalty_gradient(nn.Conv(16, (3, 3)), nn.max_pool)
    assert_close(penalty_gradient(Conv(16, (3, 3)), max_pool), expected, tolerance=2e-5)


def test_gradients_by_example_are_flaxs():
    def by_example(layer):
        gradient = jax.grad(lambda variables, x: (layer.apply(variables, x) ** 2).sum())
        return jax.tree.leaves(jit(jax.vmap(gradient, (None, 0)))(variables_of(layer, x), x))

    x = normal((3, 4, 4, 16))
    assert_close(by_example(Conv(16, (3, 3))), by_example(nn.Conv(16, (3, 3))), tolerance=2e-5)


@pytest.mark.parametrize("case", ["winograd 3, odd sides", "planes", "patches 3, same"])
def test_a_gpu_gets_the_plain_operations(case):
    shape, options = FAST[case]
    layer, x = Conv(16, **options), normal(shape)
    gradient = jit(jax.grad(lambda v, x: max_pool(layer.apply(v, x), (2, 2)).sum()))
    code = gradient.trace(variables_of(layer, x), x).lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.convolution" in code
    assert "select_and_scatter" in code
    assert "dot_general" not in code


def cpu_code(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()


@pytest.mark.parametrize("case", FAST | OTHERS)
def test_the_cpu_takes_the_fast_path_for_exactly_these_shapes(case):
    shape, options = (FAST | OTHERS)[case]
    layer, x = Conv(18, **options), normal(shape)
    code = cpu_code(layer.apply, variables_of(layer, x), x)
    is_fast = case in FAST and (winograd.IS_FAST or "winograd" not in case)
    is_fast |= case == "circular" and winograd.IS_FAST  # Flax pads first, and then convolves.
    assert ("stablehlo.convolution" not in code) == is_fast


@pytest.mark.skipif(not winograd.IS_FAST, reason="Winograd needs JAX 0.12")
@pytest.mark.parametrize(("model", "plain"), [(LeNet(10), 0), (ConvNet(10), 2)])
def test_a_training_step_on_mnist_takes_the_fast_paths(model, plain):
    """Only ConvNet's first layer, 3x3 on one channel, is XLA's own: forward and for its kernel."""
    x = normal((2, 28, 28, 1))
    variables = jax.eval_shape(model.init, jax.random.key(0), x)
    code = cpu_code(jax.value_and_grad(lambda v: model.apply(v, x).sum()), variables)
    assert code.count("stablehlo.convolution") == plain
    assert "select_and_scatter" not in code
