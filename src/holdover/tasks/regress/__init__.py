"""`task: regress`: one or several numbers for each image."""

from holdover.tasks import Metric, recorder
from holdover.tasks.regress.run import RegressorRun
from holdover.tasks.regress.task import RegressConfig, build
from holdover.tasks.vision.data_config import SOURCE_KEYS
from holdover.tasks.vision.setup import EVAL_KEYS, IMAGE_OBJECTS, image_spec

SPEC = image_spec(
    config=RegressConfig,
    build=build,
    run=RegressorRun,
    metrics=(
        Metric("val_mae", higher_is_better=False),
        Metric("val_rmse", higher_is_better=False),
        Metric("val_r2", higher_is_better=True),
        Metric("val_loss", higher_is_better=False),
        Metric("train_loss", higher_is_better=False),
    ),
    objects=IMAGE_OBJECTS | {"loss": recorder()},
    eval_keys=(*EVAL_KEYS, *SOURCE_KEYS),
    next_command="predict {} IMAGE_OR_FOLDER",
)
