"""The layers in someone else's program, which here has two devices."""

import os
import subprocess
import sys

QUICKEST_TO_COMPILE = "--xla_backend_optimization_level=0"
PROGRAM = """
import sys
import flax.linen as nn, jax, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
from holdover.layers import BatchNorm, Conv, max_pool

assert not {"hydra", "mujoco", "orbax"} & set(sys.modules)

class Net(nn.Module):
    norm: bool = True

    @nn.compact
    def __call__(self, x):
        x = Conv(16, (3, 3), use_bias=False)(Conv(16, (5, 5), use_bias=False)(x))
        x = max_pool(BatchNorm()(x, True) if self.norm else x, (2, 2), (2, 2))
        return (Conv(4, (3, 3), 2)(x) ** 2).sum()

def gradient(net):
    return jax.grad(lambda v, x: net.apply(v, x, mutable="batch_stats")[0])

def check(got, expected):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * abs(b).max())

rng = np.random.default_rng(0)
x = rng.normal(size=(4, 8, 8, 1)).astype("f")
shapes = jax.eval_shape(Net().init, jax.random.key(0), x)
variables = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype("f"), shapes)
explicit = jax.make_mesh((2,), ("batch",), (AxisType.Explicit,))
norm = jax.jit(lambda x: BatchNorm().init_with_output(jax.random.key(0), x, True)[0])
check(norm(jax.device_put(x, NamedSharding(explicit, P("batch")))), (x - x.mean()) / x.std())

mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,))
sharded = jax.device_put(x, NamedSharding(mesh, P("batch")))
step = jax.jit(gradient(Net())).lower(variables, sharded).compile()
check(step(variables, sharded), jax.jit(gradient(Net()))(variables, x))
assert "all-gather" not in step.as_text()

local = gradient(Net(norm=False))
mapped = jax.shard_map(local, mesh=mesh, in_specs=(P(), P("batch")), out_specs=P())
check(jax.jit(mapped)(variables, sharded), jax.jit(local)(variables, x))
"""


def test_a_sharded_batch_gives_the_same_gradients_and_nothing_heavy_is_imported():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    environment["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {QUICKEST_TO_COMPILE}"
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
