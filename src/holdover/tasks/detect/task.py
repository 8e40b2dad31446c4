"""Object detection with YOLOv1's layer, from its config to a Task."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.layers import Detection
from holdover.models.normalized import Normalized
from holdover.report.boxes import average_precision
from holdover.tasks import Context, Predictions, Setup
from holdover.tasks.detect.config import DetectConfig
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.backbones import Backbone
from holdover.tasks.vision.forward import forward_in_step, outputs_of
from holdover.tasks.vision.setup import augmentation_for

decode = jax.jit(Detection.decode, static_argnums=0)
_loss = jax.jit(Detection.loss, static_argnums=0)


def build(config: DetectConfig, context: Context) -> Setup:
    data = config.data.prepare(context)
    layer = Detection(len(data.classes), **config.detection.settings())
    backbone, peak = Backbone(config, context, data, layer.size), data.preprocessing.peak
    augment = augmentation_for(config, context)

    def score(variables: Variables, split: Split) -> Results:
        outputs = outputs_of(backbone.model, variables, split, peak, config.batch_size)
        return scores(layer, outputs, split)

    return backbone.setup(
        DetectorLoss(backbone.model, layer, peak, augment, backbone.frozen), score
    )


@dataclass(frozen=True)
class DetectorLoss:
    model: Normalized
    layer: Detection
    peak: int
    augment: Augmentation
    frozen: bool = False

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables, dict[str, Array]]:
        (pixels, rows), (augment_key, dropout_key) = batch, jax.random.split(key)
        images = pixels.astype(jnp.float32) / self.peak
        images, boxes, in_view = self.augment.with_boxes(images, rows[..., 1:], augment_key)
        labels = jnp.where(in_view, rows[..., 0].astype(int), -1)
        found, statistics = forward_in_step(
            self.model, variables, images, train=not self.frozen, key=dropout_key
        )
        return self.layer.loss(found.astype(jnp.float32), boxes, labels).mean(), statistics, {}


def scores(layer: Detection, outputs: np.ndarray, split: Split) -> Results:
    """`ap50` takes all classes for one. `map50` is the mean over the classes that are present."""
    boxes, confidence, by_class = jax.device_get(decode(layer, outputs))
    labels = split.labels[..., 0].astype(int)
    each_class = [
        average_precision(boxes, confidence.clip(0) * by_class[..., k], _truths(split, labels == k))
        for k in np.unique(labels[labels >= 0])
    ]
    return {
        "loss": float(_loss(layer, outputs, split.labels[..., 1:], labels).mean()),
        "ap50": average_precision(boxes, confidence, _truths(split, labels >= 0)),
        "map50": float(np.mean(each_class or 0)),
        "": Predictions(outputs, split.labels),
    }


def mean_box_score(train: Split, split: Split) -> float:
    """The `ap50` of giving every image the training set's mean box: what learning must beat."""
    known = train.labels[train.labels[..., 0] >= 0, 1:]
    guesses = np.tile(known.mean(0), (len(split), 1, 1))
    # With equal scores the order is arbitrary, and sorted files would put like cases together.
    order = 1 + np.random.default_rng(0).random((len(split), 1))
    return average_precision(list(guesses), list(order), _truths(split, split.labels[..., 0] >= 0))


def _truths(split: Split, chosen: np.ndarray) -> list[np.ndarray]:
    return [rows[keep, 1:] for rows, keep in zip(split.labels, chosen, strict=True)]
