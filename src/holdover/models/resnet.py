"""Residual networks (He et al. 2015, arXiv:1512.03385), laid out and named as in torchvision."""

from functools import partial
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from holdover.errors import UserError, suggest
from holdover.layers import BatchNorm, Conv, max_pool
from holdover.models.classifier import Classifier, Features, Images

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}
STEMS = {"small": (3, 1), "full": (7, 2)}  # the first convolution's size and stride


class ResNet(Classifier):
    """Four stages of residual blocks, then the mean over the image.

    Args:
        depth: 18, 34 or 50 layers.
        width: The channels of the first stage; each later stage doubles them.
        stem: `full` is a 7x7 convolution and a max-pool, which shrink the image four times.
            `small` is one 3x3 convolution, for images of about 64 pixels or fewer.
        frozen: How many parts, of the stem and then the four stages, keep their batch statistics
            in training too.
    """

    depth: int = 18
    width: int = 64
    stem: Literal["small", "full"] = "full"
    frozen: int = 0

    def __post_init__(self) -> None:
        if self.depth not in BLOCKS:
            raise UserError(f"model.depth: there is no ResNet-{self.depth}; choose 18, 34 or 50")
        if self.stem not in STEMS:
            raise UserError(f"model.stem: no stem {self.stem}; {suggest(self.stem, STEMS)}")
        if self.width < 1:
            raise UserError(f"model.width must be 1 or more, not {self.width}")
        super().__post_init__()

    @property
    def parts(self) -> tuple[str, ...]:
        return "stem", "layer1", "layer2", "layer3", "layer4"

    @nn.nowrap
    def part_of(self, layer: str) -> str:
        return "stem" if layer in ("conv1", "bn1") else layer.partition("_")[0]

    def features(self, images: Images, train: bool = False) -> Features:
        return self.stages(images, train)[-1].mean(axis=(1, 2), dtype=jnp.float32)

    @nn.compact
    def stages(self, images: Images, train: bool = False) -> list[Array]:
        """The maps of the first convolution and of each stage, from the finest to the coarsest."""
        x = _conv(self._checked(images, smallest=8), self.width, *STEMS[self.stem], name="conv1")
        x = BatchNorm(name="bn1")(x, train and not self.frozen)
        maps = [nn.relu(x)]
        if self.stem == "full":
            x = max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        x = nn.relu(x)
        for stage, blocks in enumerate(BLOCKS[self.depth]):
            for i in range(blocks):
                x = Block(
                    channels=self.width * 2**stage,
                    stride=2 if stage > 0 and i == 0 else 1,
                    bottleneck=self.depth == 50,
                    name=f"layer{stage + 1}_{i}",
                )(x, train and stage + 1 >= self.frozen)
            maps.append(x)
        return maps


class Block(nn.Module):
    """Two 3x3 convolutions, or a bottleneck of three that strides in the middle one."""

    channels: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        n = self.channels
        if self.bottleneck:
            layers = [(n, 1, 1), (n, 3, self.stride), (4 * n, 1, 1)]  # channels, size, stride
        else:
            layers = [(n, 3, self.stride), (n, 3, 1)]
        y = x
        for i, layer in enumerate(layers[:-1], start=1):
            y = nn.relu(BatchNorm(name=f"bn{i}")(_conv(y, *layer, name=f"conv{i}"), train))
        # A last scale of zero starts each block as the identity (Goyal et al. 2017).
        y = _conv(y, *layers[-1], name=f"conv{len(layers)}")
        y = BatchNorm(scale_init=nn.initializers.zeros, name=f"bn{len(layers)}")(y, train)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = _conv(x, y.shape[-1], 1, self.stride, name="downsample_conv")
            x = BatchNorm(name="downsample_bn")(x, train)
        return nn.relu(x + y)


def _conv(x: Array, channels: int, size: int, stride: int, *, name: str) -> Array:
    """Pads both sides alike, as PyTorch does. At stride 2, "SAME" would pad the far side only."""
    init = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
    conv = partial(Conv, padding=size // 2, use_bias=False, kernel_init=init, dtype=x.dtype)
    return conv(channels, (size, size), stride, name=name)(x)
