"""What a step costs: XLA's own counts, corrected where they are known to be wrong.

XLA counts a loop's body once and a conditional's costlier branch always. Both are found in the
jaxpr, compiled alone, and weighted by how often they run.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from holdover.machine.devices import siblings

_KERNEL = re.compile(r" (?:fusion|custom-call|call|dot|convolution|copy|sort|scatter|gather)\(")
_CONTROL = re.compile(r"(?:body|condition|true_computation|false_computation)=%([\w.-]+)")
_BRANCHES = re.compile(r"branch_computations=\{(.*?)\}")


class Cost(NamedTuple):
    flops: float  # of the algorithms that the device runs
    written_flops: float  # of the products and direct convolutions that the model's code asks for
    bytes: float  # that kernels read and write, from whichever level of memory
    kernels: float


def cost_of(traced: Any, compiled: Any, *, branch_share: float = 1.0, devices: int = 1) -> Cost:
    """The cost of one call on one device.

    XLA counts a gather as reading all of its operand, so trace with large tables cut down.

    Args:
        traced: The traced step.
        compiled: The same step, compiled.
        branch_share: The fraction of calls in which a `lax.cond` takes its costlier branch.
        devices: How many devices divide the work.
    """
    counts = _counts(compiled) + _uncounted(traced.jaxpr, branch_share) / devices
    flops, moved, kernels = counts.tolist()
    written = written_flops(traced.jaxpr, branch_share) / devices
    if "custom-call(" in compiled.as_text() and siblings()[0].platform != "cpu":
        flops = max(flops, written)  # XLA may not see into a call of cuBLAS or cuDNN
    return Cost(flops, written, moved, kernels)


def written_flops(jaxpr: Any, branch_share: float = 1.0) -> float:
    """Counts two FLOPs for each multiply-add of a product or a direct convolution."""
    total = 0.0
    for equation in _equations(jaxpr):
        name, params = equation.primitive.name, equation.params
        if name == "dot_general":
            left, out = _shape(equation.invars[0]), _shape(equation.outvars[0])
            summed = [left[axis] for axis in params["dimension_numbers"][0][0]]
            total += 2 * math.prod(out) * math.prod(summed)
        elif name == "conv_general_dilated":
            total += 2 * _convolution_multiplies(equation)
        elif name == "scan":
            total += params["length"] * written_flops(params["jaxpr"], branch_share)
        elif name == "cond":
            each = [written_flops(branch, branch_share) for branch in params["branches"]]
            total += branch_share * max(each) + (1 - branch_share) * min(each)
    return total


def kernel_count(hlo: str) -> int:
    """The operations that are launched one by one, with each loop and branch taken once."""
    bodies = dict(re.findall(r"^((?:ENTRY|%[\w.-]+)) .*?\{\n(.*?)^\}", hlo, re.M | re.S))

    def count(name: str) -> int:
        body = bodies.get(name, "")
        branches = [names.split(", ") for names in _BRANCHES.findall(body)]
        inner = sum(count(f"%{callee}") for callee in _CONTROL.findall(body))
        return len(_KERNEL.findall(body)) + inner + sum(max(map(count, b)) for b in branches)

    return count("ENTRY")


def _counts(compiled: Any) -> np.ndarray:
    found = compiled.cost_analysis() or {}
    counts = found.get("flops", 0), found.get("bytes accessed", 0), kernel_count(compiled.as_text())
    return np.maximum(counts, 0.0)  # XLA says -1 for "unknown"


def _counts_alone(jaxpr: Any) -> np.ndarray:
    shapes = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in jaxpr.in_avals]
    return _counts(jax.jit(jaxpr_as_fun(jaxpr)).lower(*shapes).compile())


def _uncounted(jaxpr: Any, branch_share: float) -> np.ndarray:
    """The correction to XLA's counts, which is negative where a branch is often skipped."""
    total = np.zeros(3)
    for equation in _equations(jaxpr):
        name, params = equation.primitive.name, equation.params
        if name == "scan":
            length, unroll = params["length"], params["unroll"] or params["length"]
            total += length * _uncounted(params["jaxpr"], branch_share)
            if length > unroll:
                total += (length - unroll - length % unroll) * _counts_alone(params["jaxpr"])
        elif name == "cond":
            cheap, *_, costly = sorted(params["branches"], key=written_flops)
            total += branch_share * _uncounted(costly, branch_share)
            if branch_share < 1 and written_flops(costly):
                total -= (1 - branch_share) * (_counts_alone(costly) - _counts_alone(cheap))
    return total


def _equations(jaxpr: Any) -> Iterator[JaxprEqn]:
    """The equations, with calls inlined. Of code that varies by platform, it takes the default."""
    for equation in jaxpr.eqns:
        params = equation.params
        inner = [value for value in params.values() if isinstance(value, Jaxpr | ClosedJaxpr)]
        if params.get("branches_platforms"):
            yield from _equations(params["branches"][-1])
        elif equation.primitive.name == "scan" or not inner:
            yield equation
        else:
            for called in inner:
                yield from _equations(called)


def _convolution_multiplies(equation: JaxprEqn) -> int:
    """Leaves out multiplications by padding and by a dilation's gaps, common in gradients."""
    params = equation.params
    arrays = (*equation.invars, *equation.outvars)
    (_, _, *image), (_, inputs, *window), (batch, outputs, *result) = (
        [_shape(array)[axis] for axis in order]
        for array, order in zip(arrays, params["dimension_numbers"], strict=True)
    )
    total = batch * inputs * outputs
    for axis, length in enumerate(image):
        starts = np.arange(result[axis]) * params["window_strides"][axis]
        taps = np.arange(window[axis]) * params["rhs_dilation"][axis] - params["padding"][axis][0]
        pixels = np.arange(length) * params["lhs_dilation"][axis]
        total *= int(np.isin(starts[:, None] + taps, pixels).sum())
    return total


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape
