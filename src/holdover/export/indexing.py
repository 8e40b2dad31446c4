"""JAX's general indexing, reduced to slices and to taking rows, which ONNX has."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from holdover.export.graph import Graph, Tensor, Untranslatable, Value


def gather(graph: Graph, out: Tensor, x: Value, indices: Value, **params: Any) -> Any:
    """The rule for `lax.gather`. An index out of range is clipped, or gives the fill value."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    indexed = [*numbers.operand_batching_dims, *sorted(numbers.start_index_map)]
    others = [axis for axis in range(x.ndim) if axis not in indexed]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    windows = [axis for axis in indexed if axis not in dropped]
    shape = (*indices.shape[:-1], *(sizes[axis] for axis in windows))

    def rows_of(indices: Array) -> tuple[Array, Array]:
        """Each result's row, with the indexed axes of `x` flattened, and whether it lies inside."""
        paired = zip(
            numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True
        )
        places = {axis: lax.broadcasted_iota(np.int32, shape, along) for axis, along in paired}
        is_inside = jnp.ones(indices.shape[:-1], bool)
        for column, axis in enumerate(numbers.start_index_map):
            start = lax.index_in_dim(indices, column, -1, keepdims=False)
            if not graph.grows(x.shape[axis]):
                asked = start if start.dtype == np.uint32 else start.astype(np.int32)
                start = jnp.clip(asked, 0, x.shape[axis] - sizes[axis])
                is_inside &= start == asked
            start = start.astype(np.int32)
            places[axis] = lax.broadcast_in_dim(start, shape, range(start.ndim))
            if axis in windows:
                along = start.ndim + windows.index(axis)
                places[axis] += lax.broadcasted_iota(np.int32, shape, along)
        rows = places[indexed[0]]
        for axis in indexed[1:]:
            rows = rows * x.shape[axis] + places[axis]
        return rows, is_inside

    ends = [sizes[axis] if axis in others else x.shape[axis] for axis in range(x.ndim)]
    (cut,) = graph.call(lambda x: lax.slice(x, [0] * x.ndim, ends), x)
    table = graph.grouped(cut, indexed, *([axis] for axis in others))
    rows, is_inside = graph.call(rows_of, indices)
    name = graph.node("Gather", table, rows)
    kept = [axis for axis in others if axis not in dropped]
    taken = Tensor(name, (*shape, *table.shape[1:]), out.dtype)
    taken = graph.reshape(taken, (*shape, *(sizes[axis] for axis in kept)))
    is_surely_inside = not isinstance(is_inside, Tensor) and np.all(is_inside)
    if params["mode"] == lax.GatherScatterMode.FILL_OR_DROP and not is_surely_inside:
        fill = np.array(params["fill_value"], out.dtype)
        is_inside = graph.reshape(is_inside, (*indices.shape[:-1], *[1] * len(windows + kept)))
        (taken,) = graph.call(jnp.where, is_inside, taken, fill)
        graph.fills_with_nan |= bool(np.isnan(fill))
    # JAX wants the axes that remain of `x` at `offset_dims`, and those of the indices between them.
    place_of = dict(zip(sorted(windows + kept), numbers.offset_dims, strict=True))
    between = [axis for axis in range(out.ndim) if axis not in numbers.offset_dims]
    return graph.transpose(
        taken, np.argsort(between + [place_of[a] for a in windows + kept]).tolist()
    )


def dynamic_slice(x: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Array:
    if not any(map(_is_traced, starts)):
        first = np.clip(starts, 0, np.subtract(x.shape, slice_sizes))
        return lax.slice(x, first.tolist(), (first + slice_sizes).tolist())
    cut = tuple(axis for axis, size in enumerate(slice_sizes) if size < x.shape[axis])
    numbers = lax.GatherDimensionNumbers(tuple(range(x.ndim)), (), cut)
    return lax.gather(x, jnp.stack([starts[a] for a in cut]), numbers, slice_sizes, mode="clip")


def dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    if any(map(_is_traced, starts)):
        raise Untranslatable("dynamic_update_slice at a place that depends on the input")
    room = np.subtract(x.shape, update.shape)
    before = np.clip(starts, 0, room)
    padding = np.transpose([before, room - before]).tolist()
    is_new = np.pad(np.ones(np.where(room, update.shape, 1), bool), padding)
    return jnp.where(is_new, jnp.pad(update, padding), x)


def scatter(x: Array, indices: Array, updates: Array, **params: Any) -> Array:
    """`x.at[places].set(updates)` as a gather, whose indices come from scattering row numbers."""
    numbers = params["dimension_numbers"]
    if _is_traced(indices) or numbers.operand_batching_dims:
        raise Untranslatable("scatter at places that depend on the input")
    in_window = [axis for axis in range(x.ndim) if axis not in numbers.inserted_window_dims]
    pairs = zip(in_window, numbers.update_window_dims, strict=True)
    whole = {axis: theirs for axis, theirs in pairs if x.shape[axis] == updates.shape[theirs]}

    def as_rows(array: Array, axes: list[int]) -> tuple[Array, np.ndarray]:
        """The array with these axes last and the others flattened, and the rows' numbers."""
        shape = [1 if axis in axes else length for axis, length in enumerate(array.shape)]
        moved = jnp.moveaxis(array, axes, range(array.ndim - len(axes), array.ndim))
        rows = moved.reshape(math.prod(shape), *(array.shape[axis] for axis in axes))
        return rows, np.arange(len(rows), dtype=np.int32).reshape(shape)

    (old, old_numbers), (new, new_numbers) = (
        as_rows(x, [*whole]),
        as_rows(updates, [*whole.values()]),
    )
    sources = lax.scatter(
        old_numbers, indices, new_numbers + len(old), numbers, mode=params["mode"]
    )
    rows = jnp.concatenate([old, new])[sources.squeeze(tuple(whole))]
    return jnp.moveaxis(rows, range(x.ndim - len(whole), x.ndim), [*whole])


def _is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)
