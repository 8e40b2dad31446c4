"""Max-pooling whose gradient is one vectorised loop on the CPU, where XLA's is a scatter."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from holdover.core.ranges import COUNT
from holdover.layers.dispatch import Padding, explicit_padding, on_cpu, window_taps

Pair = tuple[int, ...]  # for the rows and for the columns

LARGEST_WINDOW = 16  # The loop is unrolled over this many pixels at most.


def max_pool(
    inputs: Array,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
) -> Array:
    """`nn.max_pool` with the same arguments and results, and faster on the CPU.

    Of equal maxima, the first gets the gradient. For `jax.jvp`, use `nn.max_pool`.

    Args:
        inputs: An array of shape (batch, *spatial axes, channels).
        window_shape: The size of the window along each spatial axis.
        strides: The step along each spatial axis, which is 1 by default.
        padding: `"VALID"`, `"SAME"`, or the amounts before and after each spatial axis.
    """
    window, strides = tuple(window_shape), tuple(strides or (1,) * len(window_shape))
    for size, stride in zip(window, strides, strict=False):
        COUNT.check("max_pool: ", window_shape=size, strides=stride)
    plain = partial(nn.max_pool, window_shape=window, strides=strides, padding=padding)
    if (
        (inputs.ndim, len(window)) == (4, 2)
        and math.prod(window) <= LARGEST_WINDOW
        and jnp.issubdtype(inputs.dtype, jnp.floating)
        and jax.eval_shape(plain, inputs).size > 0
    ):
        pads = explicit_padding(inputs.shape, window, strides, padding)
        return _max_pool(inputs, window, strides, pads)
    return plain(inputs)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _max_pool(inputs: Array, window: Pair, strides: Pair, padding: Padding) -> Array:
    def fast(x: Array) -> Array:
        # A CPU has no maximum of half-precision values, and would round after each comparison.
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        wide = jnp.pad(wide, ((0, 0), *padding, (0, 0)), constant_values=-jnp.inf)
        return _unpadded(wide, wide.shape[1:3], window, strides).astype(x.dtype)

    return on_cpu(fast, lambda x: nn.max_pool(x, window, strides, padding), inputs)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _unpadded(x: Array, size: Pair, window: Pair, strides: Pair) -> Array:
    return _forward(x, size, window, strides)[0]


def _forward(x: Array, size: Pair, window: Pair, strides: Pair) -> tuple[Array, Array]:
    """The maxima, and for each its place in the window, counted row by row."""
    taps = window_taps(x, window, strides)
    maxima = reduce(jnp.maximum, taps)
    winners = jnp.zeros(maxima.shape, jnp.int32)
    for place, tap in reversed(list(enumerate(taps))):
        winners = jnp.where(tap == maxima, place, winners)
    return lax.optimization_barrier(maxima), lax.optimization_barrier(winners)


def _backward(
    size: Pair, window: Pair, strides: Pair, winners: Array, d_maxima: Array
) -> tuple[Array]:
    """Cuts the input into cells of one stride. Each collects from the windows that cover it."""
    batch, rows, columns, channels = winners.shape
    cell_rows, cell_columns = map(_cells, size, strides)
    d_maxima = lax.optimization_barrier(d_maxima)
    terms = []
    for down, right in product(*map(range, map(_cells, window, strides))):
        i = down * strides[0] + np.arange(strides[0]).reshape(1, 1, -1, 1, 1, 1)
        j = right * strides[1] + np.arange(strides[1]).reshape(1, 1, 1, 1, -1, 1)
        places = np.where(j < window[1], i * window[1] + j, -1).astype(np.int32)
        shift = (0, 0), (down, cell_rows - rows - down), (right, cell_columns - columns - right)
        winner, d = (jnp.pad(a, (*shift, (0, 0)))[:, :, None, :, None] for a in (winners, d_maxima))
        terms.append(jnp.where(winner == places, d, 0))
    d_x = reduce(jnp.add, terms).reshape(batch, cell_rows * strides[0], -1, channels)
    return (lax.optimization_barrier(d_x[:, : size[0], : size[1]]),)


def _cells(length: int, stride: int) -> int:
    return -(-length // stride)


_unpadded.defvjp(_forward, _backward)
