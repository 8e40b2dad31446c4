"""Darknet's strided copy, as a function that returns a new array."""

import operator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from holdover.errors import UserError


def strided_copy(
    n: int,
    x: ArrayLike,
    y: ArrayLike,
    *,
    offx: ArrayLike = 0,
    incx: ArrayLike = 1,
    offy: ArrayLike = 0,
    incy: ArrayLike = 1,
) -> Array:
    """`y` with y[offy + i * incy] = x[offx + i * incx] for each i < n. Both count as flat.

    A range that leaves its array is an error: at once, or for traced offsets when the code runs.

    Args:
        n: The number of values to copy. It sets a shape, so under `jit` it must be static.
        x: The source.
        y: The destination, which is left unchanged.
        offx: The index of the first value in `x`.
        incx: The step in `x`, which may be 0 or negative.
        offy: The index of the first value in `y`.
        incy: The step in `y`, which may be 0 or negative.
    """
    if _is_traced(n) or operator.index(n) < 0:
        raise UserError(f"strided_copy: n must be a static whole number from 0, not {n}")
    x, y = jnp.asarray(x), jnp.asarray(y)
    if n == 0:
        return y
    if not any(map(_is_traced, (offx, incx, offy, incy))) and incx and incy:
        source, target = _range("x", n, x.size, offx, incx), _range("y", n, y.size, offy, incy)
        return y.ravel().at[target].set(x.ravel()[source].astype(y.dtype)).reshape(y.shape)
    values = x.ravel()[_indices("x", n, x.size, offx, incx)].astype(y.dtype)
    targets = _indices("y", n, y.size, offy, incy)
    if n > 1:  # With a step of 0 the last write must win, as it does in a loop.
        targets = jnp.where((incy == 0) & (jnp.arange(n) < n - 1), y.size, targets)
    return y.ravel().at[targets].set(values, mode="drop").reshape(y.shape)


def _indices(name: str, n: int, size: int, offset: Any, stride: Any) -> Any:
    checked = partial(_checked, name, n, size)
    if not (_is_traced(offset) or _is_traced(stride)):
        return checked(offset, stride)
    shape = jax.ShapeDtypeStruct((n,), jnp.int32)
    return jax.pure_callback(checked, shape, offset, stride, vmap_method="sequential")


def _is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def _checked(name: str, n: int, size: int, offset: Any, stride: Any) -> np.ndarray:
    span = _range(name, n, size, offset, stride)
    return (span.start + span.step * np.arange(n)).astype(np.int32)


def _range(name: str, n: int, size: int, offset: Any, stride: Any) -> slice:
    first, step = operator.index(offset), operator.index(stride)
    last = first + (n - 1) * step
    if not (0 <= first < size and 0 <= last < size):
        raise UserError(
            f"strided_copy: {name} has {size} values, and the range runs from {first} to {last}"
        )
    return slice(first, last + step if last + step >= 0 else None, step)
