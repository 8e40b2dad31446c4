"""Classifiers that read an image from top to bottom, as a sequence of strips."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from holdover.layers import CRNN, GRU
from holdover.models.classifier import Classifier, Features, Images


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
