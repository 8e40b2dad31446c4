"""Semantic segmentation: its losses, and the way from its config to a Task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.config.parts import Part
from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.data.mask_values import IGNORED
from holdover.data.masks import MaskedData, masks_of
from holdover.errors import UserError, blame
from holdover.models.segmenters import BatchNormUNet, PixelLogits, ResNetUNet
from holdover.tasks import Context, Predictions, Setup
from holdover.tasks.segment.config import SegmentConfig
from holdover.tasks.segment.scores import OVERALL, PixelCounts, count_pixels, logits_of
from holdover.tasks.vision.augment import Images
from holdover.tasks.vision.backbones import Backbone
from holdover.tasks.vision.config import weights_from_counts
from holdover.tasks.vision.forward import Extras, SupervisedLoss, with_extras
from holdover.tasks.vision.history import with_pretrained
from holdover.tasks.vision.setup import augmentation_for

NETWORKS = {"bn_unet": BatchNormUNet, "resnet": ResNetUNet}

MaskBatch = Int[Array, "batch height width"]
# One number, or one for each image or pixel, alone or with a dict of extras.
Criterion = Callable[[PixelLogits, MaskBatch], Any]


def build(config: SegmentConfig, context: Context) -> Setup:
    context = with_pretrained(context, config.model)
    data = config.data.prepare(context)
    backbone = Backbone(config, context, data, len(data.classes), NETWORKS, per_pixel=True)
    model, peak = backbone.model, data.preprocessing.peak
    weights = weights_from_counts(config.loss.class_weights, _pixels_by_class(data), data.classes)
    loss = SegmenterLoss(
        model,
        peak,
        augmentation_for(config, context, mixes=True),
        _criterion(config, context, data, weights),
        weights,
    )

    def score(variables: Variables, split: Split) -> Results:
        outputs = logits_of(model, variables, split, peak, config.batch_size)
        kept = list(outputs) if config.metrics else []  # Only the user's metrics need them all.
        rows = [count_pixels(logits, split, row) for row, logits in enumerate(kept or outputs)]
        scores = PixelCounts.of(rows)(np.ones((len(rows), 1)))
        logged = {name: np.nan_to_num(scores[name]).item() for name in OVERALL}
        return logged | ({"": Predictions(np.stack(kept), split.labels[:])} if kept else {})

    return backbone.setup(loss, score, metadata={"mask_values": list(data.values.values())})


@dataclass(frozen=True)
class SegmenterLoss(SupervisedLoss):
    criterion: Criterion
    class_weights: tuple[float, ...] | None = None

    def augmented(self, images: Images, labels: MaskBatch, key: PRNGKeyArray) -> tuple[Images, Any]:
        images, masks = self.augment.with_masks(images, labels, key)
        return images, masks.astype(jnp.int32)

    def of_outputs(
        self, variables: Variables, outputs: PixelLogits, labels: MaskBatch
    ) -> tuple[Array, Extras]:
        losses, extras = with_extras(self.criterion(outputs.astype(jnp.float32), labels))
        if losses.shape == labels.shape:
            return mean_over_pixels(losses, labels, self.class_weights), extras
        return losses.mean(), extras


def _pixels_by_class(data: MaskedData) -> np.ndarray:
    masks, counts = masks_of(data.train), np.zeros(len(data.classes), int)
    for mask in (packed.unpacked() for packed in masks.resized):
        counts += np.bincount(mask[mask >= 0], minlength=len(counts))
    return counts


def _criterion(
    config: SegmentConfig, context: Context, data: MaskedData, weights: tuple[float, ...] | None
) -> Criterion:
    if not isinstance(section := config.loss, Part):
        return CrossEntropyAndDice(section.cross_entropy, section.dice, weights)
    own, pixels = context.part(section, "loss"), (config.batch_size, *data.preprocessing.shape[:2])
    logits = jax.ShapeDtypeStruct((*pixels, len(data.classes)), "f4")
    with blame(f"loss._target_: {section.label}"):
        found = jax.eval_shape(own, logits, jax.ShapeDtypeStruct(pixels, "i4"))
    shape = getattr(with_extras(found)[0], "shape", None)
    if shape not in (pixels, pixels[:1], ()):
        raise UserError(
            f"loss._target_: {section.label}(logits, masks) must return one value a pixel, "
            f"of shape {pixels}, one an image or one in all, not {jax.tree.map(np.shape, found)}"
        )
    if weights and shape != pixels:
        raise UserError(f"loss.class_weights: {section.label} must return one value a pixel")
    return own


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
