"""The small classifiers: LeNet, a ConvNet with batch norm, and those that read strips in turn."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from holdover.layers import CRNN, GRU, BatchNorm, Conv, dense, max_pool
from holdover.models.classifier import Classifier, Features, Images, gaussian_xavier

GRID = 7  # This is the side of the last feature map of a 28x28 image.


class LeNet(Classifier):
    """Two 5x5 convolutions, each pooled and without an activation, and 500 ReLU units.

    It is as in Deeplearning4j's MNIST example, with 431,080 parameters on 28x28 grey images.
    """

    @nn.compact
    def features(self, images: Images, train: bool = False) -> Features:
        conv = partial(Conv, padding="VALID", kernel_init=gaussian_xavier, dtype=self.dtype)
        x = self._checked(images, smallest=16)
        x = max_pool(conv(20, (5, 5), name="conv1")(x), (2, 2), strides=(2, 2))
        x = max_pool(conv(50, (5, 5), name="conv2")(x), (2, 2), strides=(2, 2))
        hidden = dense(500, self.dtype, kernel_init=gaussian_xavier, name="dense")
        return nn.relu(hidden(x.reshape(len(x), -1)))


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


class StripGRU(Classifier, kw_only=True):
    """A GRU over the strips, whose last state is the features."""

    hidden: int
    strips: int

    @nn.compact
    def features(self, images: Images, train: bool = False) -> Features:
        strips = as_strips(self._checked(images, smallest=1), self.strips)
        _, state = GRU(self.hidden, tanh=True, name="gru")(strips.reshape(*strips.shape[:2], -1))
        return state.astype(jnp.float32)


class StripCRNN(Classifier, kw_only=True):
    """A CRNN over the strips, whose output for the last strip is the features."""

    hidden: int
    strips: int

    @nn.compact
    def features(self, images: Images, train: bool = False) -> Features:
        strips = as_strips(self._checked(images, smallest=1), self.strips)
        outputs, _ = CRNN(self.hidden, self.hidden // 2 or 1, "leaky", name="crnn")(strips)
        return outputs[:, -1].reshape(len(images), -1).astype(jnp.float32)


def as_strips(images: Images, at_most: int) -> Float[Array, "batch time rows width channels"]:
    """Cuts images into strips of equal height. The first is padded above where that is needed."""
    batch, height, *rest = images.shape
    rows = -(-height // at_most)
    padded = jnp.pad(images, ((0, 0), (-height % rows, 0), (0, 0), (0, 0)))
    return padded.reshape(batch, -1, rows, *rest)
