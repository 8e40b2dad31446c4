"""Image classification: its keys, its loss, and the way from its config to a Task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float
from pydantic import (
    SerializeAsAny,
    model_validator,
)

from holdover.config.parts import Part, or_own
from holdover.config.schema import Decay, Section
from holdover.core.task import Results, Variables
from holdover.data import ImageData, Split
from holdover.errors import UserError
from holdover.tasks import Context, Predictions, Setup, vision
from holdover.tasks.bootstrap import estimates
from holdover.tasks.classify.scores import ClassScores
from holdover.tasks.vision.config import ClassWeights, weights_from_counts
from holdover.tasks.vision.forward import SupervisedLoss

Logits = Float[Array, "batch classes"]
Labels = Array  # Class numbers [batch], or for multi-label data 0 or 1 as [batch, classes].
Criterion = Callable[[Logits, Labels], Any]  # One value an image, alone or with a dict of extras.

_LOGGED = ("loss", "accuracy", "macro_f1", "balanced_accuracy", "auc")


class LossSection(Section):
    label_smoothing: Decay
    class_weights: ClassWeights

    @model_validator(mode="after")
    def _gets_plain_labels(self) -> Self:
        if self.label_smoothing and issubclass(type(self), Part):
            raise ValueError(
                "loss.label_smoothing has no effect on a loss of your own; "
                "set it to 0, and smooth the labels in your loss if you want that"
            )
        return self


class ClassifyConfig(vision.BackboneConfig):
    loss: Annotated[SerializeAsAny[LossSection], or_own(LossSection)]


def build(config: ClassifyConfig, context: Context) -> Setup:
    pipeline = vision.Pipeline(config, context)
    data, section = pipeline.data, config.loss
    if len(data.classes) < 2:
        raise UserError(
            f"data: the only class is {data.classes[0]}; a classifier needs two or more"
        )
    model, labels = pipeline.network(len(data.classes)), data.train.labels
    multilabel = labels.ndim == 2
    loss = ClassifierLoss(
        model,
        pipeline.augmentation(mixes=True),
        _criterion(config, context, data),
        data.classes,
        section.label if isinstance(section, Part) else None,
        None if multilabel else class_weights(section.class_weights, labels, data.classes),
    )

    def score(variables: Variables, split: Split) -> Results:
        logits = pipeline.outputs(model, variables, split)
        found = estimates(ClassScores(split.labels, logits), len(split))
        logged = {name: found[name] for name in _LOGGED if found[name] is not None}
        return logged | {"": Predictions(logits, split.labels)}

    about: dict[str, Any] = {"output_noun": "multi-label classes", "metadata": {"multilabel": True}}
    about = about if multilabel else {}
    return pipeline.setup(model, loss, score, columns="batch" in loss.asked, **about)


@dataclass(frozen=True)
class CrossEntropy:
    smoothing: float = 0.0

    def __call__(self, logits: Logits, labels: Labels) -> Float[Array, " batch"]:
        targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), self.smoothing)
        return optax.softmax_cross_entropy(logits, targets)


@dataclass(frozen=True)
class BinaryCrossEntropy:
    """The mean over the classes, each with its own sigmoid. Smoothing moves labels towards 0.5."""

    smoothing: float = 0.0
    positive_weights: tuple[float, ...] | None = None  # They weigh the images that have the class.

    def __call__(self, logits: Logits, labels: Labels) -> Float[Array, " batch"]:
        targets = labels * (1 - self.smoothing) + self.smoothing / 2
        losses = optax.sigmoid_binary_cross_entropy(logits, targets)
        if self.positive_weights:
            losses *= jnp.where(labels, jnp.array([self.positive_weights]), 1)
        return losses.mean(-1)


@dataclass(frozen=True)
class ClassifierLoss(SupervisedLoss):
    class_weights: tuple[float, ...] | None = None

    def augmented(self, images: Array, labels: Labels, key: Array) -> tuple[Array, Labels]:
        return self.augment(images, key), labels if labels.ndim == 1 else labels.astype(jnp.float32)

    def mean(self, losses: Any, labels: Labels) -> Array:
        return mean_by_class(self.by_image(losses, labels), labels, self.class_weights)


def mean_by_class(losses: Array, labels: Labels, class_weights: tuple[float, ...] | None) -> Array:
    """The mean over the batch, each image weighted by its own class."""
    if class_weights is None:
        return losses.mean()
    return jnp.average(losses, weights=jnp.array(class_weights)[labels])


def class_weights(
    choice: Any, labels: np.ndarray, classes: Sequence[str]
) -> tuple[float, ...] | None:
    return weights_from_counts(choice, np.bincount(labels, minlength=len(classes)), classes)


def positive_weights(
    choice: Any, labels: np.ndarray, classes: Sequence[str]
) -> tuple[float, ...] | None:
    """For multi-label data. `balanced` makes a class's images weigh as much as all the others."""
    counts = labels.sum(0)
    if choice == "balanced":
        return tuple(((len(labels) - counts).clip(1) / counts.clip(1)).tolist())
    return weights_from_counts(choice, counts, classes)


def _criterion(config: ClassifyConfig, context: Context, data: ImageData) -> Criterion:
    section, labels = config.loss, data.train.labels
    if not isinstance(section, Part):
        if labels.ndim == 1:
            return CrossEntropy(section.label_smoothing)
        weights = positive_weights(section.class_weights, labels, data.classes)
        return BinaryCrossEntropy(section.label_smoothing, weights)
    if labels.ndim == 2 and section.class_weights:
        raise UserError("loss.class_weights: a multi-label loss of your own must weigh them itself")
    return context.part(section, "loss")
