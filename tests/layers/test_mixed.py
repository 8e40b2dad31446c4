"""Products of bfloat16 operands with float32 sums."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from holdover.layers import Conv, dense, winograd
from holdover.rl import MLP


def rounded(x):
    return np.asarray(x).astype(jnp.bfloat16).astype(float)


def test_only_the_operands_are_rounded_forward_and_backward():
    rng = np.random.default_rng(0)
    x, kernel, d_out = (rng.normal(size=s).astype("f") for s in ((2, 3, 40), (40, 5), (2, 3, 5)))

    def apply(x, kernel):
        params = {"kernel": kernel, "bias": jnp.full(5, 1.001)}
        return dense(5, "bfloat16").apply({"params": params}, x)

    out, pull_back = jax.vjp(apply, x, kernel)
    found = out, *pull_back(d_out)
    x, kernel, d_out = map(rounded, (x, kernel, d_out))
    expected = x @ kernel + 1.001, d_out @ kernel.T, np.einsum("abi,abo->io", x, d_out)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == "float32"
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_it_has_a_gradient_inside_shard_map():
    mesh, rows, whole = jax.make_mesh((1,), ("rows",)), jax.P("rows"), jax.P()

    def apply(x, kernel):
        return dense(2, "bfloat16", use_bias=False).apply({"params": {"kernel": kernel}}, x)

    with jax.set_mesh(mesh):
        x = jax.device_put(np.float32([[1, 2], [3, 4]]), rows)
        mapped = jax.shard_map(apply, in_specs=(rows, whole), out_specs=rows)
        slope = jax.grad(lambda kernel: mapped(x, kernel).sum())(jnp.ones((2, 2)))
    assert slope.tolist() == [[4, 4], [6, 6]]


@pytest.mark.parametrize(
    ("module", "shape", "products"),
    [
        (MLP((8, 8), 1, dtype="bfloat16"), (4, 3), 6),
        (Conv(8, (3, 3), 2, dtype="bfloat16"), (1, 6, 6, 4), 3),
        (Conv(8, (7, 7), 2, dtype="bfloat16"), (2, 8, 8, 3), 3),
        *[(Conv(256, (3, 3), dtype="bfloat16"), (1, 6, 6, 256), 3)] * winograd.IS_FAST,
    ],
)
def test_a_layer_and_its_gradients_are_three_such_products(module, shape, products):
    x = jnp.ones(shape)
    variables = jax.eval_shape(module.init, jax.random.key(0), x)
    both = jax.value_and_grad(lambda *args: module.apply(*args).sum(), argnums=(0, 1))
    text = jax.jit(both).trace(variables, x).lower(lowering_platforms=("cpu",)).as_text()
    assert len(re.findall(r"dot_general.*xbf16>, tensor<\w+xbf16>\) -> \S+xf32>", text)) == products
