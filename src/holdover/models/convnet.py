"""A small network with batch norm, for images of any size."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from holdover.layers import BatchNorm, Conv, max_pool
from holdover.models.classifier import Classifier, Features, Images

GRID = 7  # This is the side of the last feature map of a 28x28 image.


class ConvNet(Classifier):
    """Four 3x3 convolutions (32, 32, 64, 64) with batch norm, pooled after each pair.

    The features are the last map, averaged down to 7x7 where it is larger, so the head does not
    grow with the image.
    """

    @nn.compact
    def features(self, images: Images, train: bool = False) -> Features:
        x = self._checked(images, smallest=4)
        for i, channels in enumerate((32, 32, 64, 64), start=1):
            x = Conv(channels, (3, 3), use_bias=False, dtype=self.dtype, name=f"conv{i}")(x)
            x = BatchNorm(name=f"bn{i}")(x, train)
            if i % 2 == 0:
                x = max_pool(x, (2, 2), strides=(2, 2))
            x = nn.relu(x)  # The ReLU commutes with the pooling, and is cheaper after it.
        batch, height, width, channels = x.shape
        grid = (batch, min(height, GRID), min(width, GRID), channels)
        return jax.image.resize(x.astype(jnp.float32), grid, "linear").reshape(batch, -1)
