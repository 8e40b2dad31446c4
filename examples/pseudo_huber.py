"""A diffusion loss: the pseudo-Huber one (Song and Dhariwal 2024), which outliers sway less.

holdover train --config-dir examples experiment=diffusion_digits loss._target_=pseudo_huber.loss
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from holdover.diffusion import Noised


def loss(denoiser: Callable, batch: Noised, key: Array, c: float = 0.3) -> tuple[Array, dict]:
    errors = denoiser(batch.noisy, batch.level.t) - batch.target
    squares = jnp.square(errors).reshape(len(errors), -1).mean(1)
    return jnp.sqrt(squares + c**2) - c, {"squared_error": squares}
