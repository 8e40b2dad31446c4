"""Depthwise convolution on the CPU: each channel by its own kernel, as a sum of shifted copies."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from holdover.layers.dispatch import Padding, window_taps
from holdover.layers.winograd import Images, Kernel

_MOST_BANDS = 8  # The loop is unrolled over them, so more would take longer to compile.
_MOST_PIXELS_IN_A_MATRIX = 64


def convolve(images: Images, kernel: Kernel, strides: tuple[int, ...], padding: Padding) -> Images:
    """The kernel is square, of shape (size, size, 1, channels)."""
    if len(kernel) == 7 and images.shape[1] * images.shape[2] <= _MOST_PIXELS_IN_A_MATRIX:
        return _by_matrices(images, kernel, strides, padding)
    return _unpadded(jnp.pad(images, ((0, 0), *padding, (0, 0))), kernel, strides)


def _by_matrices(x: Images, kernel: Kernel, strides: tuple[int, ...], padding: Padding) -> Images:
    """On a map about as small as the kernel, a channel is one matrix from pixels to pixels."""
    size, (batch, height, width, channels) = len(kernel), x.shape

    def reads(side: int, stride: int, pads: tuple[int, int]) -> np.ndarray:
        """[tap, input, output]: whether that tap of that output lies on that input."""
        starts = np.arange(0, side + sum(pads) - size + 1, stride) - pads[0]
        return (np.arange(side)[:, None] == starts + np.arange(size)[:, None, None]).astype("f4")

    rows, columns = map(reads, (height, width), strides, padding)
    taps = np.einsum("iap,jbq->ijabpq", rows, columns).reshape(size**2, -1)
    matrices = (kernel.reshape(-1, channels).T @ taps).reshape(channels, height * width, -1)
    # The barriers keep each transposition a plain copy.
    planes = lax.optimization_barrier(lax.optimization_barrier(x).reshape(-1, channels).T)
    products = lax.optimization_barrier(planes.reshape(channels, batch, -1) @ matrices)
    pixels = lax.optimization_barrier(products.reshape(channels, -1).T)
    return pixels.reshape(batch, rows.shape[-1], columns.shape[-1], channels)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _unpadded(x: Images, kernel: Kernel, strides: tuple[int, ...]) -> Images:
    return _weighted_taps(x, kernel, strides)


def _forward(x: Images, kernel: Kernel, strides: tuple[int, ...]) -> tuple[Images, tuple]:
    # The barriers keep XLA from computing the layers on either side again for every tap.
    x = lax.optimization_barrier(x)
    return lax.optimization_barrier(_weighted_taps(x, kernel, strides)), (x, kernel)


def _backward(strides: tuple[int, ...], saved: tuple, d_out: Images) -> tuple[Images, Kernel]:
    """Autodiff would keep a copy of the input for each tap. This keeps the input once."""
    (x, kernel), d_out = lax.optimization_barrier((saved, d_out))
    size = len(kernel)
    taps = window_taps(x, (size, size), strides)
    d_kernel = jnp.stack([_summed_product(tap, d_out) for tap in taps])
    margins = [
        (size - 1, side - 1 - (count - 1) * stride, stride - 1)
        for side, count, stride in zip(x.shape[1:3], d_out.shape[1:3], strides, strict=True)
    ]
    spread = lax.pad(d_out, jnp.zeros((), d_out.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    d_x = _weighted_taps(lax.optimization_barrier(spread), kernel[::-1, ::-1], (1, 1))
    return lax.optimization_barrier((d_x, d_kernel.reshape(kernel.shape)))


_unpadded.defvjp(_forward, _backward)


def _summed_product(one: Images, other: Images) -> Array:
    """The sum of `one * other` in each channel.

    XLA would copy a whole slice before reducing it, so bands of its rows are added up first.
    """
    bands = max(count for count in range(1, _MOST_BANDS + 1) if one.shape[1] % count == 0)
    height = one.shape[1] // bands
    rows = [np.s_[:, band * height : (band + 1) * height] for band in range(bands)]
    folded = reduce(jnp.add, (one[band] * other[band] for band in rows))
    return lax.optimization_barrier(folded).sum((0, 1, 2))


def _weighted_taps(x: Images, kernel: Kernel, strides: tuple[int, ...]) -> Images:
    weights = kernel.reshape(-1, 1, 1, 1, kernel.shape[-1])
    return reduce(jnp.add, map(jnp.multiply, window_taps(x, kernel.shape[:2], strides), weights))
