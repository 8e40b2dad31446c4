"""The built-in networks, and pretrained weights for them."""

from holdover.models.pretrained import Pretrained, graft, load_pretrained
from holdover.models.resnet import ResNet
from holdover.models.small import ConvNet, LeNet

__all__ = ["ConvNet", "LeNet", "Pretrained", "ResNet", "graft", "load_pretrained"]
