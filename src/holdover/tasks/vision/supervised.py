"""The training pass of the tasks whose network predicts each image's label."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from holdover.core.task import Variables
from holdover.models.normalized import Normalized
from holdover.tasks.vision.augment import Augmentation, Images
from holdover.tasks.vision.forward import forward_in_step

Extras = dict[str, Array]  # what a loss logs beside its value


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
