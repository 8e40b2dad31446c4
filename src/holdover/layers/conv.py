"""Flax's convolution, with the algorithm chosen by shape on the CPU."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float

from holdover.layers import depthwise, mixed, winograd
from holdover.layers.dispatch import Padding, explicit_padding, on_cpu, taps
from holdover.layers.winograd import Images, Kernel

Place = tuple[slice, int]  # Along one axis: the cells that a weight reads, and its place in each.

NHWC = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))
WINOGRAD_CHANNELS = 16  # With fewer, the transforms cost as much as the products save.
# Up to this many, the fewer transforms of 4x4 tiles save more than bfloat16's faster products do.
FLOAT32_CHANNELS = 128
# The size, strides and input channels of LeNet's first layer, and of a ResNet's.
FIRST_LAYERS = {(5, (1, 1), 1), (7, (2, 2), 1), (7, (2, 2), 3)}


def conv_general_dilated(
    images: Array,
    kernel: Array,
    strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    *,
    precision: Any,
    **options: Any,
) -> Array:
    """Stands in for `lax.conv_general_dilated`, with the arguments that `nn.Conv` passes."""
    if _is_ordinary(images, kernel, **options):
        pads = explicit_padding(images.shape, kernel.shape[:2], strides, padding)
        if _algorithm(images.shape, kernel.shape, tuple(strides), pads, images.dtype):
            return _convolve(images, kernel, tuple(strides), pads, precision)
    return lax.conv_general_dilated(
        images, kernel, strides, padding, precision=precision, **options
    )


class Conv(nn.Conv):
    """`nn.Conv` with the same fields, parameters and results, and faster on the CPU.

    It has reverse-mode gradients of any order. For `jax.jvp` and `jax.hessian`, use `nn.Conv`.

    Args:
        features: The number of output channels.
        kernel_size: The size of the kernel along each spatial axis. `strides`, `padding` and the
            other arguments are also those of `nn.Conv`.
        conv_general_dilated: The function that convolves. The default chooses an algorithm by
            shape.
    """

    conv_general_dilated: Callable[..., Array] | None = conv_general_dilated


@partial(jax.jit, static_argnums=(2, 3, 4))
def _convolve(
    images: Images, kernel: Kernel, strides: tuple[int, ...], padding: Padding, precision: Any
) -> Images:
    def fast(x: Images, w: Kernel) -> Images:
        algorithm = _algorithm(x.shape, w.shape, strides, padding, x.dtype)
        assert algorithm is not None
        return algorithm(x.astype(jnp.float32), w.astype(jnp.float32)).astype(x.dtype)

    def plain(x: Images, w: Kernel) -> Images:
        return lax.conv_general_dilated(
            x, w, strides, padding, None, None, NHWC, x.shape[-1] // w.shape[2], precision=precision
        )

    return on_cpu(fast, plain, images, kernel)


def _is_ordinary(
    images: Array,
    kernel: Array,
    *,
    dimension_numbers: lax.ConvDimensionNumbers,
    lhs_dilation: Sequence[int],
    rhs_dilation: Sequence[int],
    feature_group_count: int,
    **others: Any,
) -> bool:
    """Whether it is 2D, undilated, ungrouped or depthwise, and of a type that fits float32."""
    return (
        dimension_numbers == NHWC
        and {*lhs_dilation, *rhs_dilation} == {1}
        and (feature_group_count == 1 or kernel.shape[2:] == (1, feature_group_count))
        and all(value is None for value in others.values())
        and images.dtype == kernel.dtype
        and images.dtype in (jnp.float32, jnp.bfloat16, jnp.float16)
        and images.size > 0
    )


def _algorithm(
    images: tuple[int, ...],
    kernel: tuple[int, ...],
    strides: tuple[int, ...],
    padding: Padding,
    dtype: DTypeLike,
) -> Callable[[Images, Kernel], Images] | None:
    """The algorithm that measured fastest for such shapes, or None where that is XLA's own.

    Each takes float32, and rounds the operands of its matrix products to `dtype`. The exception is
    Winograd's algorithm on 4x4 tiles, whose transforms would magnify that rounding fourfold.
    """
    size, width, inputs, outputs = kernel
    fits = all(n + sum(pads) >= size for n, pads in zip(images[1:3], padding, strict=True))
    if size != width or not fits or not all(0 <= pad < size for pads in padding for pad in pads):
        return None
    if inputs < images[-1]:
        return partial(depthwise.convolve, strides=strides, padding=padding) if size <= 7 else None
    if (size, strides) in {(1, (1, 1)), (1, (2, 2)), (3, (2, 2))}:
        return partial(_by_patches, stride=strides[0], padding=padding, dtype=dtype)
    if strides == (size, size) and not any(map(any, padding)):
        return partial(_by_tiles, dtype=dtype)
    if (size, strides, inputs) in FIRST_LAYERS:
        return partial(_by_planes, stride=strides[0], padding=padding, dtype=dtype)
    channels = min(inputs, outputs)
    if size in (3, 5) and strides == (1, 1) and channels >= WINOGRAD_CHANNELS and winograd.IS_FAST:
        is_rounded = (size, dtype) == (3, jnp.bfloat16) and channels > FLOAT32_CHANNELS
        tile, operands = (2, dtype) if is_rounded else (4, jnp.float32)
        return partial(winograd.convolve, padding=padding, tile=tile, dtype=operands)
    return None


def _by_patches(
    images: Images, kernel: Kernel, stride: int, padding: Padding, dtype: DTypeLike
) -> Images:
    """One matrix product, with a row for each patch."""
    x, places = _in_cells(images, len(kernel), stride, padding)
    patches = jnp.concatenate([x[:, i, p, j, q] for (i, p), (j, q) in product(*places)], -1)
    return mixed.matmul(patches, kernel.reshape(-1, kernel.shape[-1]), dtype)


def _by_tiles(images: Images, kernel: Kernel, dtype: DTypeLike) -> Images:
    """Patches that do not overlap are the image's own pixels in another order."""
    size, (batch, height, width, _) = len(kernel), images.shape
    rows, columns = height // size, width // size
    tiles = images[:, : rows * size, : columns * size].reshape(batch, rows, size, columns, -1)
    patches = tiles.swapaxes(2, 3).reshape(batch, rows, columns, -1)
    return mixed.matmul(patches, kernel.reshape(-1, kernel.shape[-1]), dtype)


def _by_planes(
    images: Images, kernel: Kernel, stride: int, padding: Padding, dtype: DTypeLike
) -> Images:
    """For few channels: one product for each image, with a shifted plane for each weight."""
    # With the columns last, every copy is of whole rows. The barriers keep the copies apart, which
    # XLA would fuse into one loop that tests every index.
    size, apart = len(kernel), lax.optimization_barrier
    x = apart(jnp.pad(apart(images.transpose(0, 3, 1, 2)), ((0, 0), (0, 0), *padding)))
    x = apart(jnp.concatenate(taps(x, size, stride, axis=3), 1, dtype))
    planes = jnp.concatenate(taps(x, size, stride, axis=2), 1).astype(jnp.float32)
    batch, count, rows, columns = planes.shape
    weights = apart(jnp.broadcast_to(kernel.reshape(count, -1), (batch, count, kernel.shape[-1])))
    products = mixed.einsum("nkp,nko->npo", planes.reshape(batch, count, -1), weights, dtype)
    return products.reshape(batch, rows, columns, -1)


def _in_cells(
    images: Images, size: int, stride: int, padding: Padding
) -> tuple[Float[Array, "batch rows stride columns stride channels"], list[list[Place]]]:
    """The padded images cut into cells of one stride, and what each weight of a kernel reads.

    With the stride as an axis of its own, the gradient of a slice needs no interior padding.
    """
    x = jnp.pad(images, ((0, 0), *padding, (0, 0)))
    batch, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, -height % stride), (0, -width % stride), (0, 0)))
    x = x.reshape(batch, -1, stride, x.shape[2] // stride, stride, channels)
    return x, [_places(height, size, stride), _places(width, size, stride)]


def _places(length: int, size: int, stride: int) -> list[Place]:
    outputs = (length - size) // stride + 1
    return [(slice(i // stride, i // stride + outputs), i % stride) for i in range(size)]
