"""`task: detect`: any classifier's network, with YOLOv1's layer in place of the logits."""

from holdover.tasks import Metric
from holdover.tasks.detect.config import SOURCE_KEYS, DetectConfig
from holdover.tasks.detect.run import TrainedDetector
from holdover.tasks.detect.task import build
from holdover.tasks.vision.setup import EVAL_KEYS, image_spec

SPEC = image_spec(
    config=DetectConfig,
    build=build,
    run=TrainedDetector,
    metrics=(
        Metric("val_ap50", higher_is_better=True),
        Metric("val_map50", higher_is_better=True),
        Metric("val_map", higher_is_better=True),
        Metric("val_loss", higher_is_better=False),
        Metric("train_loss", higher_is_better=False),
    ),
    best_by=("val_ap50", "val_loss"),
    resume_keys=("data.path", "data.names", "devices"),
    eval_keys=(*EVAL_KEYS, *SOURCE_KEYS),
    next_command="predict {} IMAGE_OR_FOLDER --draw boxes",
)
