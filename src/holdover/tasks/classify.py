"""Image classification as a Task."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.core.task import Variables
from holdover.data import ImageData, Split
from holdover.models.normalized import Normalized
from holdover.report.classification import scores
from holdover.tasks.augment import Augmentation
from holdover.tasks.images import ImageTask, as_loaded, in_batches


@dataclass(frozen=True)
class ClassifierLoss:
    model: Normalized
    peak: int
    augment: Augmentation
    label_smoothing: float = 0.0
    class_weights: tuple[float, ...] | None = None
    frozen: bool = False  # a frozen backbone keeps its batch statistics too

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables]:
        (pixels, labels), (augment_key, dropout_key) = batch, jax.random.split(key)
        images = self.augment(pixels.astype(jnp.float32) / self.peak, augment_key)
        outputs: Any = self.model.apply(
            variables, images, not self.frozen, rngs={"dropout": dropout_key}, mutable="batch_stats"
        )
        logits, statistics = outputs
        return cross_entropy(logits, labels, self.label_smoothing, self.class_weights), statistics


def cross_entropy(
    logits: Float[Array, "batch classes"],
    labels: Int[Array, " batch"],
    smoothing: float,
    class_weights: tuple[float, ...] | None,
) -> Array:
    """The mean over the batch, each image weighted by its own class."""
    targets = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), smoothing)
    losses = optax.softmax_cross_entropy(logits.astype(jnp.float32), targets)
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
            logits = logits_of(self.model, variables, split, peak, self.batch_size)
            found = scores(split.labels, logits)
            results |= {f"{side}_{n}": found[n] for n in ("loss", "accuracy", "macro_f1")}
        return results


def logits_of(
    model: Normalized, variables: Variables, split: Split, peak: int, batch_size: int
) -> np.ndarray:
    return in_batches(
        compiled_forward(model, "__call__", peak), variables, split.take, len(split), batch_size
    )


@lru_cache(maxsize=8)
def compiled_forward(model: Normalized, method: str, peak: int) -> Any:
    """A method of the model, on stored pixel values."""

    def forward(variables: Variables, pixels: Array) -> Array:
        result: Any = model.apply(variables, pixels.astype(jnp.float32) / peak, method=method)
        return result.astype(jnp.float32)

    return jax.jit(forward)
