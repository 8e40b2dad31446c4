"""A fine-tuned Darknet detector."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data import ImageData, Split
from holdover.data.preprocessing import convert
from holdover.models.darknet.network import Darknet, compiled_boxes, from_cfg
from holdover.report.average_precision import Matches
from holdover.tasks import Inference
from holdover.tasks.detect.outcomes import BoxOutcomes, Truths
from holdover.tasks.detect.run import DetectorRun
from holdover.tasks.yolo.task import Scorer, YoloConfig


class YoloRun(DetectorRun):
    """The run of a fine-tuned YOLO model, which finds boxes in photos."""

    @cached_property
    def model(self) -> Darknet:
        """`model.apply(variables, images, method="boxes")` gives every candidate and its scores."""
        model = from_cfg(self._metadata["cfg"], self._metadata["dialect"])
        return model.clone(dtype=validate(YoloConfig, self._saved).dtype)

    def inference(self) -> Inference:
        """From `images` to every candidate's `boxes` and `scores`, before suppression."""

        def function(variables: Variables, images: jax.Array) -> dict[str, Any]:
            boxes, scores = compiled_boxes(self.model, variables, images)
            return {"boxes": boxes, "scores": scores}

        return self._image_inference(function, fit=self._preprocessing.fit)

    @property
    def _nms_power(self) -> float | None:
        return self.model.nms_power

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        images = convert(photo[None], self._preprocessing) / np.float32(self._preprocessing.peak)
        boxes, scores = jax.device_get(compiled_boxes(self.model, self.variables, images))
        return self._preprocessing.frame(photo.shape).restore(boxes[0]), scores[0]

    def _outcomes(
        self, config: Any, variables: Variables, data: ImageData, splits: list[Split], **common: Any
    ) -> BoxOutcomes:
        scorer = Scorer(self.model, config.loss.build(), self._preprocessing.peak)
        (truths, classes), losses = self._truths(data, splits), []
        matches: list[Matches] = []
        for split in splits:
            rows = slice(len(matches), len(matches) + len(split))
            own, frames = Truths(truths.boxes[rows], truths.ignored[rows]), data.frames(split)
            for found, loss in scorer.matches(variables, split, own, frames, config.batch_size):
                matches.append(found)
                losses.append(loss)
        return BoxOutcomes(
            classes=classes, matches=matches, truths=truths.boxes, losses=losses, **common
        )
