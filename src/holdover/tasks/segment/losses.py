"""Losses on the logits of every pixel. A mask holds class numbers, and -1 where it has no label."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from holdover.data.mask_values import IGNORED
from holdover.models.segmenters import PixelLogits

MaskBatch = Int[Array, "batch height width"]


@dataclass(frozen=True)
class CrossEntropyAndDice:
    """The weighted sum of the two losses. It logs each of them too."""

    cross_entropy: float
    dice: float
    class_weights: tuple[float, ...] | None = None

    def __call__(self, logits: PixelLogits, masks: MaskBatch) -> tuple[Array, dict[str, Array]]:
        entropy = mean_over_pixels(cross_entropy(logits, masks), masks, self.class_weights)
        dice = dice_loss(logits, masks)
        parts = {"cross_entropy": entropy, "dice_loss": dice}
        return self.cross_entropy * entropy + self.dice * dice, parts


def cross_entropy(logits: PixelLogits, masks: MaskBatch) -> Float[Array, "batch height width"]:
    """It is 0 at an ignored pixel."""
    return -(jax.nn.one_hot(masks, logits.shape[-1]) * jax.nn.log_softmax(logits)).sum(-1)


def dice_loss(logits: PixelLogits, masks: MaskBatch) -> Array:
    """One minus the mean over the classes of the soft Dice score (2 |P T| + 1) / (|P| + |T| + 1).

    The sums run over the whole batch, because one image often lacks a class.
    """
    truth = jax.nn.one_hot(masks, logits.shape[-1])
    predicted = jax.nn.softmax(logits) * (masks != IGNORED)[..., None]
    overlap, sizes = (predicted * truth).sum((0, 1, 2)), (predicted + truth).sum((0, 1, 2))
    return 1 - jnp.mean((2 * overlap + 1) / (sizes + 1))


def mean_over_pixels(
    losses: Array, masks: MaskBatch, class_weights: tuple[float, ...] | None = None
) -> Array:
    """The mean over the labelled pixels, each weighted by its class. It is 0 if there are none."""
    is_labelled = masks != IGNORED
    weights = is_labelled * (1.0 if class_weights is None else jnp.array(class_weights)[masks])
    total = jnp.where(is_labelled, losses * weights, 0).sum()
    return total / jnp.where(is_labelled.any(), weights.sum(), 1)
