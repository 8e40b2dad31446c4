"""Calling any Flax module in training mode or out of it, whichever flag it takes."""

import dataclasses
import inspect
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from holdover.core.task import Variables
from holdover.errors import UserError
from holdover.trees import flatten

# The names under which modules ask for the mode, and the answer that each gets in training.
TRAINING_FLAGS = {
    **dict.fromkeys(("train", "training", "is_train", "is_training", "train_mode"), True),
    **dict.fromkeys(("deterministic", "use_running_average", "inference", "is_eval"), False),
}
_DROPOUT = " (dropout)"  # ends the name of such a layer in a list of layers
_log = logging.getLogger(__name__)


def call(method: Callable[..., Any], *inputs: Any, train: bool) -> Array:
    """Calls a bound module, or one of its methods, with each training flag that it takes."""
    names = inspect.signature(method).parameters
    flags = {name: train == yes for name, yes in TRAINING_FLAGS.items() if name in names}
    return method(*inputs, **flags)


def wanted_by(make: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `offered` that a function or a class takes, and that are not bound to it already."""
    inner = make.func if isinstance(make, partial) else make
    # NNX's metaclass hides the signature of a class's constructor.
    signature = inspect.signature(inner.__init__ if inspect.isclass(inner) else inner)
    names = signature.parameters.keys() - getattr(make, "keywords", {})
    return {name: value for name, value in offered.items() if name in names}


def fields_of(module: nn.Module) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(module)]
    return {name: getattr(module, name) for name in names if name not in ("parent", "name")}


def layers_stuck_in_eval(
    training_pass: Callable[[Variables], Variables], shapes: Variables
) -> list[str]:
    """The layers that a pass in training mode runs as in a test.

    Those are the ones with a `mean` and a `var` that it hands back untouched, and the dropouts
    that drop nothing. `training_pass` takes variables, and returns the collections that it leaves.
    """
    still: list[str] = []
    drops: dict[str, bool] = {}

    def watch(method: Callable[..., Any], inputs: Any, named: Any, context: Any) -> Any:
        output, layer = method(*inputs, **named), context.module
        if isinstance(layer, nn.Dropout) and layer.rate and inputs:
            name = ".".join(layer.path) + _DROPOUT
            drops[name] = drops.get(name, False) or output is not inputs[0]
        return output

    def trace(variables: Variables) -> None:
        before = flatten(variables.get("batch_stats", {}))
        after = flatten(training_pass(variables).get("batch_stats", {}))
        layers = [name.removesuffix("mean") for name in before if name.endswith(".mean")]
        for layer in (layer for layer in layers if f"{layer}var" in before):
            if after.get(f"{layer}mean", before[f"{layer}mean"]) is before[f"{layer}mean"]:
                still.append(layer.removesuffix("."))

    with nn.intercept_methods(watch):
        jax.eval_shape(trace, shapes)
    return still + [name for name, has_dropped in drops.items() if not has_dropped]


def check_training_mode(module: nn.Module, still: list[str], key: str, *, is_new: bool) -> None:
    """Refuses a user's module that would train in evaluation mode, for want of a known flag.

    `still` is what `layers_stuck_in_eval` found. A module that takes a flag may hold layers still
    on purpose, and a run that has begun must be able to go on, so neither is refused.
    """
    parameters = inspect.signature(module.__call__).parameters
    is_told = any(name in TRAINING_FLAGS for name in parameters)
    unknown = [name for name, p in parameters.items() if isinstance(p.default, bool)]
    unknown += [name for name in parameters if name in ("mode", "phase")]
    unknown += [name for name in fields_of(module) if name in TRAINING_FLAGS]
    statistics = [name for name in still if not name.endswith(_DROPOUT)]
    if statistics:
        fault = f"the batch statistics of {', '.join(statistics[:3])} never move in training"
    elif still and unknown and not is_told:
        fault = f"`{unknown[0]}` is the same in training and in tests, so {still[0]} drops nothing"
    else:
        return
    if is_new and not is_told:
        raise UserError(
            f"{key}: {fault}; give {type(module).__name__}.__call__ an argument `train`, "
            "and pass it to its layers"
        )
    _log.warning("%s: %s", key, fault)


def count_parameters(params: Any) -> int:
    """How many numbers a tree of arrays holds. Their shapes will do in their place."""
    return sum(leaf.size for leaf in jax.tree.leaves(params))
