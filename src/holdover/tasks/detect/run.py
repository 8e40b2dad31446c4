"""A trained detector."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data.preprocessing import convert
from holdover.layers import Detection
from holdover.models.normalized import Normalized
from holdover.tasks import Inference
from holdover.tasks.detect.config import DetectConfig, DetectEvalConfig
from holdover.tasks.detect.task import decode, mean_box_score, scores
from holdover.tasks.vision.backbones import make_model
from holdover.tasks.vision.detector_run import DetectorRun
from holdover.tasks.vision.forward import compiled_forward, outputs_of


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
            boxes, confidence, by_class = decode(self.detection, outputs)
            return {"boxes": boxes, "scores": confidence[..., None].clip(0) * by_class}

        return self._image_inference(function, fit="stretch")

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        forward = compiled_forward(self.model, "__call__", self._preprocessing.peak)
        outputs = forward(self.variables, convert(photo[None], self._preprocessing))
        boxes, confidence, by_class = jax.device_get(decode(self.detection, outputs))
        return boxes[0], confidence[0, :, None].clip(0) * by_class[0]

    def _for_eval(self, entries: dict[str, Any]) -> DetectEvalConfig:
        return validate(DetectEvalConfig, entries)

    def _evaluate(self, config: Any, variables: Variables, trust: bool) -> dict[str, Any]:
        (data, name, split), peak = self._own_split(config), self._preprocessing.peak
        outputs = outputs_of(self.model, variables, split, peak, config.batch_size)
        found = self._with_metrics(config, scores(self.detection, outputs, split))
        baseline = mean_box_score(data.train, split)
        return {"split": name, "images": len(split), **found, "mean_box_ap50": baseline}
