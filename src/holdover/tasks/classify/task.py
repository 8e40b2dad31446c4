"""Image classification: its loss, and the way from its config to a Task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.core.task import Results, Variables
from holdover.data import Split
from holdover.errors import UserError, blame
from holdover.models.normalized import Normalized
from holdover.tasks import Context, Custom, Predictions, Setup
from holdover.tasks.bootstrap import estimates
from holdover.tasks.classify.config import ClassifyConfig
from holdover.tasks.classify.scores import ClassScores
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.backbones import Backbone
from holdover.tasks.vision.class_weights import weights_from_counts
from holdover.tasks.vision.forward import forward_in_step, outputs_of, with_extras
from holdover.tasks.vision.setup import augmentation_for

Logits = Float[Array, "batch classes"]
Labels = Int[Array, " batch"]
Criterion = Callable[[Logits, Labels], Any]  # One value an image, alone or with a dict of extras.

_LOGGED = ("loss", "accuracy", "macro_f1", "balanced_accuracy", "auc")


def build(config: ClassifyConfig, context: Context) -> Setup:
    data = config.data.prepare(context)
    if len(data.classes) < 2:
        raise UserError(
            f"data: the only class is {data.classes[0]}; a classifier needs two or more"
        )
    backbone, peak = Backbone(config, context, data, len(data.classes)), data.preprocessing.peak
    loss = ClassifierLoss(
        backbone.model,
        peak,
        augmentation_for(config, context, mixes=True),
        _criterion(config, context, len(data.classes)),
        class_weights(config.loss.class_weights, data.train.labels, data.classes),
        backbone.frozen,
    )

    def score(variables: Variables, split: Split) -> Results:
        logits = outputs_of(backbone.model, variables, split, peak, config.batch_size)
        found = estimates(ClassScores(split.labels, logits), len(split))
        logged = {name: found[name] for name in _LOGGED if found[name] is not None}
        return logged | {"": Predictions(logits, split.labels)}

    return backbone.setup(loss, score)


@dataclass(frozen=True)
class CrossEntropy:
    smoothing: float = 0.0

    def __call__(self, logits: Logits, labels: Labels) -> Float[Array, " batch"]:
        targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), self.smoothing)
        return optax.softmax_cross_entropy(logits, targets)


@dataclass(frozen=True)
class ClassifierLoss:
    model: Normalized
    peak: int
    augment: Augmentation
    criterion: Criterion
    class_weights: tuple[float, ...] | None = None
    frozen: bool = False  # A frozen backbone keeps its batch statistics too.

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables, dict[str, Array]]:
        (pixels, labels), (augment_key, dropout_key) = batch, jax.random.split(key)
        images = self.augment(pixels.astype(jnp.float32) / self.peak, augment_key)
        images, mix = self.augment.mixed(images, augment_key)
        logits, statistics = forward_in_step(
            self.model, variables, images, train=not self.frozen, key=dropout_key
        )

        def loss_of(labels: Labels) -> tuple[Array, dict[str, Array]]:
            losses, extras = with_extras(self.criterion(logits.astype(jnp.float32), labels))
            return mean_by_class(losses, labels, self.class_weights), extras

        loss, extras = mix(loss_of, labels)
        return loss, statistics, extras


def mean_by_class(losses: Array, labels: Labels, class_weights: tuple[float, ...] | None) -> Array:
    """The mean over the batch, each image weighted by its own class."""
    if class_weights is None:
        return losses.mean()
    return jnp.average(losses, weights=jnp.array(class_weights)[labels])


def class_weights(
    choice: Any, labels: np.ndarray, classes: Sequence[str]
) -> tuple[float, ...] | None:
    return weights_from_counts(choice, np.bincount(labels, minlength=len(classes)), classes)


def _criterion(config: ClassifyConfig, context: Context, classes: int) -> Criterion:
    if not isinstance(section := config.loss, Custom):
        return CrossEntropy(section.label_smoothing)
    own, images = context.part(section, "loss"), config.batch_size
    with blame(f"loss._target_: {section.label}"):
        found = jax.eval_shape(own, np.zeros((images, classes), "f4"), np.zeros(images, "i4"))
    if getattr(with_extras(found)[0], "shape", None) != (images,):
        raise UserError(
            f"loss._target_: {section.label}(logits, labels) must return one value an image, "
            f"of shape ({images},), not {jax.tree.map(np.shape, found)}"
        )
    return own
