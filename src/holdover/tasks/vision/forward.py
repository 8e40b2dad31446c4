"""Running a network forward: in a training step, and over any number of stored images."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from holdover.core.compiling import code_cache
from holdover.core.task import Variables
from holdover.data import Split
from holdover.errors import UserError, blame
from holdover.models.classifier import Normalized
from holdover.tasks.vision.augment import Augmentation, Images
from holdover.tasks.vision.feed import Batch

T = TypeVar("T")
Extras = dict[str, Array]  # what a loss logs beside its value

_OFFERED = {"batch", "features", "step", "key", "variables", "classes"}


def forward_in_step(
    model: nn.Module, variables: Variables, *inputs: Array, key: PRNGKeyArray, method: Any = None
) -> tuple[Any, Variables]:
    """The model's output in training mode, and the collections that the pass changed.

    Args:
        model: A module whose argument after its inputs is `train`.
        variables: As the loss got them.
        inputs: Such as a batch's images.
        key: For dropout.
        method: The name of a method to call in place of the module, such as `with_features`.
    """
    rngs = {"dropout": key}
    both: Any = model.apply(
        variables, *inputs, True, rngs=rngs, mutable="batch_stats", method=method
    )
    return both


def with_extras(result: Any) -> tuple[Any, dict[str, Array]]:
    """What a user's loss returned, as its losses and the extras to log, which may be left out."""
    match result:
        case (losses, dict() as extras):
            return losses, extras
    return result, {}


def outputs_of(
    model: Normalized, variables: Variables, split: Split, peak: int, batch_size: int
) -> np.ndarray:
    forward = compiled_forward(model, "__call__", peak)
    return np.concatenate(list(in_batches(forward, variables, split.take, len(split), batch_size)))


@code_cache
def compiled_forward(model: Normalized, method: str, peak: int) -> Any:
    """A method of the model, on stored pixel values."""

    def forward(variables: Variables, pixels: Array) -> Array:
        result: Any = model.apply(variables, pixels.astype(jnp.float32) / peak, method=method)
        return result.astype(jnp.float32)

    return jax.jit(forward)


def in_batches(
    forward: Callable[[Variables, Any], Array],
    variables: Variables,
    take: Callable[[slice], np.ndarray],
    count: int,
    batch_size: int,
) -> Iterator[np.ndarray]:
    """`forward` of `count` images, by batch. The last is padded, so that nothing recompiles."""

    def launch(start: int) -> tuple[Array, int]:
        pixels = take(slice(start, start + batch_size))
        padded = np.pad(pixels, [(0, batch_size - len(pixels)), (0, 0), (0, 0), (0, 0)])
        return forward(variables, padded), len(pixels)

    for outputs, rows in one_ahead(map(launch, range(0, max(count, 1), batch_size))):
        yield np.asarray(outputs)[:rows]


def one_ahead(launched: Iterable[T]) -> Iterator[T]:
    """Yields each result once the next is launched, so a device works while the host reads."""
    padded: Iterable[Any] = chain(launched, [None])
    return (result for result, _ in pairwise(padded))


def asked_for(criterion: Callable[..., Any]) -> set[str]:
    """What a loss names after its outputs and labels. One with a default is its own setting."""
    others = list(inspect.signature(criterion).parameters.values())[2:]
    return {p.name for p in others if p.default is p.empty or p.default is None} & _OFFERED


@dataclass(frozen=True)
class SupervisedLoss:
    """Augments a batch, mixes it, runs the model, and lets a criterion judge the outputs.

    Attributes:
        criterion: A function of (outputs, labels), and of what else it has `asked_for`.
        name: What messages call the criterion.
    """

    model: Normalized
    augment: Augmentation
    criterion: Callable[..., Any]
    classes: tuple[str, ...]
    name: str | None = None

    def __call__(
        self, variables: Variables, batch: Batch, key: PRNGKeyArray, step: Array
    ) -> tuple[Array, Variables, Extras]:
        (augment_key, dropout_key, own_key), asked = jax.random.split(key, 3), self.asked
        images, labels = self.augmented(batch.images, batch.labels, augment_key)
        images, mix = self.augment.mixed(images, augment_key)
        forward = partial(forward_in_step, self.model, variables, images, key=dropout_key)
        if "features" in asked:
            (outputs, features), statistics = forward(method="with_features")
        else:
            (outputs, statistics), features = forward(), None
        offered = {"features": features, "step": step, "key": own_key}
        offered |= {"variables": variables, "classes": self.classes}

        def loss_of(samples: Batch) -> tuple[Array, Extras]:
            """With mixup it is called twice, with the labels and columns of either image."""
            given = offered | {"batch": samples._replace(images=images)}
            with blame(f"loss._target_: {self.name}" if self.name else "loss"):
                result = self.criterion(
                    outputs.astype(jnp.float32), samples.labels, **{n: given[n] for n in asked}
                )
            losses, extras = with_extras(result)
            return self.mean(losses, samples.labels), extras

        loss, extras = mix(loss_of, batch._replace(images=None, labels=labels))
        return loss, statistics, extras

    @property
    def asked(self) -> set[str]:
        return asked_for(self.criterion)

    def augmented(self, images: Images, labels: Array, key: PRNGKeyArray) -> tuple[Images, Any]:
        """The changed images and their labels. Override it where labels must move along."""
        return self.augment(images, key), labels

    def mean(self, losses: Any, labels: Any) -> Array:
        """The batch's loss, from what the criterion returned."""
        return self.by_image(losses, labels).mean()

    def by_image(self, losses: Any, labels: Any) -> Array:
        if getattr(losses, "shape", None) != (len(labels),):
            raise UserError(
                f"loss._target_: {self.name}(outputs, labels) must return one value an image, "
                f"of shape ({len(labels)},), not {jax.tree.map(np.shape, losses)}"
            )
        return losses
