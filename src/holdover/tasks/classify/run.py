"""A trained classifier."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data import ImageData, Split
from holdover.data.files import some
from holdover.errors import UserError
from holdover.models.normalized import Normalized
from holdover.tasks import Answer, Inference
from holdover.tasks.classify.config import ClassifyConfig, ClassifyEvalConfig
from holdover.tasks.classify.outcomes import ClassifierOutcomes
from holdover.tasks.classify.scores import probabilities_of
from holdover.tasks.vision.answers import class_answers
from holdover.tasks.vision.backbone_run import BackboneRun
from holdover.tasks.vision.backbones import make_model


class ClassifierRun(BackboneRun):
    @cached_property
    def model(self) -> Normalized:
        """`model.apply(variables, images)` gives logits, for pixels in 0..1 at the run's size."""
        return make_model(validate(ClassifyConfig, self._saved), self._objects, len(self.classes))

    def predict(self, images: Any) -> np.ndarray:
        """The probability of each of `classes`: [images, classes].

        Args:
            images: Paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
        """
        return probabilities_of(self._forward("__call__", images), multilabel=False)

    def predict_each(self, inputs: Sequence[str]) -> Iterator[Answer]:
        """Yields each image's most likely class, and the probability of every class.

        Args:
            inputs: Image files and folders.
        """
        return class_answers(self.predict, self.classes, inputs)

    def inference(self) -> Inference:
        """From `images` to `logits` and `probabilities`: [images, classes]."""

        def function(variables: Variables, images: jax.Array) -> dict[str, Any]:
            logits: Any = self.model.apply(variables, images)
            return {"logits": logits, "probabilities": jax.nn.softmax(logits)}

        return self._image_inference(function)

    def _for_eval(self, entries: dict[str, Any]) -> ClassifyEvalConfig:
        return validate(ClassifyEvalConfig, entries)

    def _outcomes(
        self, config: Any, variables: Variables, data: ImageData, splits: list[Split], **common: Any
    ) -> ClassifierOutcomes:
        if strange := [label for label in data.classes if label not in self.classes]:
            raise UserError(f"data.path: the run knows {some(self.classes)}, not {some(strange)}")
        own_index = np.array([self.classes.index(label) for label in data.classes])
        labels = own_index[np.concatenate([split.labels for split in splits])]
        logits = self._outputs(config, variables, splits)
        return ClassifierOutcomes(classes=self.classes, labels=labels, logits=logits, **common)
