"""JAX's primitives as ONNX operators of opset 18. A primitive that is not in RULES is refused."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from jax import Array, lax
from onnx import helper

from holdover.export import indexing
from holdover.export.graph import Graph, Rule, Tensor, Untranslatable, Value

OPSET = 18

_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "add", "ceil", "cos", "div", "erf", "exp", "floor")},
    **{name: name.title() for name in ("log", "min", "mul", "neg", "pow", "sign", "sin", "sqrt")},
    **{name: name.title() for name in ("tan", "tanh", "asin", "acos", "atan", "sinh", "cosh")},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"add_any": "Add", "logistic": "Sigmoid"},
}
_REDUCTIONS = {f"reduce_{name}": f"Reduce{name.title()}" for name in ("sum", "prod", "max", "min")}
_IDENTITIES = ("stop_gradient", "copy", "name", "optimization_barrier", "sharding_constraint")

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


def _integer_pow(graph: Graph, out: Tensor, x: Value, y: int) -> str:
    return graph.node("Pow", x, np.array(y, out.dtype))


def _round(graph: Graph, _: Tensor, x: Value, rounding_method: lax.RoundingMethod) -> Any:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return graph.node("Round", x)
    return graph.call(lambda x: lax.sign(x) * lax.floor(abs(x) + 0.5), x)


def _cast(graph: Graph, out: Tensor, x: Value | str, **_: Any) -> Value | str:
    if getattr(x, "dtype", None) is out.dtype:
        return x
    return graph.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(out.dtype))


def _select_n(graph: Graph, out: Tensor, which: Value, *cases: Value) -> Any:
    if which.dtype != bool:
        first, *others = cases
        for number, case in enumerate(others, start=1):
            (first,) = graph.call(
                lambda i, *xs, n=number: lax.select(i == n, *xs), which, case, first
            )
        return first
    if out.dtype == bool:  # ONNX Runtime's Where takes no booleans.
        return graph.call(lambda p, no, yes: (p & yes) | (~p & no), which, *cases)
    return _elementwise("Where", graph, out, which, cases[1], cases[0])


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
    counted = _cast(graph, out, graph.node("Range", np.int64(0), end, np.int64(1)))
    return _broadcast(graph, out, Tensor(str(counted), (length,), out.dtype), [dimension])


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


def _pad(graph: Graph, _: Tensor, x: Value, fill: Value, padding_config: Any) -> Any:
    before, after, between = zip(*padding_config, strict=True)
    if not any(between):
        return graph.node("Pad", x, graph.lengths(before + after), fill)

    def spread(x: Array, fill: Array) -> Array:
        """Each item gets its gap along a new axis, which is then merged into the old one."""
        for axis in np.flatnonzero(between).tolist():
            gaps = [(0, between[axis] * (i == axis + 1), 0) for i in range(x.ndim + 1)]
            x = lax.collapse(lax.pad(lax.expand_dims(x, [axis + 1]), fill, gaps), axis, axis + 2)
        return lax.pad(x, fill, [(low, high - gap, 0) for low, high, gap in padding_config])

    return graph.call(spread, x, fill)


def _reduce(operator: str, graph: Graph, _: Tensor, x: Value, axes: Any, **__: Any) -> str:
    return graph.node(operator, x, graph.lengths(axes), keepdims=0, noop_with_empty_axes=1)


def _position(operator: str, graph: Graph, out: Tensor, x: Value, axes: Any, **_: Any) -> Any:
    return _cast(graph, out, graph.node(operator, x, axis=axes[0], keepdims=0))


def _dot(graph: Graph, out: Tensor, x: Value, y: Value, dimension_numbers: Any, **_: Any) -> Value:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free = [axis for axis in range(x.ndim) if axis not in (*x_summed, *x_batch)]
    y_free = [axis for axis in range(y.ndim) if axis not in (*y_summed, *y_batch)]
    x = graph.grouped(x, *([axis] for axis in x_batch), x_free, x_summed)
    y = graph.grouped(y, *([axis] for axis in y_batch), y_summed, y_free)
    product = graph.node("MatMul", _cast(graph, out, x), _cast(graph, out, y))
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


def _pool(kind: str, graph: Graph, out: Tensor, x: Value, **params: Any) -> Value:
    if {*params["base_dilation"], *params["window_dilation"]} != {1}:
        raise Untranslatable(f"reduce_window_{kind} with dilation")
    settings = params["window_dimensions"], params["window_strides"], params["padding"]
    windows = dict(enumerate(zip(*settings, strict=True)))
    if not (pooled := [axis for axis in windows if windows[axis] != (1, 1, (0, 0))]):
        return x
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


RULES: dict[str, Rule] = {
    **{name: partial(_elementwise, operator) for name, operator in _ELEMENTWISE.items()},
    **{name: partial(_logical, name.title()) for name in ("and", "or", "xor", "not")},
    **{name: partial(_reduce, operator) for name, operator in _REDUCTIONS.items()},
    **{name: partial(_derived, function) for name, function in _DERIVED.items()},
    **dict.fromkeys(_IDENTITIES, lambda graph, out, *xs, **_: list(xs)),
    "sub": _sub,
    "max": _max,
    "rem": lambda graph, out, x, y: graph.node("Mod", x, y, fmod=1),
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
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "cumsum": lambda graph, out, x, axis, reverse: graph.node(
        "CumSum", x, np.int64(axis), reverse=int(reverse)
    ),
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_max": partial(_pool, "max"),
    "reduce_window_sum": partial(_pool, "sum"),
}
