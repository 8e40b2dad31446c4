"""From a classifier's config to its Task."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from holdover.config import user_code
from holdover.errors import UserError, blame, suggest
from holdover.tasks.classify.config import ClassifyConfig, Loss, OwnLoss
from holdover.tasks.classify.task import ClassifierLoss, Classify, Criterion, CrossEntropy
from holdover.tasks.spec import Built, Objects
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.backbones import Backbone
from holdover.tasks.vision.building import built, feed_for, placement_for


def build(config: ClassifyConfig, objects: Objects, restoring: bool) -> Built:
    placement = placement_for(config)
    data = config.data.prepare()
    if len(data.classes) < 2:
        raise UserError(
            f"data: the only class is {data.classes[0]}; a classifier needs two or more"
        )
    feed = feed_for(config, data.train, placement)
    config = config.with_lengths(feed.steps_per_epoch)
    net = Backbone(config, objects, data, len(data.classes), restoring)
    loss = ClassifierLoss(
        net.model,
        data.preprocessing.peak,
        Augmentation(**config.augment.settings()),
        criterion(config.loss, config.batch_size, len(data.classes)),
        class_weights(config.loss.class_weights, data.train.labels, data.classes),
        net.frozen,
    )
    descent = net.descent(loss, placement, feed)
    task = Classify(descent, net.first, feed, config.seed, net.model, data, config.batch_size)
    return built(task, net.config, net.model.network, net.shapes, data)


def criterion(loss: Loss, images: int, classes: int) -> Criterion:
    if not isinstance(loss, OwnLoss):
        return CrossEntropy(loss.label_smoothing)
    own = user_code.function(loss, "loss")
    with blame(f"loss._target_: {loss.target}"):
        found = jax.eval_shape(own, np.zeros((images, classes), "f4"), np.zeros(images, "i4"))
    if getattr(found, "shape", None) != (images,):
        raise UserError(
            f"loss._target_: {loss.target}(logits, labels) must return one value an image, "
            f"of shape ({images},), not {jax.tree.map(np.shape, found)}"
        )
    return own


def class_weights(
    choice: Any, labels: np.ndarray, classes: Sequence[str]
) -> tuple[float, ...] | None:
    if choice == "balanced":
        counts = np.bincount(labels, minlength=len(classes))
        return tuple((len(labels) / len(classes) / np.maximum(counts, 1)).tolist())
    if isinstance(choice, dict):
        named = {str(name): weight for name, weight in choice.items()}
        for name in named.keys() - set(classes):
            raise UserError(f"loss.class_weights: no class is {name}; {suggest(name, classes)}")
        return tuple(float(named.get(name, 1)) for name in classes)
    if choice is not None and len(choice) != len(classes):
        raise UserError(f"loss.class_weights: give one for each of {', '.join(classes)}")
    return None if choice is None else tuple(map(float, choice))
