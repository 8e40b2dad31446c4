"""Stride-1 convolution by Winograd's minimal filtering (Lavin and Gray 2016, arXiv:1509.09308).

Each 4x4 tile of the output is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A. Summed over channels, the ⊙ is a batch of
matrix products with a quarter of the arithmetic of a 3x3 convolution, or a sixth of a 5x5 one.
The gradients run the same three linear maps backwards and reuse their intermediate results.
"""

from collections.abc import Sequence
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from holdover.layers.dispatch import Padding

Images = Float[Array, "batch height width channels"]
Kernel = Float[Array, "size size inputs outputs"]
Spectra = Float[Array, "points points batch rows columns channels"]

# JAX 0.10 drops optimisation barriers before it fuses, which makes this slower than XLA's own.
IS_FAST = jax.__version_info__ >= (0, 12)
TILE = 4
# The finite interpolation points for each kernel size. They determine the rounding error.
POINTS = {
    3: (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2),
    5: (0, 1, -1, 2, -2, 1 / 2, -1 / 2),
}


def _tiles(length: int) -> int:
    return -(-length // TILE)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def convolve(images: Images, kernel: Kernel, padding: Padding) -> Images:
    """Needs float32, a square kernel of a size in POINTS, and padding smaller than the kernel."""
    return _forward(images, kernel, padding)[0]


def _forward(images: Images, kernel: Kernel, padding: Padding) -> tuple[Images, tuple]:
    size = len(kernel)
    a, g, b = _matrices(size)
    height, width = (n + sum(p) - size + 1 for n, p in zip(images.shape[1:3], padding, strict=True))
    spectra = _to_spectra(b.T, images, padding, _tiles(height), _tiles(width))
    products = _times_kernel(spectra, g, kernel)
    outputs = _from_spectra(a.T, products, ((0, 0), (0, 0)), height, width)
    return outputs, (spectra, kernel)


def _backward(padding: Padding, saved: tuple, d_outputs: Images) -> tuple[Images, Kernel]:
    spectra, kernel = saved
    size = len(kernel)
    a, g, b = _matrices(size)
    d_products = _to_spectra(a, d_outputs, ((0, 0), (0, 0)), *spectra.shape[3:5])
    d_spectra = _times_kernel(d_products, g, kernel.swapaxes(2, 3))
    lengths = (n - sum(p) + size - 1 for n, p in zip(d_outputs.shape[1:3], padding, strict=True))
    d_images = _from_spectra(b, d_spectra, padding, *lengths)
    d_weights = jnp.einsum("pti,pto->pio", _as_matrices(spectra), _as_matrices(d_products))
    d_kernel = jnp.matmul(np.kron(g, g).T, d_weights.reshape(len(d_weights), -1))
    return d_images, d_kernel.reshape(kernel.shape)


convolve.defvjp(_forward, _backward)


@cache
def _matrices(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook: A and G evaluate polynomials at the points, and B interpolates their product."""

    def evaluate(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[size], terms, increasing=True), np.eye(terms)[-1]])

    interpolate = np.linalg.inv(evaluate(TILE + size - 1)).round(12)  # This keeps zeros exact.
    return evaluate(TILE).astype("f"), evaluate(size).astype("f"), interpolate.astype("f")


def _as_matrices(spectra: Spectra) -> Float[Array, "points*points tiles channels"]:
    return spectra.reshape(len(spectra) ** 2, -1, spectra.shape[-1])


def _times_kernel(spectra: Spectra, g: np.ndarray, kernel: Kernel) -> Spectra:
    weights = np.kron(g, g) @ kernel.reshape(len(kernel) ** 2, -1)
    products = _as_matrices(spectra) @ weights.reshape(-1, *kernel.shape[2:])
    return products.reshape(*spectra.shape[:-1], -1)


def _to_spectra(
    matrix: np.ndarray, images: Images, padding: Padding, rows: int, columns: int
) -> Spectra:
    """Cuts out a patch every TILE pixels and multiplies both of its axes by `matrix`."""
    patch = matrix.shape[1]
    (top, _), (left, _) = padding
    bottom = TILE * (rows - 1) + patch - top - images.shape[1]
    right = TILE * (columns - 1) + patch - left - images.shape[2]
    x = lax.optimization_barrier(jnp.pad(images, ((0, 0), (top, bottom), (left, right), (0, 0))))
    x = _mix(matrix, _patches(x, patch, axis=1), axis=0)
    return _mix(matrix, _patches(x, patch, axis=3), axis=1)


def _patches(x: Array, patch: int, axis: int) -> list[Array]:
    """Item i holds pixel i of every patch along `axis`."""
    last = x.shape[axis] - patch
    return [lax.slice_in_dim(x, i, i + last + 1, TILE, axis) for i in range(patch)]


def _from_spectra(
    matrix: np.ndarray, spectra: Spectra, padding: Padding, height: int, width: int
) -> Images:
    """The transpose of `_to_spectra`: patches are put back, and add up where they overlap."""
    (top, _), (left, _) = padding
    x = _overlap_add(matrix, jnp.unstack(spectra, axis=1), left, _tiles(width), axis=3)
    x = _overlap_add(matrix, jnp.unstack(x), top, _tiles(height), axis=1)
    return x.reshape(len(x), TILE * _tiles(height), TILE * _tiles(width), -1)[:, :height, :width]


def _overlap_add(
    matrix: np.ndarray, parts: Sequence[Array], offset: int, count: int, axis: int
) -> Array:
    """`count` tiles along `axis`, each the sum of its own patch and of its neighbours' margins."""
    matrix = np.pad(matrix, ((TILE, 2 * TILE), (0, 0)))[offset:]
    blocks, shifted = [], []
    for shift in (-1, 0, 1):
        blocks.append(matrix[TILE * (shift + 1) :][:TILE])
        widths = [(0, 0, 0)] * parts[0].ndim
        widths[axis] = (shift, count - parts[0].shape[axis] - shift, 0)
        shifted += [lax.pad(part, np.float32(0), widths) for part in parts]
    return _mix(np.hstack(blocks), shifted, axis + 1)


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """`matrix` times the vector `parts`, along a new `axis`, as one vectorised loop.

    Without the barrier XLA fuses one mix into the next and computes it anew for every use.
    """
    others = tuple(i for i in range(parts[0].ndim + 1) if i != axis)
    terms = [
        np.expand_dims(column, others) * jnp.expand_dims(part, axis)
        for column, part in zip(matrix.T, parts, strict=True)
        if column.any()
    ]
    return lax.optimization_barrier(sum(terms[1:], terms[0]))
