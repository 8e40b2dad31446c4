"""A user's own task with batch statistics, in which a test can make a process suffer a fault."""

import os
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np

from holdover import tasks
from holdover.layers import BatchNorm


class Net(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(1)(nn.tanh(BatchNorm()(nn.Dense(4)(x), train)))[:, 0]


forward = jax.jit(Net().apply, static_argnums=2)


def draw(seed, count):
    x = np.random.default_rng(seed).normal(size=(count, 3)).astype("f")
    return x, np.sin(x).sum(1)


def loss(variables, batch, key):
    found, changed = Net().apply(variables, batch[0], True, mutable="batch_stats")
    return ((found - batch[1]) ** 2).mean(), changed, {}


def evaluate(variables, final):
    x, y = draw(1000, 32)
    return {"val_loss": np.mean((np.asarray(forward(variables, x, False)) - y) ** 2)}


def build(config, context):
    def batch(step):
        """A file `signal-INDEX-STEP` holds the signal that this process sends itself, once."""
        order = Path(f"signal-{os.environ.get('HOLDOVER_PROCESS_INDEX')}-{step}")
        if order.exists():
            signum = int(order.read_text())
            order.unlink()
            os.kill(os.getpid(), signum)
        return draw(step, config.batch_size)

    return tasks.gradient_task(
        config,
        context,
        init=lambda seed: jax.jit(Net().init, static_argnums=2)(
            tasks.key_for(seed, "init"), np.ones((1, 3), "f"), False
        ),
        batch=batch,
        loss=loss,
        evaluate=evaluate,
        steps_per_epoch=4,
    )


def build_padded(config, context):
    """Its batches hold typed keys, and their width changes. With seed 1, one part is too wide."""

    def batch(step, part):
        width = 2 + step % 2 + (config.seed == 1 and step == 2 and part.start > 0)
        keys = jax.random.split(jax.random.key(step), config.batch_size)
        return {"keys": keys[part], "x": draw(step, config.batch_size)[0][part, :width]}

    def noisy_loss(variables, batch, key):
        noise = jax.vmap(jax.random.normal)(batch["keys"])
        return ((variables["params"]["w"] - batch["x"].sum(1) - noise) ** 2).mean(), {}, {}

    return tasks.gradient_task(
        config,
        context,
        init=lambda seed: {"params": {"w": np.zeros((), "f")}},
        batch=batch,
        loss=noisy_loss,
        evaluate=lambda variables, final: {"val_loss": variables["params"]["w"]},
        steps_per_epoch=4,
    )


def shrink(state, row, run_dir):
    with (run_dir / "calls.txt").open("a") as file:
        print(row["epoch"], file=file)
    params = jax.tree.map(lambda x: 0.9 * x, state.model["params"])
    return state.replace(model=state.model | {"params": params})


TASK = tasks.TaskSpec(
    config=tasks.GradientConfig, build=build, metrics=(tasks.Metric("val_loss", False),)
)
PADDED = tasks.TaskSpec(config=tasks.GradientConfig, build=build_padded, metrics=TASK.metrics)
