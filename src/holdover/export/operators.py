"""JAX's primitives as ONNX operators of opset 18. A primitive that is not in RULES is refused."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from onnx import helper

from holdover.export import indexing
from holdover.export.graph import Graph, Rule, Tensor, Untranslatable, Value

OPSET = 18

_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "add", "ceil", "cos", "erf", "exp", "floor")},
    **{name: name.title() for name in ("log", "min", "mul", "neg", "pow", "sign", "sin", "sqrt")},
    **{name: name.title() for name in ("tan", "tanh", "asin", "acos", "atan", "sinh", "cosh")},
    **{"add_any": "Add", "logistic": "Sigmoid"},
}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_REDUCTIONS = {f"reduce_{name}": f"Reduce{name.title()}" for name in ("sum", "prod", "max", "min")}
_IDENTITIES = ("stop_gradient", "copy", "name", "optimization_barrier", "sharding_constraint")
# ONNX Runtime lacks many kernels for these types, so their arithmetic is done in wider ones.
_WIDER = dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "int32") | {"uint32": "int64"}

# These are written in terms of other primitives.
_DERIVED: dict[str, Callable[..., Any]] = {
    "ne": lambda x, y: ~lax.eq(x, y),
    "is_finite": lambda x: abs(x) < np.inf,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / lax.sqrt(x),
    "log1p": lambda x: lax.log(1 + x),
    "expm1": lambda x: lax.exp(x) - 1,
    "exp2": lambda x: lax.exp(x * math.log(2)),
    "erfc": lambda x: 1 - lax.erf(x),
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "reduce_or": lambda x, axes, **_: x.astype(np.int32).max(axes) > 0,
    "reduce_and": lambda x, axes, **_: x.astype(np.int32).min(axes) > 0,
    "stack": lambda *xs, axis: lax.concatenate([lax.expand_dims(x, [axis]) for x in xs], axis),
    "unstack": lambda x, axis: [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])],
    "split": lambda x, sizes, axis: [
        lax.slice_in_dim(x, *ends, axis=axis) for ends in pairwise(np.cumsum([0, *sizes]).tolist())
    ],
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "scatter": indexing.scatter,
}


def _derived(function: Callable[..., Any], graph: Graph, _: Tensor, *xs: Value, **p: Any) -> Any:
    p.pop("accuracy", None)  # It is a hint to XLA.
    return graph.call(partial(function, **p), *xs)


def _elementwise(operator: str, graph: Graph, out: Tensor, *inputs: Value, **_: Any) -> str:
    # ONNX broadcasts by itself, so an input need not be expanded first.
    small = [graph.before_broadcast.get(x.name, x) if isinstance(x, Tensor) else x for x in inputs]
    is_enough = np.broadcast_shapes(*(x.shape for x in small)) == out.shape
    return graph.node(operator, *(small if is_enough else inputs))


def _compare(operator: str, graph: Graph, out: Tensor, *inputs: Value) -> str:
    return _elementwise(operator, graph, out, *(_wide(graph, x) for x in inputs))


def _wide(graph: Graph, x: Value) -> Value:
    return _as_type(graph, x, _WIDER.get(x.dtype.name, x.dtype))


def _widened(rule: Rule, graph: Graph, out: Tensor, *inputs: Value, **params: Any) -> Any:
    """Applies a rule in a wider type. The cast back wraps round, as JAX's integers do."""
    wide_out = replace(out, dtype=np.dtype(_WIDER.get(out.dtype.name, out.dtype)))
    found = rule(graph, wide_out, *(_wide(graph, x) for x in inputs), **params)
    found = replace(wide_out, name=found) if isinstance(found, str) else found
    return _as_type(graph, found, out.dtype)


def _as_type(graph: Graph, x: Value, dtype: Any) -> Value:
    """ONNX's own cast, which is JAX's except from a float to an integer."""
    if not isinstance(x, Tensor) or x.dtype == dtype:
        return x if isinstance(x, Tensor) else np.asarray(x).astype(dtype)
    name = graph.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    return Tensor(name, x.shape, np.dtype(dtype))


def _cast(graph: Graph, out: Tensor, x: Value, **_: Any) -> Any:
    """JAX casts a float beyond an integer type to that type's nearest end, and a NaN to 0."""
    if x.dtype.kind != "f" or out.dtype.kind not in "iu":
        return _as_type(graph, x, out.dtype)
    ends = np.iinfo(out.dtype)
    # The highest int32 is no float32, so it is put in after the cast.
    low, beyond = np.array([ends.min, ends.max + 1], x.dtype)
    (inside,) = graph.call(lambda x: jnp.where(x < beyond, jnp.maximum(x, low), 0), x)
    highest, cast = np.array(ends.max, out.dtype), _as_type(graph, inside, out.dtype)
    return graph.call(lambda x, cast: jnp.where(x >= beyond, highest, cast), x, cast)


def _divide(operator: str, graph: Graph, out: Tensor, x: Value, y: Value) -> Any:
    """ONNX Runtime fails where an integer is divided by 0, or the lowest one by -1."""
    node = partial(graph.node, operator, **({"fmod": 1} if operator == "Mod" else {}))
    if out.dtype.kind == "f":
        return node(x, y) if operator == "Mod" else _elementwise(operator, graph, out, x, y)
    x, y = _as_type(graph, x, np.int64), _as_type(graph, y, np.int64)
    is_zero = graph.node("Equal", y, np.int64(0))
    found = node(x, graph.node("Where", is_zero, np.int64(1), y))
    name = graph.node("Where", is_zero, x if operator == "Mod" else np.int64(-1), found)
    return _as_type(graph, Tensor(name, out.shape, np.dtype(np.int64)), out.dtype)


def _logical(operator: str, graph: Graph, out: Tensor, *inputs: Value) -> str:
    return graph.node(operator if out.dtype == bool else f"Bitwise{operator}", *inputs)


def _sub(graph: Graph, out: Tensor, x: Value, y: Value) -> str:
    """Runtimes fold an added constant into the convolution before it, but no subtracted one."""
    if isinstance(y, Tensor) or out.dtype.kind != "f":
        return _elementwise("Sub", graph, out, x, y)
    return _elementwise("Add", graph, out, x, np.negative(y))


def _max(graph: Graph, out: Tensor, x: Value, y: Value) -> str:
    if not isinstance(y, Tensor) and y.shape == () and y == 0 and out.dtype.kind == "f":
        return graph.node("Relu", x)
    return _elementwise("Max", graph, out, x, y)


def _integer_pow(graph: Graph, out: Tensor, x: Value, y: int) -> Any:
    if out.dtype.kind == "f":
        return graph.node("Pow", x, np.array(y, out.dtype))
    # ONNX Runtime's Pow goes through floats, and so does not wrap round.
    return graph.call(lambda x: reduce(lax.mul, [x] * y, jnp.ones_like(x)), x)


def _round(graph: Graph, _: Tensor, x: Value, rounding_method: lax.RoundingMethod) -> Any:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return graph.node("Round", x)
    return graph.call(lambda x: lax.sign(x) * (lax.floor(abs(x)) + (abs(x) % 1 >= 0.5)), x)


def _select_n(graph: Graph, out: Tensor, which: Value, *cases: Value) -> Any:
    if which.dtype == bool:
        return _widened(partial(_where, which), graph, out, *cases)
    first, *others = cases
    for number, case in enumerate(others, start=1):
        (first,) = graph.call(lambda i, *xs, n=number: lax.select(i == n, *xs), which, case, first)
    return first


def _where(which: Value, graph: Graph, out: Tensor, no: Value, yes: Value) -> str:
    return _elementwise("Where", graph, out, which, yes, no)


def _reshape(graph: Graph, out: Tensor, x: Value, dimensions: Any, **_: Any) -> Value:
    return graph.reshape(x if dimensions is None else graph.transpose(x, dimensions), out.shape)


def _broadcast(graph: Graph, out: Tensor, x: Value, broadcast_dimensions: Any, **_: Any) -> Any:
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = graph.reshape(x, [lengths.get(axis, 1) for axis in range(out.ndim)])
    if x.shape == out.shape:
        return x
    repeats = [1 if old == new else new for old, new in zip(x.shape, out.shape, strict=True)]
    name = graph.node("Expand", x, graph.lengths(repeats))
    graph.before_broadcast[name] = x
    return name


def _iota(graph: Graph, out: Tensor, dimension: int, **_: Any) -> Any:
    length = out.shape[dimension]
    end = graph.node("Squeeze", graph.lengths([length]))
    name = graph.node("Range", np.int64(0), end, np.int64(1))
    counted = _as_type(graph, Tensor(name, (length,), np.dtype(np.int64)), out.dtype)
    return _broadcast(graph, out, counted, [dimension])


def _concatenate(graph: Graph, _: Tensor, *parts: Value, dimension: int) -> str:
    """Leaves out the empty parts that `jnp.pad` makes: ONNX's Reshape reads 0 as "unchanged"."""
    return graph.node("Concat", *(x for x in parts if x.shape[dimension]), axis=dimension)


def _slice(
    graph: Graph, _: Tensor, x: Value, start_indices: Any, limit_indices: Any, strides: Any
) -> Value | str:
    cuts = zip(range(x.ndim), start_indices, limit_indices, strides or [1] * x.ndim, strict=True)
    if not (kept := [cut for cut in cuts if cut[1:] != (0, x.shape[cut[0]], 1)]):
        return x
    axes, starts, ends, steps = map(graph.lengths, zip(*kept, strict=True))
    return graph.node("Slice", x, starts, ends, axes, steps)


def _reverse(graph: Graph, _: Tensor, x: Value, dimensions: Sequence[int]) -> str:
    last = np.full(len(dimensions), -1, np.int64)
    return graph.node("Slice", x, last, last * 2**62, graph.lengths(dimensions), last)


def _pad(graph: Graph, out: Tensor, x: Value, fill: Value, padding_config: Any) -> Any:
    before, after, between = zip(*padding_config, strict=True)
    if not any(between):
        pads = graph.lengths(before + after)
        return _widened(
            lambda graph, _, x, fill: graph.node("Pad", x, pads, fill), graph, out, x, fill
        )

    def spread(x: Array, fill: Array) -> Array:
        """Each item gets its gap along a new axis, which is then merged into the old one."""
        for axis in np.flatnonzero(between).tolist():
            gaps = [(0, between[axis] * (i == axis + 1), 0) for i in range(x.ndim + 1)]
            x = lax.collapse(lax.pad(lax.expand_dims(x, [axis + 1]), fill, gaps), axis, axis + 2)
        return lax.pad(x, fill, [(low, high - gap, 0) for low, high, gap in padding_config])

    return graph.call(spread, x, fill)


def _reduce(operator: str, graph: Graph, out: Tensor, x: Value, axes: Any, **_: Any) -> Any:
    is_float = out.dtype.kind == "f"
    # ONNX Runtime's sums and products of integers saturate, and JAX's wrap round.
    if not is_float and operator == "ReduceProd":
        if graph.grows(math.prod(x.shape[axis] for axis in axes)):
            raise Untranslatable("reduce_prod of integers over the batch")
        factors = graph.grouped(x, axes, *([a] for a in range(x.ndim) if a not in axes))
        return graph.call(partial(reduce, lax.mul), _as_type(graph, factors, np.int32))[0]
    if not is_float and operator == "ReduceSum":
        x = _as_type(graph, x, np.int64)
    name = graph.node(operator, x, graph.lengths(axes), keepdims=0, noop_with_empty_axes=1)
    found = _as_type(graph, Tensor(name, out.shape, x.dtype), out.dtype)
    if is_float and operator in ("ReduceMax", "ReduceMin"):  # ONNX Runtime skips a NaN here.
        (found,) = graph.call(lambda x, y: jnp.where(jnp.isnan(x).any(axes), np.nan, y), x, found)
    return found


def _position(operator: str, graph: Graph, out: Tensor, x: Value, axes: Any, **_: Any) -> Any:
    (axis,) = axes
    name = graph.node(operator, x, axis=axis, keepdims=0)
    found = _as_type(graph, Tensor(name, out.shape, np.dtype(np.int64)), out.dtype)

    def at_first_nan(x: Array, found: Array) -> Array:
        return jnp.where(jnp.isnan(x).any(axis), jnp.isnan(x).argmax(axis), found)

    return graph.call(at_first_nan, x, found)[0] if x.dtype.kind == "f" else found


def _cumsum(graph: Graph, _: Tensor, x: Value, axis: int, reverse: bool) -> str:
    return graph.node("CumSum", x, np.int64(axis), reverse=int(reverse))


def _dot(graph: Graph, out: Tensor, x: Value, y: Value, dimension_numbers: Any, **_: Any) -> Value:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free = [axis for axis in range(x.ndim) if axis not in (*x_summed, *x_batch)]
    y_free = [axis for axis in range(y.ndim) if axis not in (*y_summed, *y_batch)]
    x = graph.grouped(x, *([axis] for axis in x_batch), x_free, x_summed)
    y = graph.grouped(y, *([axis] for axis in y_batch), y_summed, y_free)
    product = graph.node("MatMul", _as_type(graph, x, out.dtype), _as_type(graph, y, out.dtype))
    return graph.reshape(Tensor(product, (*x.shape[:-1], y.shape[-1]), out.dtype), out.shape)


def _convolution(graph: Graph, out: Tensor, x: Value, kernel: Value, **params: Any) -> Value:
    if params["batch_group_count"] != 1:
        raise Untranslatable("conv_general_dilated with batch groups")
    x_order, kernel_order, out_order = params["dimension_numbers"]
    x, padding = graph.transpose(x, x_order), params["padding"]
    if max(params["lhs_dilation"]) > 1 or np.min(padding) < 0:
        # This is a transposed convolution: a plain one of an input with zeros between its pixels.
        gaps = [(*pair, n - 1) for pair, n in zip(padding, params["lhs_dilation"], strict=True)]
        spread = partial(lax.pad, padding_config=[(0, 0, 0), (0, 0, 0), *gaps])
        (x,), padding = graph.call(spread, x, np.zeros((), x.dtype)), [(0, 0)] * len(gaps)
    name = graph.node(
        "Conv",
        x,
        graph.transpose(kernel, kernel_order),
        kernel_shape=[kernel.shape[axis] for axis in kernel_order[2:]],
        strides=params["window_strides"],
        pads=np.transpose(padding).ravel().tolist(),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    result = Tensor(name, tuple(out.shape[axis] for axis in out_order), out.dtype)
    return graph.transpose(result, np.argsort(out_order).tolist())


def _pool_by_slices(kind: str, x: Array, **params: Any) -> Array:
    """Any pooling, one axis at a time, as the sum or the extreme of shifted slices."""
    lowest, highest = (False, True) if x.dtype == bool else (-np.inf, np.inf)
    if x.dtype.kind in "iu":
        lowest, highest = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    neutral = np.array({"sum": 0, "max": lowest, "min": highest}[kind], x.dtype)
    combine = {"sum": lax.add, "max": lax.max, "min": lax.min}[kind]
    gaps = zip(params["padding"], params["base_dilation"], strict=True)
    x = lax.pad(x, neutral, [(*pair, dilation - 1) for pair, dilation in gaps])
    settings = params["window_dimensions"], params["window_strides"], params["window_dilation"]
    for axis, (size, stride, dilation) in enumerate(zip(*settings, strict=True)):
        starts = range(0, size * dilation, dilation)
        room = x.shape[axis] - starts[-1]
        x = reduce(combine, (lax.slice_in_dim(x, i, i + room, stride, axis) for i in starts))
    return x


def _pool(kind: str, graph: Graph, out: Tensor, x: Value, **params: Any) -> Value:
    settings = params["window_dimensions"], params["window_strides"], params["padding"]
    windows = dict(enumerate(zip(*settings, strict=True)))
    pooled = [axis for axis in windows if windows[axis] != (1, 1, (0, 0))]
    is_plain = {*params["base_dilation"], *params["window_dilation"]} == {1} and all(
        0 <= pad < size for size, _, pads in windows.values() for pad in pads
    )
    has_kernel = kind == "sum" or (kind == "max" and not graph.fills_with_nan)  # MaxPool skips NaN.
    if not (is_plain and has_kernel and out.dtype == np.float32 and 1 <= len(pooled) <= 3):
        return graph.call(partial(_pool_by_slices, kind, **params), x)
    others = [axis for axis in windows if axis not in pooled]
    sizes, strides, padding = zip(*(windows[axis] for axis in pooled), strict=True)
    x = graph.grouped(x, others[:-1], others[-1:], *([axis] for axis in pooled))
    pads = np.transpose(padding).ravel().tolist()
    pool = partial(graph.node, kernel_shape=sizes, strides=strides, pads=pads)
    if kind == "max":
        name = pool("MaxPool", x)
    else:
        count = np.array(math.prod(sizes), out.dtype)
        name = graph.node("Mul", pool("AveragePool", x, count_include_pad=1), count)
    result = Tensor(name, (*x.shape[:2], *(out.shape[axis] for axis in pooled)), out.dtype)
    result = graph.reshape(result, [out.shape[axis] for axis in others + pooled])
    return graph.transpose(result, np.argsort(others + pooled).tolist())


_ARITHMETIC: dict[str, Rule] = {
    **{name: partial(_elementwise, operator) for name, operator in _ELEMENTWISE.items()},
    **{name: partial(_reduce, operator) for name, operator in _REDUCTIONS.items()},
    "sub": _sub,
    "max": _max,
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "cumsum": _cumsum,
    "dot_general": _dot,
}

RULES: dict[str, Rule] = {
    **{name: partial(_widened, rule) for name, rule in _ARITHMETIC.items()},
    **{name: partial(_compare, operator) for name, operator in _COMPARISONS.items()},
    **{name: partial(_logical, name.title()) for name in ("and", "or", "xor", "not")},
    **{name: partial(_derived, function) for name, function in _DERIVED.items()},
    **dict.fromkeys(_IDENTITIES, lambda graph, out, *xs, **_: list(xs)),
    "div": partial(_divide, "Div"),
    "rem": partial(_divide, "Mod"),
    "integer_pow": _integer_pow,
    "round": _round,
    "convert_element_type": _cast,
    "select_n": _select_n,
    "reshape": _reshape,
    "squeeze": lambda graph, out, x, **_: graph.reshape(x, out.shape),
    "transpose": lambda graph, out, x, permutation: graph.transpose(x, permutation),
    "broadcast_in_dim": _broadcast,
    "tile": lambda graph, out, x, reps: graph.node("Tile", x, graph.lengths(reps)),
    "iota": _iota,
    "concatenate": _concatenate,
    "slice": _slice,
    "rev": _reverse,
    "pad": _pad,
    "gather": indexing.gather,
    "conv_general_dilated": _convolution,
    **{f"reduce_window_{kind}": partial(_pool, kind) for kind in ("sum", "max", "min")},
}
