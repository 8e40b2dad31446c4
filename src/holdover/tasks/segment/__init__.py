"""`task: segment`: one class for each pixel."""

from holdover.tasks import Metric, recorder
from holdover.tasks.segment.config import MaskKeys, PixelLoss, SegmentConfig
from holdover.tasks.segment.run import SegmenterRun
from holdover.tasks.segment.task import build
from holdover.tasks.vision.setup import EVAL_KEYS, IMAGE_OBJECTS, image_spec

_SOURCE_KEYS = ("path", "masks", "suffix", "extension", "group", "classes", "ignore")

SPEC = image_spec(
    config=SegmentConfig,
    build=build,
    run=SegmenterRun,
    metrics=(
        Metric("val_miou", higher_is_better=True),
        Metric("val_dice", higher_is_better=True),
        Metric("val_pixel_accuracy", higher_is_better=True),
        Metric("val_loss", higher_is_better=False),
        Metric("train_loss", higher_is_better=False),
    ),
    best_by=("val_miou", "val_loss"),
    objects=IMAGE_OBJECTS
    | {
        "loss": recorder(*PixelLoss.model_fields),
        "data": recorder(*(key for key in MaskKeys.model_fields if key != "name")),
    },
    resume_keys=("data.path", "data.masks", "devices"),
    eval_keys=(*EVAL_KEYS, "data", *(f"data.{key}" for key in _SOURCE_KEYS)),
    next_command="predict {} IMAGE_OR_FOLDER --out masks --draw overlays",
)
