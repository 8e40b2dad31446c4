"""Shortcut models (Frans et al. 2024): flow matching that samples in one, two or four steps.

The network is also told the length of the step, and one step learns to land where two of half its
length do.

    holdover train --config-dir examples experiment=shortcut
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from holdover import UserError, diffusion

HALVINGS = 6  # A step of 1/64 is so short that it is the flow's own velocity.


class Network(nn.Module):
    width: int = 128

    @nn.compact
    def __call__(self, noisy: Array, t: Array, step: Array | float = 2.0**-HALVINGS) -> Array:
        times = jnp.stack([t, jnp.log2(jnp.broadcast_to(step, t.shape)) / HALVINGS], -1)
        angles = (times[..., None] * 2.0 ** np.arange(6)[None, None]).reshape(len(t), -1)
        x = jnp.concatenate([noisy.reshape(len(t), -1), jnp.sin(angles), jnp.cos(angles)], -1)
        x = nn.Dense(self.width)(x)
        for _ in range(4):
            x += nn.Dense(self.width)(nn.silu(nn.LayerNorm()(x)))
        return nn.Dense(noisy[0].size)(x).reshape(noisy.shape)


def loss(denoiser: Callable, batch: diffusion.Noised, key: Array) -> tuple[Array, dict]:
    def errors(output: Array, target: Array) -> Array:
        return jnp.square(output - target).reshape(len(output), -1).mean(1)

    step = 2.0 ** -jax.random.randint(key, batch.level.t.shape, 0, HALVINGS)
    start = batch.process.at(jnp.ceil(batch.level.t / step) * step)
    x = start.mix(batch.clean, batch.noise)
    first = denoiser(x, start.t, step=step / 2)
    halfway = x - (step / 2).reshape(-1, *[1] * (x.ndim - 1)) * first
    second = denoiser(halfway, start.t - step / 2, step=step / 2)
    jump = errors(denoiser(x, start.t, step=step), jax.lax.stop_gradient(first + second) / 2)
    return errors(denoiser(batch.noisy, batch.level.t), batch.target) + jump, {"jump_loss": jump}


@diffusion.sampler(steps=4)
def sampler(path: diffusion.Path, x: Array) -> Array:
    is_straight = all(np.allclose(level[1:], (1 - level.t, level.t)) for level in path.levels)
    if not is_straight or path.prediction != "velocity":
        raise UserError("shortcut.sampler needs noise=flow without a shift, and its velocity")
    for now, then in path:
        x = then.mix(*path.estimate(x, now, step=max(now.t - then.t, 2.0**-HALVINGS)))
    return x
