"""What Winograd's algorithm loses when its products have bfloat16 operands.

.venv/bin/python experiments/studies/winograd_rounding.py
"""

import jax.numpy as jnp
import numpy as np
from harness.recording import record
from jax import Array, lax

from holdover.layers import winograd
from holdover.layers.conv import NHWC

PADDING, SIDE, CHANNELS = ((1, 1), (1, 1)), 16, 64


def rounded(x: Array) -> Array:
    return x.astype(jnp.bfloat16).astype(jnp.float32)


def direct(images: Array, kernel: Array) -> Array:
    return lax.conv_general_dilated(images, kernel, (1, 1), PADDING, dimension_numbers=NHWC)


def main() -> None:
    rng = np.random.default_rng(0)
    images = jnp.float32(rng.normal(size=(8, SIDE, SIDE, CHANNELS)).clip(0))  # as after a ReLU
    kernel = jnp.float32(rng.normal(size=(3, 3, CHANNELS, CHANNELS)))
    exact = direct(images, kernel)
    outputs = {
        "4x4 tiles in float32": winograd.convolve(images, kernel, PADDING, 4, jnp.float32),
        "direct in bfloat16": direct(rounded(images), rounded(kernel)),
        "2x2 tiles in bfloat16": winograd.convolve(images, kernel, PADDING, 2, jnp.bfloat16),
        "4x4 tiles in bfloat16": winograd.convolve(images, kernel, PADDING, 4, jnp.bfloat16),
    }
    norm = np.linalg.norm
    print(errors := {name: float(norm(y - exact) / norm(exact)) for name, y in outputs.items()})
    record("winograd_rounding", {"relative error": errors})


if __name__ == "__main__":
    main()
