"""Helpers for the fast paths of convolution and pooling."""

from collections.abc import Callable, Sequence

import jax
from jax import Array, lax

Padding = tuple[tuple[int, int], ...]  # before and after, for the rows and for the columns


def on_cpu(fast: Callable[..., Array], plain: Callable[..., Array], *arrays: Array) -> Array:
    """`fast(*arrays)` when compiled for the CPU, and `plain(*arrays)` on any other device."""
    if is_sharded_by_hand(*arrays):
        return plain(*arrays)
    return lax.platform_dependent(*arrays, cpu=fast, default=plain)


def is_sharded_by_hand(*arrays: Array) -> bool:
    """In `shard_map` or with explicit sharding, our own gradients would miss a sum over devices."""
    meshes = [jax.typeof(array).sharding.mesh for array in arrays]
    return not all(mesh.empty or mesh.are_all_axes_auto for mesh in meshes)


def explicit_padding(
    shape: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
) -> Padding:
    """`padding` for images of this NHWC shape, as hashable pairs."""
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(shape[1:3], window, strides, padding)
    return tuple((int(before), int(after)) for before, after in padding)


def taps(x: Array, size: int, stride: int, axis: int) -> list[Array]:
    """Item i holds pixel i of every window of this `size` along `axis`."""
    last = x.shape[axis] - size
    return [lax.slice_in_dim(x, i, i + last + 1, stride, axis) for i in range(size)]


def window_taps(images: Array, window: Sequence[int], strides: Sequence[int]) -> list[Array]:
    """The `taps` of a window on NHWC images, row by row."""
    rows = taps(images, window[0], strides[0], axis=1)
    return [tap for row in rows for tap in taps(row, window[1], strides[1], axis=2)]
