"""An ONNX graph that grows as a jaxpr is read.

The jaxpr is traced at a batch size that is a large prime, so a length that this prime divides is a
multiple of the batch size. JAX's symbolic shapes would refuse code as plain as `len(x)`.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from holdover.core import jaxprs

_REFUSED = "holdover.refused"  # the domain of the nodes that stand in for what has no translation


@dataclass(frozen=True)
class Tensor:
    """A value that depends on the graph's input. All other values are arrays."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


Value = Any  # a Tensor or an array
Rule = Callable[..., Any]  # of (graph, the first output's type, *inputs, **parameters)


class Untranslatable(Exception):
    """Raised by a rule for a form of its primitive that it does not cover, which it names."""


class Graph:
    """Collects nodes and constants.

    Args:
        inputs: The graph's inputs, whose first length is the prime.
        rules: For each primitive's name, a function that adds its nodes. It returns the name of the
            last one's output or a value, or for several outputs a list of them.
    """

    def __init__(self, inputs: Sequence[Tensor], rules: Mapping[str, Rule]) -> None:
        self._inputs, self._input, self._rules = inputs, inputs[0], rules
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self.before_broadcast: dict[str, Value] = {}
        self.fills_with_nan = False  # whether an index out of range can have put a NaN in it

    def call(self, function: Callable[..., Any], *inputs: Value) -> list[Value]:
        """Adds what a JAX function computes. It sees the inputs that are arrays as they are."""
        tensors = [x for x in inputs if isinstance(x, Tensor)]

        def of_tensors(*traced: jax.Array) -> Any:
            left = iter(traced)
            return function(*(next(left) if isinstance(x, Tensor) else x for x in inputs))

        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in tensors]
        return jaxprs.interpret(jax.make_jaxpr(of_tensors)(*types), tensors, self._apply)

    def node(self, operator: str, *inputs: Value | str, **attributes: Any) -> str:
        """Adds one node, and returns the name of its output."""
        name = f"{operator}_{len(self._nodes)}"
        names = list(map(self._name_of, inputs))
        self._nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def grows(self, length: int) -> bool:
        """Whether a length is a multiple of the batch size."""
        return length != 0 and length % self._input.shape[0] == 0

    def lengths(self, lengths: Iterable[int]) -> Value | str:
        """A vector of lengths, in which the multiples of the batch size follow the input."""
        fixed = np.array(list(lengths), np.int64)
        times = np.where([self.grows(n) for n in fixed], fixed // self._input.shape[0], 0)
        if not times.any():
            return fixed
        growing = self.node("Mul", self.node("Shape", self._input, end=1), times)
        return self.node("Add", growing, np.where(times, 0, fixed))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if x.shape == tuple(shape) or not isinstance(x, Tensor):
            return x if isinstance(x, Tensor) else np.reshape(x, shape)
        is_inferred = sum(map(self.grows, shape)) == 1
        lengths = [-1 if is_inferred and self.grows(n) else n for n in shape]
        return Tensor(self.node("Reshape", x, self.lengths(lengths)), tuple(shape), x.dtype)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        order = list(map(int, order))
        if order == sorted(order) or not isinstance(x, Tensor):
            return x if isinstance(x, Tensor) else np.transpose(x, order)
        shape = tuple(x.shape[axis] for axis in order)
        return Tensor(self.node("Transpose", x, perm=order), shape, x.dtype)

    def grouped(self, x: Value, *groups: Sequence[int]) -> Value:
        """`x` with one axis for each group of its axes."""
        shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
        return self.reshape(self.transpose(x, [axis for group in groups for axis in group]), shape)

    def finish(self, outputs: Mapping[str, Value]) -> onnx.GraphProto:
        """The nodes that the outputs need. Raises Untranslatable if one of them is a stand-in."""
        ends = [helper.make_node("Identity", [self._name_of(x)], [n]) for n, x in outputs.items()]
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes + ends):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        if refused := {node.op_type for node in nodes if node.domain == _REFUSED}:
            raise Untranslatable(", ".join(sorted(refused)))
        return helper.make_graph(
            nodes[::-1],
            "holdover",
            [self._declared(each.name, each) for each in self._inputs],
            [self._declared(name, x) for name, x in outputs.items()],
            [numpy_helper.from_array(x, n) for n, x in self._constants.items() if n in needed],
        )

    def _apply(self, equation: Any, inputs: list[Value], params: dict[str, Any]) -> Sequence[Value]:
        name = equation.primitive.name
        types = [Tensor("", v.aval.shape, jaxprs.widened(v.aval.dtype)) for v in equation.outvars]
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        if not tensors and not any(self.grows(n) for out in types for n in out.shape):
            # What depends on the weights alone is computed now, whatever its primitive.
            return jaxprs.evaluate(equation, inputs, params)
        try:
            if name not in self._rules or not all(isinstance(t.dtype, np.dtype) for t in types):
                raise Untranslatable(name)
            found = self._rules[name](self, types[0], *inputs, **params)
        except Untranslatable as error:
            # It is refused only at the end, since the outputs may not depend on it.
            found = [self.node(str(error), *tensors, domain=_REFUSED)] * len(types)
        return [
            Tensor(x, out.shape, out.dtype) if isinstance(x, str) else x
            for x, out in zip(found if isinstance(found, list) else [found], types, strict=True)
        ]

    def _name_of(self, x: Value | str) -> str:
        if isinstance(x, str | Tensor):
            return x if isinstance(x, str) else x.name
        # A constant is named by its content, so that an unrolled loop stores its weights once.
        array = np.asarray(x)
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        name = f"constant_{digest.hexdigest()[:16]}"
        self._constants[name] = array
        return name

    def _declared(self, name: str, x: Value) -> onnx.ValueInfoProto:
        batch = self._input.shape[0]
        shape = [f"{n // batch}*batch".removeprefix("1*") if self.grows(n) else n for n in x.shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)
