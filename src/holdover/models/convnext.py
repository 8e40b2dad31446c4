"""ConvNeXt (Liu et al. 2022, arXiv:2201.03545), laid out as in timm."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from holdover.errors import UserError
from holdover.layers import Conv
from holdover.models.classifier import (
    Classifier,
    Features,
    Images,
    Mlp,
    layer_norm,
    residual,
    scaled,
    small_normal,
)

_PATCH = 4
_FIRST_SCALE = 1e-6  # Each block starts as nearly the identity.


class ConvNeXt(Classifier):
    """Stages of blocks, each on a map of half the size, and then the mean over the image.

    Args:
        depths: The number of blocks in each stage. The defaults are those of timm's `atto`.
        widths: The channels of each stage.
        epsilon: That of the last layer norm.
    """

    depths: tuple[int, ...] = (2, 2, 6, 2)
    widths: tuple[int, ...] = (40, 80, 160, 320)
    epsilon: float = 1e-6

    head_init = staticmethod(small_normal)

    def __post_init__(self) -> None:
        if len(self.depths) != len(self.widths):
            raise UserError("model.depths and model.widths need one number each for every stage")
        super().__post_init__()

    @property
    def parts(self) -> tuple[str, ...]:
        return ("stem", *(f"stages_{i}" for i in range(len(self.depths))), "norm")

    @nn.nowrap
    def allowed_side(self, side: int) -> int:
        return max(side, _PATCH * 2 ** (len(self.depths) - 1))

    @nn.compact
    def features(self, images: Images, train: bool = False) -> Features:
        x = self._checked(images, smallest=self.allowed_side(1))
        x = Stem(self.widths[0], name="stem")(x)
        for i, (depth, width) in enumerate(zip(self.depths, self.widths, strict=True)):
            x = Stage(depth, width, i > 0, self.dtype, name=f"stages_{i}")(x)
        return layer_norm("norm", self.epsilon)(x.mean(axis=(1, 2)))


class Stem(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return layer_norm("norm")(_patches(self.width, _PATCH, x.dtype, "conv")(x))


class Stage(nn.Module):
    depth: int
    width: int
    halves: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array) -> Array:
        if self.halves:
            x = layer_norm("downsample_0")(x)
            x = _patches(self.width, 2, self.dtype, "downsample_1")(x).astype(jnp.float32)
        for i in range(self.depth):
            x = Block(self.dtype, name=f"blocks_{i}")(x)
        return x


class Block(nn.Module):
    """A depthwise 7x7 convolution mixes the pixels, and an MLP mixes the channels."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[-1]
        depthwise = Conv(
            width, (7, 7), 1, 3, feature_group_count=width, kernel_init=small_normal, name="conv_dw"
        )
        y = Mlp(self.dtype, name="mlp")(layer_norm("norm")(depthwise(x)))
        return residual(x, scaled(self, "gamma", y, _FIRST_SCALE))


def _patches(width: int, size: int, dtype: DTypeLike, name: str) -> Conv:
    return Conv(width, (size, size), size, 0, kernel_init=small_normal, dtype=dtype, name=name)
