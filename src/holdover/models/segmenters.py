"""UNets with batch norm (Ronneberger et al. 2015, arXiv:1505.04597): logits for every pixel."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from holdover.layers import BatchNorm, Conv
from holdover.models.classifier import Images
from holdover.models.resnet import ResNet

PixelLogits = Float[Array, "batch height width classes"]


class BatchNormUNet(nn.Module):
    """Takes images of any size. Each level after the first halves the sides, rounding up.

    Args:
        num_classes: The number of logits of a pixel.
        widths: The channels of each level.
        stride: How many times smaller than the image the first level is. The logits are enlarged
            to the image's size, so outlines stay smooth.
        dtype: The type that it computes in. Parameters, statistics and logits are float32.
    """

    num_classes: int
    widths: tuple[int, ...]
    stride: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> PixelLogits:
        x, maps = jnp.asarray(images, self.dtype), []
        for level, width in enumerate(self.widths):
            x = DoubleConv(width, 2 if level else self.stride, name=f"down{level}")(x, train)
            maps.append(x)
        x = Decoder(self.widths[:-1], name="decoder")(maps, train)
        return resized(nn.Dense(self.num_classes, name="head")(x), images)


class ResNetUNet(ResNet):
    """A ResNet as the encoder of a UNet. Its layers keep their names, so that its weights fit."""

    def setup(self) -> None:
        super().setup()
        self.decoder = Decoder(tuple(max(self.width * 2**level // 4, 8) for level in range(4)))

    def __call__(self, images: Images, train: bool = False) -> PixelLogits:
        return resized(self.head(self.features(images, train)), images)

    def features(self, images: Images, train: bool = False) -> Array:
        return self.decoder(self.stages(images, train), train)


class Decoder(nn.Module):
    """From the coarsest map up, it enlarges what it has and merges it with the next finer map."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, maps: Sequence[Array], train: bool) -> Array:
        *skips, x = maps
        for level, (width, skip) in reversed(list(enumerate(zip(self.widths, skips, strict=True)))):
            # Narrowing the map before it is enlarged saves a third of the next convolution.
            x = nn.Dense(width, use_bias=False, dtype=x.dtype, name=f"narrow{level}")(x)
            x = jnp.concatenate([resized(x, skip), skip], axis=-1)
            x = DoubleConv(width, name=f"up{level}")(x, train)
        return x


class DoubleConv(nn.Module):
    """Twice a 3x3 convolution, a batch norm and a ReLU."""

    width: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for i, stride in enumerate((self.stride, 1), start=1):
            conv = Conv(
                self.width, (3, 3), stride, 1, use_bias=False, dtype=x.dtype, name=f"conv{i}"
            )
            x = nn.relu(BatchNorm(name=f"bn{i}")(conv(x), train))
        return x


def resized(maps: Array, like: Array) -> Array:
    """The maps at the height and width of `like`, by bilinear interpolation."""
    return jax.image.resize(maps, (*like.shape[:3], maps.shape[-1]), "bilinear")
