"""Object detection with YOLOv1's layer, from its config to a Task."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.data.boxes import ignored_in
from holdover.layers import Detection
from holdover.report.average_precision import (
    Matches,
    coco_means,
    match,
    precision_curves,
    voc_precision,
)
from holdover.tasks import Context, Predictions, Setup
from holdover.tasks.detect.config import DetectConfig
from holdover.tasks.detect.outcomes import Truths
from holdover.tasks.vision.augment import Images
from holdover.tasks.vision.backbones import Backbone
from holdover.tasks.vision.forward import Extras, SupervisedLoss, outputs_of
from holdover.tasks.vision.history import with_pretrained
from holdover.tasks.vision.setup import augmentation_for

_decode = jax.jit(Detection.decode, static_argnums=0)
_loss = jax.jit(Detection.loss, static_argnums=0)


def build(config: DetectConfig, context: Context) -> Setup:
    context = with_pretrained(context, config.model)
    data = config.data.prepare(context)
    layer = Detection(len(data.classes), **config.detection.settings())
    backbone, peak = Backbone(config, context, data, layer.size), data.preprocessing.peak
    augment = augmentation_for(config, context)

    def score(variables: Variables, split: Split) -> Results:
        outputs = outputs_of(backbone.model, variables, split, peak, config.batch_size)
        return scores(layer, outputs, Truths(split.labels, ignored_in(data.ignored, split.names)))

    return backbone.setup(DetectorLoss(backbone.model, peak, augment, layer), score)


@dataclass(frozen=True)
class DetectorLoss(SupervisedLoss):
    layer: Detection

    def augmented(self, images: Images, labels: Array, key: PRNGKeyArray) -> tuple[Images, Any]:
        images, boxes, in_view = self.augment.with_boxes(images, labels[..., 1:], key)
        return images, (boxes, jnp.where(in_view, labels[..., 0].astype(int), -1))

    def of_outputs(self, variables: Variables, outputs: Array, labels: Any) -> tuple[Array, Extras]:
        boxes, classes = labels
        return self.layer.loss(outputs.astype(jnp.float32), boxes, classes).mean(), {}


def scores(layer: Detection, outputs: np.ndarray, truths: Truths) -> Results:
    """`ap50` is VOC's and takes all classes for one. `map50` and `map` are COCO's."""
    return {
        **own_scores(layer, outputs, truths),
        **coco_means(precision_curves(matches(layer, outputs, truths))),
    }


def matches(layer: Detection, outputs: np.ndarray, truths: Truths) -> list[Matches]:
    return list(map(match, *jax.device_get(candidates(layer, outputs)), *truths))


@partial(jax.jit, static_argnums=0)
def candidates(layer: Detection, outputs: Array) -> tuple[Array, Array]:
    """For each image, every box and its score for each class."""
    boxes, confidence, by_class = layer.decode(outputs)
    return boxes, confidence[..., None].clip(0) * by_class


def own_scores(layer: Detection, outputs: np.ndarray, truths: Truths) -> Results:
    """The figures that other detectors do not have."""
    (boxes, confidence, _), rows = jax.device_get(_decode(layer, outputs)), truths.boxes
    return {
        "loss": float(_loss(layer, outputs, rows[..., 1:], rows[..., 0].astype(int)).mean()),
        "ap50": voc_precision(boxes, confidence, _unpadded(rows), truths.ignored),
        "": Predictions(outputs, rows),
    }


def mean_box_score(guesses: np.ndarray, truths: Truths) -> float:
    """The `ap50` of giving each image one box, the training set's mean: what learning must beat."""
    # With equal scores the order is arbitrary, and sorted files would put like cases together.
    order = 1 + np.random.default_rng(0).random((len(guesses), 1))
    return voc_precision(
        list(guesses[:, None]), list(order), _unpadded(truths.boxes), truths.ignored
    )


def _unpadded(truths: np.ndarray) -> list[np.ndarray]:
    return [rows[rows[:, 0] >= 0, 1:] for rows in truths]
