"""Helpers for the fast paths of convolution and pooling."""

from collections.abc import Callable, Sequence

import jax
from jax import Array, lax

Padding = tuple[tuple[int, int], ...]  # before and after, for the rows and for the columns


def on_cpu(fast: Callable[..., Array], plain: Callable[..., Array], *arrays: Array) -> Array:
    """`fast(*arrays)` when compiled for the CPU, and `plain(*arrays)` on any other device.

    Inside `shard_map` or with explicit sharding it is always `plain`: there a hand-written gradient
    would have to sum over the devices itself.
    """
    meshes = [jax.typeof(array).sharding.mesh for array in arrays]
    if all(mesh.empty or mesh.are_all_axes_auto for mesh in meshes):
        return lax.platform_dependent(*arrays, cpu=fast, default=plain)
    return plain(*arrays)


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
