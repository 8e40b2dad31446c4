"""A trained regressor."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data import ImageData, Split
from holdover.data.files import some
from holdover.errors import UserError
from holdover.formats.tables import name_key
from holdover.models.classifier import Normalized, Rescaled
from holdover.tasks import Answer, Inference
from holdover.tasks.regress.outcomes import RegressorOutcomes
from holdover.tasks.regress.task import RegressConfig
from holdover.tasks.vision.pipeline import make_model
from holdover.tasks.vision.predicting import BackboneRun


class RegressorRun(BackboneRun):
    """The run of a regressor, which predicts numbers from images."""

    @property
    def targets(self) -> tuple[str, ...]:
        """The names of the targets, in the order of the model's outputs."""
        return self.classes

    @cached_property
    def model(self) -> Normalized:
        """`model.apply(variables, images)` gives values in the targets' own units."""
        config = validate(RegressConfig, self._saved)
        return make_model(config, self._objects, len(self.targets), wrapper=Rescaled)

    def predict(self, images: Any) -> np.ndarray:
        """The value of each of `targets`, in its own unit: [images, targets].

        Args:
            images: Paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
        """
        return np.mean(self._predictions(images), axis=0)

    def predict_each(self, inputs: Sequence[str], *, draw: str | None = None) -> Iterator[Answer]:
        """Yields each image's value of every target.

        Args:
            inputs: Image files and folders.
            draw: A folder, which gets each photo with the Grad-CAM of its first target.
        """

        def answer(path: Path, row: np.ndarray) -> Answer:
            record = {
                "path": str(path),
                "values": dict(zip(self.targets, row.tolist(), strict=True)),
            }
            return Answer(record, [(path, *(f"{x:.6g}" for x in row))], ("image", *self.targets))

        return self._answers(inputs, draw, answer)

    def inference(self) -> Inference:
        """From `images` to `values` in the targets' own units: [images, targets]."""

        def function(variables: Variables, images: jax.Array) -> dict[str, Any]:
            return {"values": self.model.apply(variables, images)}

        return self._image_inference(function)

    def _to_explain(self, row: np.ndarray) -> int:
        return 0

    def _outcomes(
        self, config: Any, variables: Variables, data: ImageData, splits: list[Split], **common: Any
    ) -> RegressorOutcomes:
        if data.classes == self.targets or len(data.classes) == len(self.targets) == 1:
            order = list(range(len(self.targets)))
        elif set(map(name_key, self.targets)) <= set(theirs := list(map(name_key, data.classes))):
            order = [theirs.index(name_key(name)) for name in self.targets]
        else:
            raise UserError(
                f"data.label_column: the run predicts {some(self.targets)}, not "
                f"{some(data.classes)}; choose those columns, or rename them by data.names"
            )
        labels = np.concatenate([split.labels for split in splits])[:, order]
        predicted = self._outputs(config, variables, splits)
        return RegressorOutcomes(targets=self.targets, labels=labels, predicted=predicted, **common)
