"""An imported Darknet model, as a run."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NoReturn

import jax
import numpy as np
from pydantic import ConfigDict, Field

from holdover.config.schema import Place, Section, validate
from holdover.core.task import Variables
from holdover.data import find_images
from holdover.data.box_layouts import Points
from holdover.data.boxes import ignored_in, labelled_photos, padded
from holdover.data.preprocessing import Frame, as_pictures, with_channels
from holdover.data.source import SPLITS, TEST, TRAIN, VAL, Source
from holdover.errors import UserError, printable
from holdover.machine.devices import DeviceName, MatmulPrecision
from holdover.models.darknet.network import Darknet, compiled_boxes, from_cfg
from holdover.models.darknet.shapes import Layer
from holdover.report.average_precision import match
from holdover.report.evaluation import PredictionsFile
from holdover.runs.folder import RunFolder
from holdover.tasks import Answer, Inference, Run
from holdover.tasks.detect.outcomes import BoxOutcomes, truths_of
from holdover.tasks.detect.run import DetectorRun
from holdover.tasks.evaluation import Evaluation
from holdover.tasks.vision.run import ImageRun, class_answer, expanded, in_chunks


class ScoredData(Section):
    path: Place
    names: Place | None = None
    extension: str | None = None
    points: Points | None = None


class ScoredSplit(Section):
    split: Literal["train", "val", "test", "all"] | None = None


class ImportedEvalConfig(Section):
    model_config = ConfigDict(extra="ignore")  # The stored keys only describe the import.

    device: DeviceName
    deterministic: bool = False
    matmul_precision: MatmulPrecision = "default"
    data: ScoredData
    eval: ScoredSplit = Field(default_factory=ScoredSplit)


class ImportedRun(ImageRun):
    @cached_property
    def model(self) -> Darknet:
        return from_cfg(self._metadata["cfg"], self._saved["dialect"])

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
    """A detector that was imported from Darknet's files."""

    @property
    def _nms_power(self) -> float | None:
        return self.model.nms_power

    def _candidates(
        self, photo: np.ndarray, variables: Variables | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        pixels, frame = self._fitted(photo)
        found = compiled_boxes(self.model, variables or self.variables, pixels)
        boxes, scores = jax.device_get(found)
        return frame.restore(boxes[0]), scores[0]

    def _for_eval(self, entries: dict[str, Any]) -> Any:
        if "data" not in entries:
            raise UserError(
                "this model was imported, so it has no data to score; add data.path=..."
            )
        return validate(ImportedEvalConfig, entries)

    def _scored(
        self, config: Any, variables: Variables, file: PredictionsFile | None = None
    ) -> Evaluation:
        """Each photo is fitted to the model as `predict` fits it, so no decoded copy is kept."""
        where = config.data
        source, boxes, ignored = labelled_photos(**where.settings())
        split, rows = _chosen(source, config.eval.split)
        names, paths = [source.names[row] for row in rows], list(source.pictures())
        labels = padded([boxes[name] for name in names])
        truths, classes = truths_of(
            labels, ignored_in(ignored, names), source.classes, self.classes
        )
        photos = as_pictures([paths[row] for row in rows])
        found = (self._candidates(photo, variables) for photo in photos)
        each = zip(found, *truths, strict=True)
        outcomes = BoxOutcomes(
            split=split,
            names=[str(paths[row]) for row in rows],
            folds=[None] * len(rows),
            places=[],
            frames=[Frame((1, 1), (1, 1))] * len(rows),  # The boxes are in the photos' own already.
            peak=255,
            classes=classes,
            matches=[match(*own, boxes, ignored, self._nms_power) for own, boxes, ignored in each],
            truths=truths.boxes,
        )
        if file:
            file.add(outcomes.columns())
        ending = f"{split}-{hashlib.sha256(truths.boxes).hexdigest()[:6]}"
        caption = printable(f"{self.path.name}, {Path(where.path).name}, {split}")
        return Evaluation.of(outcomes, self.path, ending, caption)


def _chosen(source: Source, split: str | None) -> tuple[str, np.ndarray]:
    """By default the data's own test set, or else its validation set, or else all of it."""
    sets = {SPLITS[which]: source.splits == which for which in (TEST, VAL)}
    sets |= {"all": source.splits >= 0, "train": source.splits == TRAIN}
    present = {name: np.flatnonzero(rows) for name, rows in sets.items() if rows.any()}
    if (split := split or next(iter(present))) not in present:
        raise UserError(f"eval.split: the data has no {split} set; choose {' or '.join(present)}")
    return split, present[split]


class ImportedClassifier(ImportedRun):
    """A classifier that was imported from Darknet's files."""

    def evaluate(self, *overrides: str, trust: bool = False) -> NoReturn:
        raise UserError("this model was imported, and only a detector can be scored; use predict")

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
        rows = in_chunks(self.predict, find_images(inputs))
        return (class_answer(self.classes, path, row) for path, row in rows)

    @cached_property
    def _forward(self) -> Any:
        return jax.jit(self.model.apply)


def open_imported(folder: RunFolder, *others: Any) -> Run:
    layers = from_cfg(folder.metadata()["cfg"], folder.config()["dialect"]).layers
    return (ImportedDetector if head_of(layers) else ImportedClassifier)(folder, *others)


def head_of(layers: tuple[Layer, ...]) -> Layer | None:
    """The last detection layer, if the model is a detector."""
    return next((layer for layer in reversed(layers) if "classes" in layer.options), None)
