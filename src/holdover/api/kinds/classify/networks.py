"""From the `model` section to a Flax module."""

import dataclasses
import inspect
from typing import Any

import flax.linen as nn

from holdover.api.config import user_code
from holdover.api.config.classify import ClassifyConfig, Resnet
from holdover.api.config.schema import Given, Own
from holdover.api.run import Objects, given
from holdover.data import Preprocessing
from holdover.errors import UserError, blame
from holdover.models import ConvNet, LeNet, Pretrained, ResNet
from holdover.models.normalized import Normalized

_BUILT_IN: dict[str, Any] = {"lenet": LeNet, "convnet": ConvNet, "resnet": ResNet}
_SHAPE_KEYS = ("depth", "width", "stem")
_SMALL_BELOW = 64  # pixels


def make_model(config: ClassifyConfig, objects: Objects, classes: int) -> Normalized:
    """A ResNet's section has been through `resolve_resnet`."""
    section: Any = config.model
    if isinstance(section, Given):
        network = given(objects, "model")
    elif isinstance(section, Own):
        network = _own(section, classes)
    else:
        shape = {key: value for key, value in section if key in _SHAPE_KEYS}
        network = _BUILT_IN[section.name](classes, **shape)
    if config.precision != "fp32":
        if "dtype" not in _fields(network):
            raise UserError(f"precision={config.precision}: give your module a field `dtype`")
        network = network.clone(dtype=config.dtype)
    try:
        hash(network)
    except TypeError as error:
        raise UserError("model: its fields must be hashable; use tuples for lists") from error
    return Normalized(network)


def resolve_resnet(section: Resnet, images: Preprocessing, weights: Pretrained | None) -> Resnet:
    """Fills in what was left null: from the pretrained weights, or else as a ResNet-18."""
    stem = "small" if min(images.height, images.width) < _SMALL_BELOW else "full"
    like = weights.model if weights else ResNet(0, depth=18, width=64, stem=stem)  # type: ignore[arg-type]
    unset = [key for key in _SHAPE_KEYS if getattr(section, key) is None]
    return section.model_copy(update={key: getattr(like, key) for key in unset})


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
