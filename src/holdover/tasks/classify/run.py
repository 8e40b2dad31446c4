"""A trained classifier."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from holdover import data
from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data.files import some
from holdover.errors import UserError
from holdover.models.normalized import Normalized
from holdover.report import classification
from holdover.tasks.classify.config import ClassifyConfig, EvalConfig
from holdover.tasks.vision.backbones import make_model
from holdover.tasks.vision.building import ImageRun, expanded, side_of
from holdover.tasks.vision.forward import compiled_forward, in_batches, outputs_of

_PREDICTED_AT_ONCE = 32


class ClassifierRun(ImageRun):
    @cached_property
    def model(self) -> Normalized:
        """`model.apply(variables, images)` gives logits, for pixels in 0..1 at the run's size."""
        return make_model(validate(ClassifyConfig, self._saved), self._objects, len(self.classes))

    def predict(self, images: Any) -> np.ndarray:
        """The probability of each of `classes`: [images, classes].

        Takes paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
        """
        return softmax(self._forward("__call__", images), axis=-1)

    def features(self, images: Any) -> np.ndarray:
        """The input of the last layer, for the same kinds of image: [images, features]."""
        return self._forward("features", images)

    def _forward(self, method: str, images: Any) -> np.ndarray:
        pixels = data.convert_arrays(expanded(images), self._preprocessing)
        forward = compiled_forward(self.model, method, self._preprocessing.peak)
        return in_batches(
            forward, self.variables, pixels.__getitem__, len(pixels), _PREDICTED_AT_ONCE
        )

    def _for_eval(self, entries: dict[str, Any]) -> EvalConfig:
        return validate(EvalConfig, entries)

    def _evaluate(self, config: EvalConfig, variables: Variables, trust: bool) -> dict[str, Any]:
        side, splits, classes = self._splits(config)
        if strange := [name for name in classes if name not in self.classes]:
            raise UserError(f"data.path: the run knows {some(self.classes)}, not {some(strange)}")
        own_index = np.array([self.classes.index(name) for name in classes])
        labels = own_index[np.concatenate([split.labels for split in splits])]
        peak, names = self._preprocessing.peak, [name for split in splits for name in split.names]
        logits = np.concatenate(
            [outputs_of(self.model, variables, split, peak, config.batch_size) for split in splits]
        )
        return {
            "split": side,
            "images": len(labels),
            **classification.scores(labels, logits),
            **classification.details(labels, logits.argmax(-1), self.classes, names),
        }

    def _splits(self, config: EvalConfig) -> tuple[str, list[data.Split], tuple[str, ...]]:
        if config.eval.split == "all":
            source = config.data.source()
            found = data.prepare(
                source, val_fraction=0, test_fraction=0, preprocessing=self._preprocessing
            )
            return "all", list(found.splits.values()), found.classes
        found = config.data.prepare(self._preprocessing)
        self._check_same_data(found, "add eval.split=all to score every image in it")
        side, split = side_of(found, config.eval.split)
        return side, [split], found.classes
