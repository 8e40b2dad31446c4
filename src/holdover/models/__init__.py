"""The built-in networks, and pretrained weights for them."""

from holdover.models.convnext import ConvNeXt
from holdover.models.pretrained import Pretrained, graft, load_pretrained
from holdover.models.resnet import ResNet
from holdover.models.small import ConvNet, LeNet
from holdover.models.vit import ViT

__all__ = [
    "ConvNeXt",
    "ConvNet",
    "LeNet",
    "Pretrained",
    "ResNet",
    "ViT",
    "graft",
    "load_pretrained",
]
