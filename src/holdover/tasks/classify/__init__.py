"""`task: classify`: one class for each image, or with multi-label data any number."""

from holdover.tasks import Metric, recorder
from holdover.tasks.classify.run import open_classifier
from holdover.tasks.classify.task import ClassifyConfig, LossSection, build
from holdover.tasks.vision.data_config import SOURCE_KEYS
from holdover.tasks.vision.setup import EVAL_KEYS, IMAGE_OBJECTS, image_spec

SPEC = image_spec(
    config=ClassifyConfig,
    build=build,
    run=open_classifier,
    metrics=(
        Metric("val_accuracy", higher_is_better=True),
        Metric("val_macro_f1", higher_is_better=True),
        Metric("val_balanced_accuracy", higher_is_better=True),
        Metric("val_auc", higher_is_better=True),
        Metric("val_loss", higher_is_better=False),
        Metric("train_loss", higher_is_better=False),
    ),
    best_by=("val_accuracy", "val_loss"),
    objects=IMAGE_OBJECTS | {"loss": recorder(*LossSection.model_fields)},
    eval_keys=(*EVAL_KEYS, *SOURCE_KEYS),
    next_command="predict {} IMAGE_OR_FOLDER",
)
