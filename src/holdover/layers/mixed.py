"""Products of half-precision operands with float32 sums, forward and backward.

A CPU with bfloat16 instructions uses them for this form alone. JAX's own gradient of it would
multiply by a float32 cotangent, which is as slow as float32 throughout.
"""

import re
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from holdover.layers.dispatch import is_sharded_by_hand

Rows = Float[Array, "*batch inputs"]
Kernel = Float[Array, "inputs outputs"]

in_float32 = partial(jnp.einsum, preferred_element_type=jnp.float32)  # Whatever the operands are.


def dense(features: int, dtype: DTypeLike, **options: Any) -> nn.Dense:
    """An `nn.Dense` that rounds only the operands of its products to half precision.

    Its sums, its result and its gradients are float32. In half precision it has no `jax.jvp`.

    Args:
        features: The number of outputs.
        dtype: The type of the operands. With float32 this is a plain `nn.Dense`.
        options: Other arguments of `nn.Dense`.
    """
    if not _is_half(dtype):
        return nn.Dense(features, dtype=dtype, **options)
    product = partial(_as_dot_general, dtype=dtype)
    return nn.Dense(features, dtype=jnp.float32, dot_general=product, **options)


def matmul(x: Rows, kernel: Kernel, dtype: DTypeLike) -> Float[Array, "*batch outputs"]:
    """`x @ kernel` for float32 arrays, with operands of `dtype`."""
    if not _is_half(dtype):
        return x @ kernel
    if is_sharded_by_hand(x, kernel):  # A sharded axis cannot be merged with another.
        return einsum("...i,io->...o", x, kernel, dtype)
    rows = einsum("ri,io->ro", x.reshape(-1, len(kernel)), kernel, dtype)
    return rows.reshape(*x.shape[:-1], -1)


def einsum(axes: str, left: Array, right: Array, dtype: DTypeLike) -> Array:
    """`jnp.einsum` of two float32 arrays, with operands of `dtype`. Each axis must occur twice."""
    if not _is_half(dtype):
        return jnp.einsum(axes, left, right)
    if is_sharded_by_hand(left, right):
        return _forward(axes, dtype, left, right)[0]
    return _product(axes, dtype, left, right)


def _is_half(dtype: DTypeLike) -> bool:
    return jnp.dtype(dtype) in (jnp.bfloat16, jnp.float16)


def _as_dot_general(x: Rows, kernel: Kernel, *_: Any, dtype: DTypeLike, **__: Any) -> Array:
    return matmul(x, kernel, dtype)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _product(axes: str, dtype: DTypeLike, left: Array, right: Array) -> Array:
    return _forward(axes, dtype, left, right)[0]


def _forward(axes: str, dtype: DTypeLike, left: Array, right: Array) -> tuple[Array, tuple]:
    operands = left.astype(dtype), right.astype(dtype)
    return in_float32(axes, *operands), operands


def _backward(axes: str, dtype: DTypeLike, operands: tuple, d_out: Array) -> tuple[Array, Array]:
    (left, right), d_out = operands, d_out.astype(dtype)
    of_left, of_right, of_out = re.split(",|->", axes)
    return (
        in_float32(f"{of_out},{of_right}->{of_left}", d_out, right),
        in_float32(f"{of_left},{of_out}->{of_right}", left, d_out),
    )


_product.defvjp(_forward, _backward)
