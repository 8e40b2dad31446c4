"""`task: detect`: any classifier's network, with YOLOv1's layer in place of the logits."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data.preprocessing import convert
from holdover.layers import Detection
from holdover.models.normalized import Normalized
from holdover.tasks.detect.config import DetectConfig, EvalConfig
from holdover.tasks.detect.task import Detect, DetectorLoss, decode, mean_box_score, scores
from holdover.tasks.spec import Built, Objects
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.backbones import Backbone, make_model
from holdover.tasks.vision.building import built, feed_for, image_kind, placement_for, side_of
from holdover.tasks.vision.detector_run import DetectorRun
from holdover.tasks.vision.forward import compiled_forward, outputs_of


class TrainedDetector(DetectorRun):
    @cached_property
    def model(self) -> Normalized:
        """`model.apply(variables, images)` gives the input of `run.detection`."""
        return make_model(validate(DetectConfig, self._saved), self._objects, self.detection.size)

    @cached_property
    def detection(self) -> Detection:
        return Detection(len(self.classes), **self._saved["detection"])

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        forward = compiled_forward(self.model, "__call__", self._preprocessing.peak)
        outputs = forward(self.variables, convert(photo[None], self._preprocessing))
        boxes, confidence, by_class = jax.device_get(decode(self.detection, outputs))
        return boxes[0], confidence[0, :, None].clip(0) * by_class[0]

    def _for_eval(self, entries: dict[str, Any]) -> EvalConfig:
        return validate(EvalConfig, entries)

    def _evaluate(self, config: EvalConfig, variables: Variables, trust: bool) -> dict[str, Any]:
        data = config.data.prepare(self._preprocessing)
        self._check_same_data(data)
        side, split = side_of(data, config.eval.split)
        outputs = outputs_of(
            self.model, variables, split, data.preprocessing.peak, config.batch_size
        )
        found = scores(self.detection, outputs, split)
        baseline = mean_box_score(data.train, split)
        return {"split": side, "images": len(split), **found, "mean_box_ap50": baseline}


def build(config: DetectConfig, objects: Objects, restoring: bool) -> Built:
    placement, data = placement_for(config), config.data.prepare()
    layer = Detection(len(data.classes), **config.detection.settings())
    feed = feed_for(config, data.train, placement)
    net = Backbone(config.with_lengths(feed.steps_per_epoch), objects, data, layer.size, restoring)
    augment = Augmentation(**config.augment.settings())
    loss = DetectorLoss(net.model, layer, data.preprocessing.peak, augment, net.frozen)
    descent = net.descent(loss, placement, feed)
    task = Detect(descent, net.first, feed, config.seed, net.model, layer, data, config.batch_size)
    return built(task, net.config, net.model.network, net.shapes, data)


SPEC = image_kind(
    DetectConfig,
    build,
    run=TrainedDetector,
    resume_keys=("data.path", "data.names", "devices"),
    eval_keys=("eval.split", "data.path", "data.names", "batch_size"),
)
