"""What Darknet calls a convolutional or a connected layer."""

from collections.abc import Callable

import flax.linen as nn
from jax import Array

from holdover.layers.activations import activate
from holdover.layers.conv import Conv

Norm = Callable[[], nn.Module]  # makes a batch norm, such as `BatchNorm` itself


class Unit(nn.Module):
    """A linear map, then a bias or a batch norm, then an activation, all in one Flax scope."""

    features: int
    activation: str = "linear"
    norm: Norm | None = None
    size: int | None = None  # The size of a convolution's window. None makes a dense layer.
    stride: int = 1
    padding: int = 0
    groups: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        linear: nn.Module
        if self.size is None:
            linear = nn.Dense(self.features, use_bias=not self.norm, dtype=x.dtype)
        else:
            linear = Conv(
                self.features,
                (self.size, self.size),
                self.stride,
                self.padding,
                feature_group_count=self.groups,
                use_bias=not self.norm,
                dtype=x.dtype,
            )
        nn.share_scope(self, linear)
        x = linear(x)
        if self.norm:
            nn.share_scope(self, norm := self.norm())
            x = norm(x, train)
        return activate(x, self.activation)
