"""From a classifier's `model` section to its module."""

from typing import Any

import flax.linen as nn

from holdover.api.config.classify import ClassifyConfig, Resnet
from holdover.api.kinds.networks import network_for
from holdover.api.run import Objects
from holdover.data import Preprocessing
from holdover.models import ConvNet, LeNet, Pretrained, ResNet
from holdover.models.normalized import Normalized

_BUILT_IN: dict[str, Any] = {"lenet": LeNet, "convnet": ConvNet, "resnet": ResNet}
_SHAPE_KEYS = ("depth", "width", "stem")
_SMALL_BELOW = 64  # pixels


def make_model(config: ClassifyConfig, objects: Objects, classes: int) -> Normalized:
    """A ResNet's section has been through `resolve_resnet`."""
    shape = {key: value for key, value in config.model if key in _SHAPE_KEYS}

    def built_in() -> nn.Module:
        return _BUILT_IN[config.model.name](classes, **shape)  # type: ignore[attr-defined]

    return Normalized(network_for(config, objects, built_in, classes))


def resolve_resnet(section: Resnet, images: Preprocessing, weights: Pretrained | None) -> Resnet:
    """Fills in what was left null: from the pretrained weights, or else as a ResNet-18."""
    stem = "small" if min(images.height, images.width) < _SMALL_BELOW else "full"
    like = weights.model if weights else ResNet(0, depth=18, width=64, stem=stem)  # type: ignore[arg-type]
    unset = [key for key in _SHAPE_KEYS if getattr(section, key) is None]
    return section.model_copy(update={key: getattr(like, key) for key in unset})
