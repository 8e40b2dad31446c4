"""Running a network forward: in a training step, and over any number of stored images."""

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
from holdover.models.classifier import Normalized
from holdover.tasks.vision.augment import Augmentation, Images

T = TypeVar("T")
Extras = dict[str, Array]  # what a loss logs beside its value


def forward_in_step(
    model: nn.Module, variables: Variables, *inputs: Array, key: PRNGKeyArray
) -> tuple[Array, Variables]:
    """The output in training mode, and the collections that the pass changed."""
    both: Any = model.apply(variables, *inputs, True, rngs={"dropout": key}, mutable="batch_stats")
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


@dataclass(frozen=True)
class SupervisedLoss:
    """Augments a batch, mixes it and runs the model. A task's subclass scores the outputs."""

    model: Normalized
    peak: int
    augment: Augmentation

    def __call__(
        self, variables: Variables, batch: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Array, Variables, Extras]:
        (pixels, labels), (augment_key, dropout_key) = batch, jax.random.split(key)
        images, labels = self.augmented(pixels.astype(jnp.float32) / self.peak, labels, augment_key)
        images, mix = self.augment.mixed(images, augment_key)
        outputs, statistics = forward_in_step(self.model, variables, images, key=dropout_key)
        loss, extras = mix(partial(self.of_outputs, variables, outputs), labels)
        return loss, statistics, extras

    def augmented(self, images: Images, labels: Array, key: PRNGKeyArray) -> tuple[Images, Any]:
        """The changed images and their labels. Override it where labels must move along."""
        return self.augment(images, key), labels

    def of_outputs(self, variables: Variables, outputs: Array, labels: Any) -> tuple[Array, Extras]:
        """The batch's mean loss. With mixup it is called twice, with either image's labels."""
        raise NotImplementedError
