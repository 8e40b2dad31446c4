"""Classifiers that read an image from top to bottom, as a sequence of strips."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from holdover.layers import CRNN, GRU
from holdover.models.classifier import Classifier, Features, Images


class StripGRU(Classifier, kw_only=True):
    """The features are the last state."""

    hidden: int
    strips: int

    @nn.compact
    def features(self, images: Images, train: bool = False) -> Features:
        strips = as_strips(self._checked(images, smallest=1), self.strips)
        _, state = GRU(self.hidden, tanh=True, name="gru")(strips.reshape(*strips.shape[:2], -1))
        return state.astype(jnp.float32)


class StripCRNN(Classifier, kw_only=True):
    """The features are the output for the last strip."""

    hidden: int
    strips: int

    @nn.compact
    def features(self, images: Images, train: bool = False) -> Features:
        strips = as_strips(self._checked(images, smallest=1), self.strips)
        outputs, _ = CRNN(self.hidden, self.hidden // 2 or 1, "leaky", name="crnn")(strips)
        return outputs[:, -1].reshape(len(images), -1).astype(jnp.float32)


def as_strips(images: Images, at_most: int) -> Float[Array, "batch time rows width channels"]:
    """Of equal height. Where they do not come out even, the first is padded above."""
    batch, height, *rest = images.shape
    rows = -(-height // at_most)
    padded = jnp.pad(images, ((0, 0), (-height % rows, 0), (0, 0), (0, 0)))
    return padded.reshape(batch, -1, rows, *rest)
