"""Stride-1 convolution by Winograd's minimal filtering (Lavin and Gray 2016, arXiv:1509.09308).

Each 4x4 tile of the output is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A. Summed over channels, the ⊙ is a batch of
matrix products with a quarter of the arithmetic of a 3x3 convolution, or a sixth of a 5x5 one.
With 2x2 tiles it is four ninths, but the transforms then hardly magnify bfloat16's rounding.
The gradients run the same three linear maps backwards and reuse their intermediate results.
"""

from collections.abc import Sequence
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float

from holdover.layers.dispatch import Padding, taps
from holdover.layers.mixed import in_float32

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "size size inputs outputs"]
Spectra = Float[Array, "points points batch rows columns channels"]
Weights = Float[Array, "points*points inputs outputs"]

# JAX 0.10 drops optimisation barriers before it fuses, which makes this slower than XLA's own.
IS_FAST = jax.__version_info__ >= (0, 12)
# The finite interpolation points for each tile and kernel size. They determine the rounding error.
POINTS = {
    (2, 3): (0, 1, -1),
    (4, 3): (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2),
    (4, 5): (0, 1, -1, 2, -2, 1 / 2, -1 / 2),
}
_UNPADDED = ((0, 0), (0, 0))


@partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def convolve(
    images: Images, kernel: Kernel, padding: Padding, tile: int, dtype: DTypeLike
) -> Images:
    """Needs float32, a `tile` and a square kernel in POINTS, and padding smaller than the kernel.

    The operands of the products are rounded to `dtype`. A larger tile magnifies that rounding more.
    """
    return _forward(images, kernel, padding, tile, dtype)[0]


def _forward(
    images: Images, kernel: Kernel, padding: Padding, tile: int, dtype: DTypeLike
) -> tuple[Images, tuple]:
    size = len(kernel)
    a, g, b = _matrices(tile, size)
    lengths = [n + sum(p) - size + 1 for n, p in zip(images.shape[1:3], padding, strict=True)]
    spectra = _to_spectra(b.T, images, padding, tile, [-(-n // tile) for n in lengths], dtype)
    weights = _transformed(g, kernel, dtype)
    outputs = _from_spectra(a.T, _times(spectra, weights, "pio"), _UNPADDED, tile, lengths)
    return outputs, (spectra, weights)


def _backward(
    padding: Padding, tile: int, dtype: DTypeLike, saved: tuple, d_outputs: Images
) -> tuple[Images, Kernel]:
    spectra, weights = saved
    size = len(spectra) - tile + 1
    a, g, b = _matrices(tile, size)
    d_products = _to_spectra(a, d_outputs, _UNPADDED, tile, spectra.shape[3:5], dtype)
    lengths = [n - sum(p) + size - 1 for n, p in zip(d_outputs.shape[1:3], padding, strict=True)]
    d_images = _from_spectra(b, _times(d_products, weights, "poi"), padding, tile, lengths)

    def d_kernel(spectra: Spectra, d_products: Spectra) -> Kernel:
        d_weights = in_float32("pti,pto->pio", _as_matrices(spectra), _as_matrices(d_products))
        d_flat = jnp.matmul(np.kron(g, g).T, d_weights.reshape(len(d_weights), -1))
        return d_flat.reshape(size, size, *weights.shape[1:])

    devices = jax.typeof(spectra).sharding.mesh.size
    if devices <= 1 or len(d_outputs) % devices:
        return d_images, d_kernel(spectra, d_products)
    # Where devices share the batch, each transforms its own sum, which leaves less to exchange.
    parts = (x.reshape(*x.shape[:2], devices, -1, *x.shape[3:]) for x in (spectra, d_products))
    return d_images, jax.vmap(d_kernel, in_axes=2)(*parts).sum(0)


convolve.defvjp(_forward, _backward)


@cache
def _matrices(tile: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook: A and G evaluate polynomials at the points, and B interpolates their product."""

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[tile, size], terms, increasing=True), np.eye(terms)[-1]])

    interpolate = np.linalg.inv(evaluate(tile + size - 1)).round(12)  # This keeps zeros exact.
    return evaluate(tile).astype("f"), evaluate(size).astype("f"), interpolate.astype("f")


def _as_matrices(spectra: Spectra) -> Float[Array, "points*points tiles channels"]:
    return spectra.reshape(len(spectra) ** 2, -1, spectra.shape[-1])


def _transformed(g: np.ndarray, kernel: Kernel, dtype: DTypeLike) -> Weights:
    rows = _mix(g, jnp.unstack(kernel), axis=0)
    return _mix(g, jnp.unstack(rows, axis=1), axis=1, dtype=dtype).reshape(-1, *kernel.shape[2:])


def _times(spectra: Spectra, weights: Weights, axes: str) -> Spectra:
    products = in_float32(f"pti,{axes}->pto", _as_matrices(spectra), weights)
    return products.reshape(*spectra.shape[:-1], -1)


def _to_spectra(
    matrix: np.ndarray,
    images: Images,
    padding: Padding,
    tile: int,
    counts: Sequence[int],
    dtype: DTypeLike,
) -> Spectra:
    """Cuts out a patch every `tile` pixels and multiplies both of its axes by `matrix`."""
    patch, (rows, columns) = matrix.shape[1], counts
    (top, _), (left, _) = padding
    bottom = tile * (rows - 1) + patch - top - images.shape[1]
    right = tile * (columns - 1) + patch - left - images.shape[2]
    x = lax.optimization_barrier(jnp.pad(images, ((0, 0), (top, bottom), (left, right), (0, 0))))
    x = _mix(matrix, taps(x, patch, tile, axis=1), axis=0)
    return _mix(matrix, taps(x, patch, tile, axis=3), axis=1, dtype=dtype)


def _from_spectra(
    matrix: np.ndarray, spectra: Spectra, padding: Padding, tile: int, lengths: Sequence[int]
) -> Images:
    """The transpose of `_to_spectra`: patches are put back, and add up where they overlap."""
    (top, _), (left, _) = padding
    (height, width), (rows, columns) = lengths, (-(-n // tile) for n in lengths)
    x = _overlap_add(matrix, jnp.unstack(spectra, axis=1), left, tile, columns, axis=3)
    x = _overlap_add(matrix, jnp.unstack(x), top, tile, rows, axis=1)
    return x.reshape(len(x), tile * rows, tile * columns, -1)[:, :height, :width]


def _overlap_add(
    matrix: np.ndarray, parts: Sequence[Array], offset: int, tile: int, count: int, axis: int
) -> Array:
    """`count` tiles along `axis`, each the sum of its own patch and of its neighbours' margins."""
    matrix = np.pad(matrix, ((tile, 2 * tile), (0, 0)))[offset:]
    blocks, shifted = [], []
    for shift in (-1, 0, 1):
        blocks.append(matrix[tile * (shift + 1) :][:tile])
        widths = [(0, 0, 0)] * parts[0].ndim
        widths[axis] = (shift, count - parts[0].shape[axis] - shift, 0)
        shifted += [lax.pad(part, np.float32(0), widths) for part in parts]
    return _mix(np.hstack(blocks), shifted, axis + 1)


def _mix(
    matrix: np.ndarray, parts: Sequence[Array], axis: int, dtype: DTypeLike = "float32"
) -> Array:
    """`matrix` times the vector `parts`, along a new `axis`, as one vectorised loop.

    Without the barrier XLA fuses one mix into the next and computes it anew for every use.
    """
    others = tuple(i for i in range(parts[0].ndim + 1) if i != axis)
    terms = [
        np.expand_dims(column, others) * jnp.expand_dims(part, axis)
        for column, part in zip(matrix.T, parts, strict=True)
        if column.any()
    ]
    return lax.optimization_barrier(sum(terms[1:], terms[0]).astype(dtype))
