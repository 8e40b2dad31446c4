"""`task: yolo`: fine-tunes an imported Darknet detector, with the loss of its [yolo] layers."""

from holdover.tasks import Metric
from holdover.tasks.detect.config import SOURCE_KEYS
from holdover.tasks.vision.setup import EVAL_KEYS, IMAGE_OBJECTS, image_spec
from holdover.tasks.yolo.run import YoloRun
from holdover.tasks.yolo.task import YoloConfig, build

SPEC = image_spec(
    config=YoloConfig,
    build=build,
    run=YoloRun,
    metrics=(
        Metric("val_map50", higher_is_better=True),
        Metric("val_map", higher_is_better=True),
        Metric("val_loss", higher_is_better=False),
        Metric("train_loss", higher_is_better=False),
    ),
    best_by=("val_map50", "val_map"),
    objects={key: IMAGE_OBJECTS[key] for key in ("data", "augment")},
    resume_keys=("data.path", "data.names", "devices"),
    eval_keys=(*EVAL_KEYS, *SOURCE_KEYS),
    next_command="predict {} IMAGE_OR_FOLDER --draw boxes",
)
