"""The built-in networks, and pretrained weights for them."""

from holdover.models.convnet import ConvNet
from holdover.models.lenet import LeNet
from holdover.models.pretrained import Pretrained, graft, load_pretrained
from holdover.models.resnet import ResNet

__all__ = ["ConvNet", "LeNet", "Pretrained", "ResNet", "graft", "load_pretrained"]
