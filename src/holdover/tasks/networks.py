"""From the `model` section to a Flax module."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn

from holdover.config.naming import name_of
from holdover.config.objects import Objects
from holdover.config.parts import Part, bind
from holdover.core.modules import fields_of, wanted_by
from holdover.errors import UserError, blame


def network_for(
    config: Any, objects: Objects, built_in: Callable[[], nn.Module], num_classes: int
) -> nn.Module:
    """The object that was passed in, the user's `_target_`, or else `built_in()`."""
    is_own = isinstance(config.model, Part)
    network = _own(config.model, objects, num_classes) if is_own else built_in()
    if config.precision != "fp32":
        if "dtype" not in fields_of(network):
            raise UserError(
                f"precision={config.precision}: give your module a field `dtype`, or set fp32"
            )
        network = network.clone(dtype=config.dtype)
    try:
        hash(network)
    except TypeError as error:
        raise UserError("model: its fields must be hashable; use tuples for lists") from error
    return network


def name_of_network(network: nn.Module) -> str:
    make = getattr(network, "make", type(network))
    return name_of(getattr(make, "func", make)).rpartition(".")[2].replace("merge", "your module")


def record_model(network: Any, _section: dict[str, Any]) -> dict[str, Any]:
    if not callable(network):
        raise UserError(f"model: expected a Flax module such as MyNet(), not {network!r}")
    fields = fields_of(network) if isinstance(network, nn.Module) else {}
    # `captured` decides whether a field's text may be stored.
    shown = {name: name_of(value) for name, value in fields.items() if not isinstance(value, str)}
    return {"given": name_of(network), **shown}


def _own(section: Part, objects: Objects, num_classes: int) -> nn.Module:
    """From a Linen or an NNX module, or from a class or a function that makes one."""
    from holdover.core.nnx import as_linen, is_module  # Importing NNX takes a moment.

    made = section.resolve("model", objects, num_classes=num_classes)
    with blame(f"model._target_: {section.label}"):
        if not is_module(made):
            made = bind(made, **wanted_by(made, {"num_classes": num_classes}))
        network = as_linen(made)
    lists: Any = {name: tuple(v) for name, v in fields_of(network).items() if isinstance(v, list)}
    return network.clone(**lists) if lists else network  # YAML has no tuples.
