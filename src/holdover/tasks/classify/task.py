"""Image classification as a Task."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.core.task import Variables
from holdover.data import ImageData
from holdover.models.normalized import Normalized
from holdover.report.classification import scores
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.forward import in_step, outputs_of
from holdover.tasks.vision.task import ImageTask, as_loaded

Logits = Float[Array, "batch classes"]
Labels = Int[Array, " batch"]
Criterion = Callable[[Logits, Labels], Float[Array, " batch"]]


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
    frozen: bool = False  # a frozen backbone keeps its batch statistics too

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables]:
        (pixels, labels), (augment_key, dropout_key) = batch, jax.random.split(key)
        images = self.augment(pixels.astype(jnp.float32) / self.peak, augment_key)
        logits, statistics = in_step(
            self.model, variables, images, train=not self.frozen, key=dropout_key
        )
        losses = self.criterion(logits.astype(jnp.float32), labels)
        return mean_by_class(losses, labels, self.class_weights), statistics


def mean_by_class(losses: Array, labels: Labels, class_weights: tuple[float, ...] | None) -> Array:
    """The mean over the batch, each image weighted by its own class."""
    if class_weights is None:
        return losses.mean()
    return jnp.average(losses, weights=jnp.array(class_weights)[labels])


@dataclass(frozen=True)
class Classify(ImageTask):
    model: Normalized
    data: ImageData
    batch_size: int

    main_metrics = ("val_accuracy", "val_loss", "test_accuracy")

    def evaluate(self, model: Variables, *, final: bool) -> dict[str, float]:
        variables, peak = as_loaded(model), self.data.preprocessing.peak
        results: dict[str, float] = {}
        for side, split in self.data.held_out(final=final).items():
            logits = outputs_of(self.model, variables, split, peak, self.batch_size)
            found = scores(split.labels, logits)
            results |= {f"{side}_{n}": found[n] for n in ("loss", "accuracy", "macro_f1")}
        return results
