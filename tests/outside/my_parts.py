"""A user's own losses, agent, schedule and model."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import holdover


def huber(nets, batch, key, delta=1.0):
    errors = nets.q(batch.observation, batch.action) - nets.td_target(batch, key)
    return optax.huber_loss(errors, delta=delta).sum(0), {"td_error": abs(errors).mean(0)}


def pull_to(nets, batch, key, value):
    return ((nets.q(batch.observation, batch.action) - value) ** 2).sum(0), {}


def averaged(nets, batch, key):
    return nets.q(batch.observation, batch.action).mean(), {}


def logs_step(nets, batch, key):
    return nets.q(batch.observation, batch.action)[0], {"step": batch.reward}


def broken(nets, batch, key):
    return batch.rewards, {}


def label_plus(logits, labels, value):
    return 0 * logits[:, 0] + labels + value


def one_number(logits, labels):
    return logits.mean()


def three_critics(**settings):
    return holdover.rl.td3(critics=3, **settings)


def halving(base_lr, every):
    return lambda step: base_lr * 0.5 ** jnp.floor(step / every)


class SmallNet(nn.Module):
    num_classes: int
    widths: tuple = (8,)

    @nn.compact
    def __call__(self, x, training):
        table = self.variable("batch_stats", "table", lambda: jnp.linspace(0.1, 0.7, 3))
        x = x.reshape(len(x), -1) * table.value[0]
        for width in self.widths:
            x = nn.relu(nn.BatchNorm(not training, momentum=0.9, name="bn")(nn.Dense(width)(x)))
        return nn.Dense(self.num_classes)(nn.Dropout(0.1, deterministic=not training)(x))


class Denoiser(nn.Module):
    @nn.compact
    def __call__(self, noisy, t, labels=None):
        return nn.Dense(noisy.shape[-1])(noisy) * (1 - t / 1000)[:, None, None, None]


def stripes(count):
    down = np.tile(np.uint8([0, 255]), (count // 2, 8, 4))
    noise = np.random.default_rng(0).integers(0, 9, (count, 8, 8), np.uint8)
    images = np.concatenate([down, down.swapaxes(1, 2)]) ^ noise
    return images, ["down"] * len(down) + ["across"] * len(down)


def invert(images, key):
    return 1 - images


class NnxNet(nnx.Module):
    def __init__(self, num_classes, rngs):
        self.unused = nnx.Param(rngs.params.normal((3,)))
        self.calls = nnx.Variable(jnp.int32(0))
        self.head = nnx.Linear(64, num_classes, rngs=rngs)

    def __call__(self, x, train):
        self.calls[...] += train
        return self.head(x.reshape(len(x), -1))
