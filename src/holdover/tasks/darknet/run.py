"""An imported Darknet model, as a run."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NoReturn

import jax
import numpy as np

from holdover.core.task import Variables
from holdover.data.fitting import Frame
from holdover.data.preprocessing import as_pictures, with_channels
from holdover.errors import UserError
from holdover.models.darknet import cfg
from holdover.models.darknet.network import Darknet
from holdover.models.darknet.plan import Layer, plan_layers
from holdover.runs.folder import RunFolder
from holdover.tasks import Answer, Inference, Run
from holdover.tasks.vision.answers import class_answers
from holdover.tasks.vision.detector_run import DetectorRun
from holdover.tasks.vision.run import ImageRun, expanded


class ImportedRun(ImageRun):
    @cached_property
    def model(self) -> Darknet:
        return _model(self._metadata["cfg"], self._saved["dialect"])

    def evaluate(self, *overrides: str, trust: bool = False) -> NoReturn:
        raise UserError("this model was imported, so it has no data to score; use predict")

    def features(self, images: Any) -> NoReturn:
        raise UserError(
            "for an imported model's layers, use run.model.apply(..., method='outputs')"
        )

    def inference(self) -> Inference:
        """From `images` to `boxes` and `scores`, to `probabilities`, or to the last `output`."""
        layers = self.model.layers

        def function(variables: Variables, images: jax.Array) -> dict[str, Any]:
            if head_of(layers):
                boxes, scores = self.model.apply(variables, images, method="boxes")
                return {"boxes": boxes, "scores": scores}
            name = "probabilities" if layers[-1].kind == "softmax" else "output"
            return {name: self.model.apply(variables, images)}

        return self._image_inference(function, layers[0].shape, fit=self._saved["fit"])

    def _fitted(self, photo: np.ndarray) -> tuple[np.ndarray, Frame]:
        height, width, channels = self.model.layers[0].shape
        if channels not in (1, 3) or height * width == 1:
            raise UserError("this model takes no photos; call run.model.apply(run.variables, x)")
        frame = Frame.of(photo.shape, (height, width), self._saved["fit"])
        return with_channels(frame.apply(photo), channels)[None], frame


class ImportedDetector(ImportedRun, DetectorRun):
    @property
    def _nms_power(self) -> float | None:  # type: ignore[override]
        return head_of(self.model.layers).options.get("nms_power")  # type: ignore[union-attr]

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels, frame = self._fitted(photo)
        boxes, scores = jax.device_get(self._boxes(self.variables, pixels))
        return frame.restore(boxes[0]), scores[0]

    @cached_property
    def _boxes(self) -> Any:
        return jax.jit(partial(self.model.apply, method="boxes"))


class ImportedClassifier(ImportedRun):
    def predict(self, images: Any) -> np.ndarray:
        """The probability of each of `classes`: [images, classes]."""
        if self.model.layers[-1].kind != "softmax":
            raise UserError("this model ends in no softmax; call run.model.apply(run.variables, x)")
        photos = as_pictures(expanded(images))
        rows = [self._forward(self.variables, self._fitted(photo)[0])[0] for photo in photos]
        return np.reshape(rows, (-1, len(self.classes)))

    def predict_each(self, inputs: Sequence[str]) -> Iterator[Answer]:
        """Yields each image's most likely class, and the probability of every class.

        Args:
            inputs: Image files and folders.
        """
        return class_answers(self.predict, self.classes, inputs)

    @cached_property
    def _forward(self) -> Any:
        return jax.jit(self.model.apply)


@lru_cache(maxsize=4)
def _model(text: str, dialect: cfg.Dialect) -> Darknet:
    return Darknet(plan_layers(cfg.read_sections(text, "spec.json"), dialect), dialect)


def open_imported(folder: RunFolder, *others: Any) -> Run:
    layers = _model(folder.metadata()["cfg"], folder.config()["dialect"]).layers
    return (ImportedDetector if head_of(layers) else ImportedClassifier)(folder, *others)


def head_of(layers: tuple[Layer, ...]) -> Layer | None:
    """The last detection layer, if the model is a detector."""
    return next((layer for layer in reversed(layers) if "classes" in layer.options), None)
