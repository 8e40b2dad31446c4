"""`task: classify`."""

from holdover.tasks.classify.building import build
from holdover.tasks.classify.config import ClassifyConfig
from holdover.tasks.classify.run import ClassifierRun
from holdover.tasks.vision.building import RESUME_KEYS, image_kind

SPEC = image_kind(
    ClassifyConfig,
    build,
    run=ClassifierRun,
    resume_keys=RESUME_KEYS,
    eval_keys=("eval.split", "data.path", "data.labels", "batch_size"),
)
