"""A trained detector."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data import ImageData, Split
from holdover.data.preprocessing import convert
from holdover.layers import Detection
from holdover.models.normalized import Normalized
from holdover.tasks import Inference
from holdover.tasks.detect.config import DetectConfig
from holdover.tasks.detect.detector_run import DetectorRun
from holdover.tasks.detect.outcomes import BoxOutcomes, Truths
from holdover.tasks.detect.task import candidates, matches, mean_box_score, own_scores
from holdover.tasks.vision.backbones import make_model
from holdover.tasks.vision.forward import compiled_forward


class TrainedDetector(DetectorRun):
    @cached_property
    def model(self) -> Normalized:
        """`model.apply(variables, images)` gives the input of `run.detection`."""
        return make_model(validate(DetectConfig, self._saved), self._objects, self.detection.size)

    @cached_property
    def detection(self) -> Detection:
        """The layer that turns the model's outputs into boxes."""
        return Detection(len(self.classes), **self._saved["detection"])

    def inference(self) -> Inference:
        """From `images` to every candidate's `boxes` and `scores`, before suppression."""

        def function(variables: Variables, images: jax.Array) -> dict[str, Any]:
            outputs: Any = self.model.apply(variables, images)
            boxes, scores = candidates(self.detection, outputs)
            return {"boxes": boxes, "scores": scores}

        return self._image_inference(function, fit="stretch")

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        forward = compiled_forward(self.model, "__call__", self._preprocessing.peak)
        outputs = forward(self.variables, convert(photo[None], self._preprocessing))
        boxes, scores = jax.device_get(candidates(self.detection, outputs))
        return boxes[0], scores[0]

    def _outcomes(
        self, config: Any, variables: Variables, data: ImageData, splits: list[Split], **common: Any
    ) -> "DetectionOutcomes":
        truths, classes = self._truths(data, splits)
        outputs = self._outputs(config, variables, splits)
        mean_boxes = None
        if common["split"] != "all":  # An outside set does not bring the training set's boxes.
            known = data.train.labels[data.train.labels[..., 0] >= 0, 1:]
            mean_boxes = np.tile(known.mean(0), (len(outputs), 1))
        return DetectionOutcomes(
            classes=classes,
            matches=matches(self.detection, outputs, truths),
            truths=truths.boxes,
            ignored=truths.ignored,
            layer=self.detection,
            outputs=outputs,
            mean_boxes=mean_boxes,
            **common,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class DetectionOutcomes(BoxOutcomes):
    """With the input of YOLOv1's layer for each image, and the mean box of its training set."""

    layer: Detection
    ignored: list[np.ndarray]
    outputs: np.ndarray
    mean_boxes: np.ndarray | None

    def results(self) -> dict[str, Any]:
        truths = Truths(self.truths, self.ignored)
        results = super().results() | own_scores(self.layer, self.outputs, truths)
        if self.mean_boxes is not None:
            results["mean_box_ap50"] = mean_box_score(self.mean_boxes, truths)
        return results
