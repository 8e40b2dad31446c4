"""Photos in, boxes out: what all detectors share, and the one that `task: detect` trains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from holdover.config.schema import validate
from holdover.core.ranges import FRACTION
from holdover.core.task import Variables
from holdover.data import ImageData, Split, find_images, open_image
from holdover.data.box_results import coco_ids, saving_results
from holdover.data.boxes import ignored_in
from holdover.data.preprocessing import as_pictures, as_rgb, convert
from holdover.errors import UserError
from holdover.layers import Detection
from holdover.models.classifier import Normalized
from holdover.report.boxes import Box, drawn, report
from holdover.report.pictures import picture_paths, save_picture, without_own_pictures
from holdover.tasks import Answer, Inference
from holdover.tasks.detect.config import DetectConfig
from holdover.tasks.detect.outcomes import BoxOutcomes, Truths, truths_of
from holdover.tasks.detect.task import candidates, matches, mean_box_score, own_scores
from holdover.tasks.vision.forward import compiled_forward
from holdover.tasks.vision.outcomes import OutcomesRun
from holdover.tasks.vision.pipeline import make_model
from holdover.tasks.vision.run import expanded, in_chunks

_THRESHOLD = 0.25
_HEADER = ("image", "label", "score", "x1", "y1", "x2", "y2")


class DetectorRun(OutcomesRun):
    def predict(self, images: Any, *, threshold: float = _THRESHOLD) -> list[list[Box]]:
        """For each image, its boxes that score over `threshold`: `label`, `score` and `xyxy`.

        Args:
            images: Paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
            threshold: The least score of a box, from 0 to 1.
        """
        return self._found(images, threshold)

    def predict_each(
        self,
        inputs: Sequence[str],
        *,
        threshold: float = _THRESHOLD,
        draw: str | None = None,
        coco: str | None = None,
        annotations: str | None = None,
    ) -> Iterator[Answer]:
        """Yields each image's boxes.

        Args:
            inputs: Image files and folders.
            threshold: The least score of a box, from 0 to 1.
            draw: A folder, which gets each photo with its boxes.
            coco: A JSON file, which gets all boxes in COCO's results format, after the last image.
            annotations: The COCO file whose ids those results use. By default it is the one that
                lies with the photos.
        """
        if annotations and not coco:
            raise UserError("--annotations has no effect without --coco; add --coco results.json")
        paths = without_own_pictures(find_images(inputs), draw)
        pictures = picture_paths(paths, draw, "--draw", inputs)
        # A tenth of a pixel can tip a small box over one of the thresholds that COCO scores at.
        find = partial(self._found, threshold=threshold, decimals=4 if coco else 1)
        found = in_chunks(find, paths, 32)
        if coco:
            ids = coco_ids(paths, self.classes, annotations)
            found = saving_results(found, ids, Path(coco).expanduser())
        for path, boxes in found:
            if draw:
                save_picture(drawn(as_rgb(open_image(path)), boxes, self.classes), pictures[path])
            record = {"path": str(path), "boxes": [box._asdict() for box in boxes]}
            rows = [(path, b.label, f"{b.score:.3f}", *map(round, b.xyxy)) for b in boxes]
            yield Answer(record, rows or [(path, "(nothing)", *[""] * 5)], _HEADER)

    def _found(self, images: Any, threshold: float, decimals: int = 1) -> list[list[Box]]:
        FRACTION.check("", threshold=threshold)
        power = self._nms_power
        return [
            report(*self._candidates(photo), self.classes, photo.shape, threshold, power, decimals)
            for photo in as_pictures(expanded(images))
        ]

    @property
    def _nms_power(self) -> float | None:
        """The exponent of the distance term in DIoU suppression, or None for plain IoU."""
        return None

    def _truths(self, data: Any, splits: list[Split]) -> tuple[Truths, tuple[str, ...]]:
        """Those of these splits of BoxedImages, as `truths_of` gives them."""
        labels = np.concatenate([split.labels for split in splits])
        ignored = ignored_in(data.ignored, (name for split in splits for name in split.names))
        return truths_of(labels, ignored, data.classes, self.classes)

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes as (x, y, w, h) in fractions of the photo, and their scores for each class."""
        raise NotImplementedError


class TrainedDetector(DetectorRun):
    """The run of a network with YOLOv1's detection layer, which finds boxes in photos."""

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

        return self._image_inference(function, fit=self._preprocessing.fit)

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        forward = compiled_forward(self.model, "__call__", self._preprocessing.peak)
        outputs = forward(self.variables, convert(photo[None], self._preprocessing))
        boxes, scores = jax.device_get(candidates(self.detection, outputs))
        return self._preprocessing.frame(photo.shape).restore(boxes[0]), scores[0]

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
            matches=matches(self.detection, outputs, truths, common["frames"]),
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
