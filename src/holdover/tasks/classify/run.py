"""A trained classifier."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from holdover.config.schema import validate
from holdover.core.ranges import FRACTION
from holdover.core.task import Variables
from holdover.data import ImageData, Split
from holdover.data.files import some
from holdover.errors import UserError
from holdover.models.classifier import Normalized
from holdover.runs.folder import RunFolder
from holdover.tasks import Answer, Inference
from holdover.tasks.classify.outcomes import ClassifierOutcomes
from holdover.tasks.classify.scores import probabilities_of
from holdover.tasks.classify.task import ClassifyConfig
from holdover.tasks.vision.pipeline import make_model
from holdover.tasks.vision.predicting import BackboneRun
from holdover.tasks.vision.run import class_answer

_log = logging.getLogger(__name__)


class ClassifierRun(BackboneRun):
    """The run of a classifier, which gives each image a probability for every class."""

    _multilabel = False

    @cached_property
    def model(self) -> Normalized:
        """`model.apply(variables, images)` gives logits, for pixels in 0..1 at the run's size."""
        return make_model(validate(ClassifyConfig, self._saved), self._objects, len(self.classes))

    def predict(self, images: Any) -> np.ndarray:
        """The probability of each of `classes`: [images, classes].

        Args:
            images: Paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
        """
        return probabilities_of(
            np.stack(self._predictions(images)), multilabel=self._multilabel
        ).mean(0)

    def predict_each(self, inputs: Sequence[str], *, draw: str | None = None) -> Iterator[Answer]:
        """Yields each image's most likely class, and the probability of every class.

        Args:
            inputs: Image files and folders.
            draw: A folder, which gets each photo with the Grad-CAM of its most likely class.
        """
        return self._answers(inputs, draw, partial(class_answer, self.classes))

    def inference(self) -> Inference:
        """From `images` to `logits` and `probabilities`: [images, classes]."""

        def function(variables: Variables, images: jax.Array) -> dict[str, Any]:
            logits: Any = self.model.apply(variables, images)
            squash = jax.nn.sigmoid if self._multilabel else jax.nn.softmax
            return {"logits": logits, "probabilities": squash(logits)}

        return self._image_inference(function)

    def _outcomes(
        self, config: Any, variables: Variables, data: ImageData, splits: list[Split], **common: Any
    ) -> ClassifierOutcomes:
        if strange := [label for label in data.classes if label not in self.classes]:
            raise UserError(
                f"data.path: the run knows {some(self.classes)}, not {some(strange)}; "
                "data.names can rename classes"
            )
        own_index = np.array([self.classes.index(label) for label in data.classes])
        labels = self._own_labels(np.concatenate([split.labels for split in splits]), own_index)
        logits = self._outputs(config, variables, splits)
        return ClassifierOutcomes(classes=self.classes, labels=labels, logits=logits, **common)

    def _own_labels(self, labels: np.ndarray, own_index: np.ndarray) -> np.ndarray:
        """Renumbers labels by `own_index`: this run's number for each of the data's classes."""
        if labels.ndim == 2:
            raise UserError("data: it is multi-label, and this run gives each image one class")
        return own_index[labels]


class MultiLabelRun(ClassifierRun):
    """Each class has a probability of its own, so an image's need not add up to 1."""

    _multilabel = True

    def predict_each(
        self, inputs: Sequence[str], *, threshold: float = 0.5, draw: str | None = None
    ) -> Iterator[Answer]:
        """Yields the classes that apply to each image, and the probability of every class.

        Args:
            inputs: Image files and folders.
            threshold: A class applies if its probability is above this.
            draw: A folder, which gets each photo with the Grad-CAM of its most likely class.
        """
        FRACTION.check("", threshold=threshold)

        def answer(path: Path, row: np.ndarray) -> Answer:
            probabilities = dict(zip(self.classes, row.tolist(), strict=True))
            labels = [name for name, p in probabilities.items() if p > threshold]
            rows = [(path, name, f"{probabilities[name]:.3f}") for name in labels]
            record = {"path": str(path), "labels": labels, "probabilities": probabilities}
            return Answer(record, rows or [(path, "(nothing)", "")])

        return self._answers(inputs, draw, answer)

    def _own_labels(self, labels: np.ndarray, own_index: np.ndarray) -> np.ndarray:
        if absent := [name for k, name in enumerate(self.classes) if k not in own_index]:
            _log.warning(
                "this data never mentions %s, so no image counts as having it", some(absent)
            )
        ticks = np.zeros((len(labels), len(self.classes)), bool)
        ticks[:, own_index] = labels if labels.ndim == 2 else np.eye(len(own_index))[labels]
        return ticks


def open_classifier(folder: RunFolder, *rest: Any) -> ClassifierRun:
    return (MultiLabelRun if folder.metadata().get("multilabel") else ClassifierRun)(folder, *rest)
