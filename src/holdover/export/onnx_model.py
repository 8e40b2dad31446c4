"""An inference pass as an ONNX model, and the check that ONNX Runtime computes the same."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
from onnx import helper

from holdover.core import jaxprs
from holdover.core.task import Variables
from holdover.errors import RunError, UserError, blame
from holdover.export.files import Inference
from holdover.export.graph import Graph, Tensor, Untranslatable
from holdover.export.operators import OPSET, RULES

TOLERANCE = 1e-4  # This is relative to an output's largest value, where that is above 1.
_PRIMES = (10007, 10009, 10037, 10039)  # Each is a batch size to trace at.
_LARGEST = 2**31 - 2**24  # bytes of weights; a protocol buffer holds 2 GiB
_OTHERWISE = "a .safetensors file of the weights can still be exported"
_log = logging.getLogger(__name__)

_Batches = dict[str, np.ndarray]
_Function = Callable[[Variables, Any], Mapping[str, Any]]


def write(
    inference: Inference, variables: Variables, metadata: dict[str, str], path: Path
) -> float:
    """Writes the model, runs the file, and returns its largest difference from JAX."""
    function, given = inference.function, inference.examples
    if not isinstance(given, Mapping):
        function, given = _of_one(inference), {inference.input: given}
    examples = {name: np.asarray(jnp.asarray(batch)) for name, batch in given.items()}
    if not (examples and all(batch.ndim and len(batch) for batch in examples.values())):
        raise UserError("Inference: examples must be a batch of one input or more")
    if sum(leaf.nbytes for leaf in jax.tree.leaves(variables)) > _LARGEST:
        raise UserError(f"an ONNX file holds 2 GB at most; {_OTHERWISE}")
    model = helper.make_model(
        _graph(function, variables, examples),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=8,  # This is the oldest that has the opset, so that older runtimes open it.
        producer_name="holdover",
        producer_version=version("holdover"),
    )
    helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())
    return _check(model, path, function, variables, examples)


def _of_one(inference: Inference) -> _Function:
    return lambda variables, inputs: inference.function(variables, inputs[inference.input])


def _graph(function: _Function, variables: Variables, examples: _Batches) -> onnx.GraphProto:
    lengths = {n for leaf in jax.tree.leaves((variables, examples)) for n in leaf.shape if n}
    batch = next(prime for prime in _PRIMES if all(n % prime for n in lengths))
    inputs = [Tensor(name, (batch, *x.shape[1:]), x.dtype) for name, x in examples.items()]
    graph, names = Graph(inputs, RULES), []

    def listed(*traced: jax.Array) -> list[jax.Array]:
        by_name = dict(zip(examples, traced, strict=True))
        with blame("the inference function"):
            outputs = function(jax.tree.map(jnp.asarray, variables), by_name)
        names.extend(_names_of(outputs, examples))
        return list(outputs.values())

    try:
        values = graph.call(listed, *inputs)
        return graph.finish(dict(zip(names, values, strict=True)))
    except Untranslatable as error:
        raise UserError(
            f"the model uses JAX's {error}, which Holdover cannot write as ONNX; {_OTHERWISE}"
        ) from None


def _names_of(outputs: Any, inputs: _Batches) -> list[str]:
    is_named = isinstance(outputs, Mapping) and all(
        isinstance(name, str) and name not in ("", *inputs) and hasattr(value, "shape")
        for name, value in outputs.items()
    )
    if not (is_named and outputs):
        raise UserError(
            "Inference: the function must return arrays by names other than the input's, "
            'such as {"logits": logits}'
        )
    return list(outputs)


def _check(
    model: onnx.ModelProto,
    path: Path,
    function: _Function,
    variables: Variables,
    examples: _Batches,
) -> float:
    """Runs the file at two batch sizes, to show that it does not depend on the traced one."""
    count = max(2, *map(len, examples.values()))
    batch = {name: np.resize(x, (count, *x.shape[1:])) for name, x in examples.items()}
    first = {name: x[:1] for name, x in batch.items()}
    expected = _reference(function, variables, batch)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised, and need not be printed too.
    with _explaining(model, UserError, "for the types or settings that the model gives it"):
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    with _explaining(model, RunError, "at another batch size; is an array made for one size?"):
        found = [session.run(list(expected), inputs) for inputs in (batch, first)]
    largest = 0.0
    for (name, wanted), all_rows, first_row in zip(expected.items(), *found, strict=True):
        if np.isnan(wanted).any():
            raise RunError(f"the model's {name} is NaN, so nothing was exported")
        gap = max(_gap(all_rows, wanted), _gap(first_row, wanted[:1] if wanted.ndim else wanted))
        if not gap <= TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=1):
            raise RunError(
                f"in ONNX Runtime the model's {name} is off by {gap:.2g}, so nothing was "
                "exported; does one row's result depend on the others in its batch?"
            )
        largest = max(largest, gap)
    return largest


@contextmanager
def _explaining(model: onnx.ModelProto, kind: type[Exception], why: str) -> Iterator[None]:
    """ONNX Runtime's errors speak of its own source, so only the operator's name is kept."""
    try:
        yield
    except Exception as error:  # Its exceptions share no other base.
        words = set(re.findall(r"\w+", str(error)))
        nodes = (node for node in model.graph.node if words & {node.name, node.op_type})
        operator = next((f"the operator {node.op_type}" for node in nodes), "an operator")
        raise kind(
            f"nothing was exported, since ONNX Runtime cannot run {operator} {why}"
        ) from error


def _reference(function: _Function, variables: Variables, batch: _Batches) -> dict[str, np.ndarray]:
    """What JAX computes. A model in half precision is computed in float32, as the file does."""
    own = jax.jit(function)(variables, batch)
    own = {name: np.asarray(value, np.float64) for name, value in own.items()}
    jaxpr = jax.make_jaxpr(partial(function, jax.tree.map(jnp.asarray, variables)))(batch)
    if not jaxprs.has_half_precision(jaxpr):
        return own
    values = jax.jit(lambda x: jaxprs.interpret(jaxpr, jax.tree.leaves(x), jaxprs.evaluate))(batch)
    wide = {name: np.asarray(x, np.float64) for name, x in zip(own, values, strict=True)}
    _log.warning(
        "the run computes in half precision and the file in float32, so their outputs differ by "
        "up to %.2g on the inputs of the check",
        max(_gap(own[name], wide[name]) for name in own),
    )
    return wide


def _gap(found: np.ndarray, wanted: np.ndarray) -> float:
    """The largest difference. Equal infinities have none; a NaN or another shape is infinite."""
    if found.shape != wanted.shape or np.isnan(found).any():
        return np.inf
    differs = found != wanted
    return float(np.abs(found[differs] - wanted[differs]).max(initial=0))
