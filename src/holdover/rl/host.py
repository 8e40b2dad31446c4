"""A policy's JAX function, evaluated in NumPy.

A simulator asks for one action at a time. Between two of its steps a compiled call takes several
times as long as NumPy does, and with overlap it would queue behind the learner. So the function is
traced once, and its jaxpr becomes a list of NumPy calls. All floats are at least float32.
"""

import operator
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from holdover.core import jaxprs
from holdover.core.randomness import is_key
from holdover.core.task import Variables

Act = Callable[[np.ndarray, np.random.Generator], np.ndarray]

_OBSERVATION, _GENERATOR = 0, 1  # The first two registers. The variables' leaves follow them.


class _Step(NamedTuple):
    function: Callable[..., Any] | None  # None if the operation has no translation into NumPy.
    inputs: tuple[int, ...]
    output: int
    is_draw: bool = False


@dataclass
class Program:
    """Steps that each read some registers and write a new one."""

    registers: list[Any]
    steps: list[_Step] = field(default_factory=list)
    result: int = 0

    def bind(self, variables: Variables) -> Act:
        """Copies the variables that are used, and does once what depends on them alone."""
        registers, varying, steps = list(self.registers), {_OBSERVATION, _GENERATOR}, []
        used = {self.result, *(index for step in self.steps for index in step.inputs)}
        for index, leaf in enumerate(jax.tree.leaves(variables), _GENERATOR + 1):
            if index in used:
                registers[index] = _on_host(leaf)
        for function, inputs, output, _ in self.steps:
            assert function
            if varying.isdisjoint(inputs):
                registers[output] = function(*(registers[index] for index in inputs))
            else:
                varying.add(output)
                steps.append((function, _getter(inputs), output))

        def act(observation: np.ndarray, generator: np.random.Generator) -> np.ndarray:
            values: list[Any] = [observation, generator, *registers[_GENERATOR + 1 :]]
            for function, arguments, output in steps:
                values[output] = function(*arguments(values))
            return values[self.result]

        return act

    def add(self, equation: JaxprEqn, values: list[Any], params: dict[str, Any]) -> list[int]:
        """Appends an equation, and returns the registers of its outputs."""
        inputs, outputs = tuple(map(self.register, values)), equation.outvars
        if inputs[:1] == (_GENERATOR,):
            # The episode's generator stands in for the key, and for each key derived from it.
            if all(is_key(output.aval) for output in outputs):
                return [_GENERATOR] * len(outputs)
            if params.get("name") in _DRAWS:
                draw = partial(_DRAWS[params["name"]], _type_of(outputs[0]).shape)
                return [self._step(draw, inputs, is_draw=True)]
        if _changes_nothing(equation):
            return list(inputs)
        is_possible = _GENERATOR not in inputs
        return [
            self._step(_in_numpy(equation, index) if is_possible else None, inputs)
            for index in range(len(outputs))
        ]

    def register(self, value: Any) -> int:
        """A plain integer is a register already, and an array is a constant that gets one."""
        if type(value) is int:
            return value
        if is_key(value):
            return self._step(None, ())
        self.registers.append(_on_host(value))
        return len(self.registers) - 1

    def _step(self, function: Any, inputs: tuple[int, ...], *, is_draw: bool = False) -> int:
        self.registers.append(None)
        self.steps.append(_Step(function, inputs, len(self.registers) - 1, is_draw))
        return self.steps[-1].output


def _stays_whole(equation: JaxprEqn, inputs: list[Any]) -> bool:
    """A call is opened up unless it only draws or derives keys. A loop is left to the compiler."""
    if equation.primitive.name not in jaxprs.CALLS:
        return True
    of_the_key = any(type(first) is int and first == _GENERATOR for first in inputs[:1])
    gives_keys = all(is_key(output.aval) for output in equation.outvars)
    return of_the_key and (gives_keys or equation.params.get("name") in _DRAWS)


def translate(act: Callable[..., Any], variables: Variables, size: int) -> Program | None:
    """`act(variables, observation, key)` as a program, or None where it has to stay compiled.

    `variables` need hold no data, and `size` is the length of an observation.
    """
    observation, key = jax.ShapeDtypeStruct((size,), jnp.float32), jax.eval_shape(jax.random.key, 0)
    with nn.intercept_methods(_two_pass_layer_norm):
        jaxpr = jax.make_jaxpr(lambda x, key, v: act(v, x, key))(observation, key, variables)
    program = Program([None] * len(jaxpr.in_avals))
    (result,) = jaxprs.interpret(jaxpr, range(len(jaxpr.in_avals)), program.add, _stays_whole)
    program.result = program.register(result)
    needed = {program.result}
    for step in reversed(program.steps):
        needed.update(step.inputs if step.output in needed else ())
    program.steps = [step for step in program.steps if step.output in needed]
    # Two draws may share a key on purpose, which one generator could not reproduce.
    is_faithful = sum(step.is_draw for step in program.steps) <= 1
    return program if is_faithful and all(step.function for step in program.steps) else None


def _two_pass_layer_norm(call: Any, arguments: Any, options: Any, context: Any) -> Any:
    """Traces a LayerNorm by the textbook's formula, which takes half of Flax's NumPy calls."""
    layer = context.module
    is_plain = type(layer) is nn.LayerNorm and context.method_name == "__call__" and not options
    if not (is_plain and layer.use_scale and layer.use_bias) or (
        (layer.reduction_axes, layer.feature_axes) != (-1, -1)
    ):
        return call(*arguments, **options)
    x, params = arguments[0].astype(jnp.float32), layer.variables["params"]

    def mean(values: jax.Array) -> jax.Array:
        return values.sum(-1, keepdims=x.ndim > 1) / x.shape[-1]

    x = x - mean(x)
    y = x / jnp.sqrt(mean(x * x) + layer.epsilon) * params["scale"] + params["bias"]
    return y.astype(layer.dtype or y.dtype)


def _getter(indices: tuple[int, ...]) -> Callable[[list[Any]], Any]:
    """Picks a step's arguments, always as a sequence."""
    first, *others = indices
    return operator.itemgetter(*indices if others else [slice(first, first + 1)])


def _on_host(value: Any) -> Any:
    return np.array(value, np.float32 if _is_float(value) else None)[()]


def _type_of(atom: Any) -> jax.ShapeDtypeStruct:
    return atom.aval


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jnp.floating)


def _changes_nothing(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name == "convert_element_type":
        return all(_is_float(atom.aval) for atom in (*equation.invars, *equation.outvars))
    return name in ("stop_gradient", "copy", "copy_p")


def _in_numpy(equation: JaxprEqn, index: int) -> Callable[..., Any] | None:
    """The NumPy function that computes output `index` of the equation."""
    name, params = equation.primitive.name, equation.params
    inputs, out = list(map(_type_of, equation.invars)), _type_of(equation.outvars[index])
    match name:
        case "div" if not _is_float(out):  # XLA rounds towards zero, unlike NumPy.
            return None
        case "reduce_sum" | "reduce_max" | "reduce_min":
            ufunc = {"reduce_sum": np.add, "reduce_max": np.maximum, "reduce_min": np.minimum}[name]
            return partial(ufunc.reduce, axis=tuple(params["axes"]))
        case "argmax" | "argmin":
            return partial(getattr(np, name), axis=params["axes"][0])
        case "integer_pow":
            return lambda x: x ** params["y"]
        case "convert_element_type":
            return operator.methodcaller("astype", np.float32 if _is_float(out) else out.dtype)
        case "reshape" | "squeeze" if name == "squeeze" or params["dimensions"] is None:
            return operator.methodcaller("reshape", out.shape)
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], inputs[0].shape, strict=True))
            shape = tuple(sizes.get(axis, 1) for axis in range(out.ndim))
            if shape == out.shape:
                return operator.methodcaller("reshape", shape)
            return lambda x: np.broadcast_to(x.reshape(shape), out.shape)
        case "transpose":
            return operator.methodcaller("transpose", params["permutation"])
        case "concatenate":
            return lambda *parts: np.concatenate(parts, params["dimension"])
        case "slice":
            ends = params["start_indices"], params["limit_indices"]
            strides = params["strides"] or [1] * out.ndim
            return operator.itemgetter(tuple(map(slice, *ends, strides)))
        case "split":
            start = sum(params["sizes"][:index])
            window = slice(start, start + params["sizes"][index])
            return operator.itemgetter((*[slice(None)] * params["axis"], window))
        case "select_n" if inputs[0].dtype == bool:
            return lambda which, if_false, if_true: np.where(which, if_true, if_false)
        case "dot_general":
            # `@` would wake the threads of BLAS, which compete with the learner for the cores.
            left, right = inputs
            return partial(np.einsum, _subscripts(left, right, params["dimension_numbers"]))
    return _ELEMENTWISE.get(name)


def _subscripts(left: Any, right: Any, dimensions: Any) -> str:
    (left_summed, right_summed), (left_batch, right_batch) = dimensions
    ours, theirs = string.ascii_lowercase[: left.ndim], list(string.ascii_uppercase[: right.ndim])
    for one, other in zip((*left_summed, *left_batch), (*right_summed, *right_batch), strict=True):
        theirs[other] = ours[one]
    kept = [ours[axis] for axis in left_batch] + [letter for letter in ours if letter not in theirs]
    return f"{ours},{''.join(theirs)}->{''.join(kept + [x for x in theirs if x.isupper()])}"


_OPERATORS = ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge")
_UFUNCS = ("exp", "expm1", "log", "log1p", "sqrt", "square", "sin", "cos", "tanh")
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    **{name: getattr(np, name) for name in _UFUNCS},
    "div": operator.truediv,
    "max": np.maximum,
    "min": np.minimum,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: (1 + np.tanh(x / 2)) / 2,
}
# JAX's samplers are known by the names of their jitted functions. Under any other name a sampler
# is opened up, is found to need random bits, and so stays compiled.
_DRAWS: dict[str, Callable[..., Any]] = {
    "_normal": lambda shape, generator: generator.normal(size=shape),
    # Its bounds come in either order, since JAX sorts those that are passed by keyword.
    "_uniform": lambda shape, generator, one, other: generator.uniform(
        np.minimum(one, other), np.maximum(one, other), shape
    ),
}
