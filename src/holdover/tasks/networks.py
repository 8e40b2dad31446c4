"""From the `model` section to a Flax module."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn

from holdover.config import user_code
from holdover.config.schema import Given, Own
from holdover.errors import UserError, blame
from holdover.tasks.spec import Objects, given


def network_for(
    config: Any, objects: Objects, built_in: Callable[[], nn.Module], num_classes: int
) -> nn.Module:
    """The object that was passed in, the user's `_target_`, or else `built_in()`."""
    if isinstance(config.model, Given):
        network = given(objects, "model")
    elif isinstance(config.model, Own):
        network = _own(config.model, num_classes)
    else:
        network = built_in()
    if config.precision != "fp32":
        if "dtype" not in _fields(network):
            raise UserError(f"precision={config.precision}: give your module a field `dtype`")
        network = network.clone(dtype=config.dtype)
    try:
        hash(network)
    except TypeError as error:
        raise UserError("model: its fields must be hashable; use tuples for lists") from error
    return network


def record_model(network: Any, _section: dict[str, Any]) -> dict[str, Any]:
    fields = {name: user_code.name_of(value) for name, value in _fields(_checked(network)).items()}
    return {"given": type(network).__qualname__, **fields}


def _own(section: Own, classes: int) -> nn.Module:
    make = user_code.function(section, "model")
    with blame(f"model._target_: {section.target}"):
        wants = "num_classes" in inspect.signature(make).parameters
        is_told = "num_classes" in (section.model_extra or {})
        network = _checked(make(num_classes=classes) if wants and not is_told else make())
    lists: Any = {name: tuple(v) for name, v in _fields(network).items() if isinstance(v, list)}
    return network.clone(**lists)  # YAML has no tuples


def _checked(network: Any) -> nn.Module:
    if not isinstance(network, nn.Module):
        raise UserError(f"model: expected a Flax Linen module such as MyNet(), not {network!r}")
    return network


def _fields(network: nn.Module) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(network)]
    return {name: getattr(network, name) for name in names if name not in ("parent", "name")}
