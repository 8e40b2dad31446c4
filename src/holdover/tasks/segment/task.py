"""Semantic segmentation: its losses, and the way from its config to a Task."""

from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.config.parts import Part
from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.data.mask_values import IGNORED
from holdover.data.masks import MaskedData, masks_of
from holdover.errors import UserError
from holdover.models.segmenters import BatchNormUNet, PixelLogits, ResNetUNet
from holdover.tasks import Context, Predictions, Setup, vision
from holdover.tasks.segment.config import SegmentConfig
from holdover.tasks.segment.scores import OVERALL, PixelCounts, count_pixels, logits_of
from holdover.tasks.vision.augment import Images
from holdover.tasks.vision.config import weights_from_counts
from holdover.tasks.vision.forward import SupervisedLoss

NETWORKS = {"bn_unet": BatchNormUNet, "resnet": ResNetUNet}

MaskBatch = Int[Array, "batch height width"]


def build(config: SegmentConfig, context: Context) -> Setup:
    pipeline = vision.Pipeline(config, context)
    data, section = cast(MaskedData, pipeline.data), config.loss
    model = pipeline.network(len(data.classes), networks=NETWORKS, per_pixel=True)
    weights = weights_from_counts(section.class_weights, _pixels_by_class(data), data.classes)
    own = (context.part(section, "loss"), section.label) if isinstance(section, Part) else None
    criterion, name = own or (
        CrossEntropyAndDice(section.cross_entropy, section.dice, weights),
        None,
    )
    augment, peak = pipeline.augmentation(mixes=True), data.preprocessing.peak
    loss = SegmenterLoss(model, augment, criterion, data.classes, name, weights)

    def score(variables: Variables, split: Split) -> Results:
        outputs = logits_of(model, variables, split, peak, config.batch_size)
        kept = list(outputs) if config.metrics else []  # Only the user's metrics need them all.
        rows = [count_pixels(logits, split, row) for row, logits in enumerate(kept or outputs)]
        scores = PixelCounts.of(rows)(np.ones((len(rows), 1)))
        logged = {name: np.nan_to_num(scores[name]).item() for name in OVERALL}
        return logged | ({"": Predictions(np.stack(kept), split.labels[:])} if kept else {})

    return pipeline.setup(model, loss, score, metadata={"mask_values": list(data.values.values())})


@dataclass(frozen=True)
class SegmenterLoss(SupervisedLoss):
    class_weights: tuple[float, ...] | None = None

    def augmented(self, images: Images, labels: MaskBatch, key: PRNGKeyArray) -> tuple[Images, Any]:
        images, masks = self.augment.with_masks(images, labels, key)
        return images, masks.astype(jnp.int32)

    def mean(self, losses: Any, labels: MaskBatch) -> Array:
        shape = getattr(losses, "shape", None)
        if shape == labels.shape:
            return mean_over_pixels(losses, labels, self.class_weights)
        if shape not in (labels.shape[:1], ()):
            raise UserError(
                f"loss._target_: {self.name}(logits, masks) must return one value a pixel, "
                f"of shape {labels.shape}, one an image or one in all, "
                f"not {jax.tree.map(np.shape, losses)}"
            )
        if self.class_weights and self.name:
            raise UserError(f"loss.class_weights: {self.name} must return one value a pixel")
        return losses.mean()


def _pixels_by_class(data: MaskedData) -> np.ndarray:
    masks, counts = masks_of(data.train), np.zeros(len(data.classes), int)
    for mask in (packed.unpacked() for packed in masks.resized):
        counts += np.bincount(mask[mask >= 0], minlength=len(counts))
    return counts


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
