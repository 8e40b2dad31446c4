"""Reading a jaxpr as a flat sequence of primitives in float32.

An agent's NumPy policy and the ONNX export are its two back ends. Calls are inlined, loops of a
fixed length are unrolled, and of code that depends on the platform the plain branch is taken,
which leaves out the fast paths for the CPU.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

# It takes an equation, the values of its inputs and its parameters, and returns its outputs.
Apply = Callable[[Any, list[Any], dict[str, Any]], Sequence[Any]]
Keeps = Callable[[Any, list[Any]], bool]  # of an equation and the values of its inputs

CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_HALF = (np.dtype(jnp.bfloat16), np.dtype(np.float16))


def interpret(
    jaxpr: Any, inputs: Sequence[Any], apply: Apply, keeps: Keeps = lambda *_: False
) -> list[Any]:
    """The outputs of a jaxpr. `apply` computes each primitive, and each call that `keeps` names."""
    consts, jaxpr = getattr(jaxpr, "consts", ()), getattr(jaxpr, "jaxpr", jaxpr)
    values = dict(zip(jaxpr.constvars, map(_in_float32, consts), strict=True))
    values.update(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Any:
        if isinstance(atom, core.Literal):
            aval: Any = atom.aval
            return np.asarray(atom.val, widened(aval.dtype))
        return values[atom]

    for equation in jaxpr.eqns:
        if equation.outvars:  # One without, such as a `jax.debug.print`, changes no result.
            outputs = _outputs(equation, list(map(read, equation.invars)), apply, keeps)
            values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def evaluate(equation: Any, inputs: list[Any], params: dict[str, Any]) -> Sequence[Any]:
    """The `Apply` that computes with JAX."""
    outputs = equation.primitive.bind(*inputs, **params)
    return outputs if equation.primitive.multiple_results else [outputs]


def widened(dtype: Any) -> Any:
    """ONNX Runtime has few kernels for half precision on a CPU, so the file computes in float32."""
    return np.dtype(np.float32) if isinstance(dtype, np.dtype) and dtype in _HALF else dtype


def has_half_precision(jaxpr: Any) -> bool:
    """Whether any value in it, or in a jaxpr inside it, is a bfloat16 or a float16."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    atoms = (atom for equation in jaxpr.eqns for atom in (*equation.invars, *equation.outvars))
    dtypes = {getattr(atom.aval, "dtype", None) for atom in atoms}
    return any(widened(dtype) is not dtype for dtype in dtypes) or any(
        has_half_precision(inner)
        for equation in jaxpr.eqns
        for inner in core.jaxprs_in_params(equation.params)
    )


def nested(jaxpr: Any) -> Iterator[Any]:
    """A jaxpr, and then each one that lies inside it, at any depth."""
    yield jaxpr
    for equation in jaxpr.eqns:
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from nested(inner)


def constants_of(jaxpr: Any) -> Iterator[Any]:
    """The arrays that a traced function, or one that it calls, has closed over."""
    for each in nested(jaxpr):
        yield from getattr(each, "consts", ())


def _outputs(equation: Any, inputs: list[Any], apply: Apply, keeps: Keeps) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if keeps(equation, inputs):
        return apply(equation, inputs, params)
    if name in CALLS:
        return interpret(params.get("jaxpr") or params["call_jaxpr"], inputs, apply, keeps)
    if None in (platforms := params.get("branches_platforms") or ()):
        return interpret(params["branches"][platforms.index(None)], inputs[1:], apply, keeps)
    if name in _WITHOUT_CONTROL_FLOW:
        types = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in equation.invars]
        flat = jax.make_jaxpr(partial(_WITHOUT_CONTROL_FLOW[name], equation))(*types)
        return interpret(flat, inputs, apply, keeps)
    return apply(equation, inputs, {key: widened(value) for key, value in params.items()})


def _unrolled(scan: Any, *inputs: jax.Array) -> list[jax.Array]:
    """A scan takes constants, carries and sequences, and gives carries and sequences."""
    body, order = scan.params["jaxpr"], -1 if scan.params["reverse"] else 1
    # A sequence is what has one more axis outside the body than inside it.
    sequences = [x for x, inner in zip(inputs, body.in_avals, strict=True) if x.ndim > inner.ndim]
    results = zip(scan.outvars, body.out_avals, strict=True)
    carries = sum(outer.aval.ndim == inner.ndim for outer, inner in results)
    whole = inputs[: len(inputs) - len(sequences)]
    constants, carry = whole[: len(whole) - carries], whole[len(whole) - carries :]
    steps = []
    for step in range(scan.params["length"])[::order]:
        items = [lax.index_in_dim(x, step, keepdims=False) for x in sequences]
        outputs = core.jaxpr_as_fun(body)(*constants, *carry, *items)
        carry = outputs[:carries]
        steps.append(outputs[carries:])
    return [*carry, *(jnp.stack(items[::order]) for items in zip(*steps, strict=True))]


def _selected(cond: Any, index: jax.Array, *inputs: jax.Array) -> list[jax.Array]:
    """Computes every branch, and keeps the outputs of one."""
    outputs = [core.jaxpr_as_fun(branch)(*inputs) for branch in cond.params["branches"]]
    return [lax.select_n(index, *cases) for cases in zip(*outputs, strict=True)]


def _in_float32(array: Any) -> Any:
    dtype = widened(array.dtype)
    return array if dtype is array.dtype else np.asarray(array, dtype)


_WITHOUT_CONTROL_FLOW: dict[str, Callable[..., Any]] = {"scan": _unrolled, "cond": _selected}
