"""Object detection with YOLOv1's layer, from its config to a Task."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.data.boxes import BoxedImages, ignored_in, in_view
from holdover.data.preprocessing import Frame
from holdover.layers import Detection
from holdover.report.average_precision import (
    Matches,
    coco_means,
    match,
    precision_curves,
    voc_precision,
)
from holdover.tasks import Context, Predictions, Setup, vision
from holdover.tasks.detect.config import DetectConfig
from holdover.tasks.detect.outcomes import Truths
from holdover.tasks.vision.augment import Images
from holdover.tasks.vision.forward import SupervisedLoss

_decode = jax.jit(Detection.decode, static_argnums=0)
_loss = jax.jit(Detection.loss, static_argnums=0)


def build(config: DetectConfig, context: Context) -> Setup:
    pipeline = vision.Pipeline(config, context)
    data = cast(BoxedImages, pipeline.data)
    layer = Detection(len(data.classes), **config.detection.settings())
    model = pipeline.network(layer.size)

    def score(variables: Variables, split: Split) -> Results:
        truths = Truths(split.labels, ignored_in(data.ignored, split.names))
        return scores(layer, pipeline.outputs(model, variables, split), truths, data.frames(split))

    loss = DetectorLoss(model, pipeline.augmentation(), _BoxError(layer), data.classes)
    return pipeline.setup(model, loss, score)


@dataclass(frozen=True)
class DetectorLoss(SupervisedLoss):
    def augmented(self, images: Images, labels: Array, key: PRNGKeyArray) -> tuple[Images, Any]:
        images, boxes, is_shown = self.augment.with_boxes(images, labels[..., 1:], key)
        classes = jnp.where(is_shown, labels[..., 0], -1)
        return images, jnp.concatenate([classes[..., None], boxes], -1)


@dataclass(frozen=True)
class _BoxError:
    layer: Detection

    def __call__(self, outputs: Array, rows: Array) -> Array:
        return self.layer.loss(outputs, rows[..., 1:], rows[..., 0].astype(int))


def scores(layer: Detection, outputs: np.ndarray, truths: Truths, frames: list[Frame]) -> Results:
    """`ap50` is VOC's and takes all classes for one. `map50` and `map` are COCO's."""
    return {
        **own_scores(layer, outputs, truths),
        **coco_means(precision_curves(matches(layer, outputs, truths, frames))),
    }


def matches(
    layer: Detection, outputs: np.ndarray, truths: Truths, frames: list[Frame]
) -> list[Matches]:
    each = zip(frames, *jax.device_get(candidates(layer, outputs)), *truths, strict=True)
    return [
        match(boxes, by_class, truth, ignored, extent=frame.extent)
        for frame, boxes, by_class, truth, ignored in each
    ]


@partial(jax.jit, static_argnums=0)
def candidates(layer: Detection, outputs: Array) -> tuple[Array, Array]:
    """For each image, every box and its score for each class."""
    boxes, confidence, by_class = layer.decode(outputs)
    return boxes, confidence[..., None].clip(0) * by_class


def own_scores(layer: Detection, outputs: np.ndarray, truths: Truths) -> Results:
    """The figures that other detectors do not have."""
    (boxes, confidence, _), rows = jax.device_get(_decode(layer, outputs)), truths.boxes
    shown = in_view(rows)
    return {
        "loss": float(_loss(layer, outputs, shown[..., 1:], shown[..., 0].astype(int)).mean()),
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
