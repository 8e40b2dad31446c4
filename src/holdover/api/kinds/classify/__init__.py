"""`task: classify`."""

from holdover.api.config.classify import ClassifyConfig
from holdover.api.kinds.classify.building import build
from holdover.api.kinds.classify.run import ClassifierRun
from holdover.api.kinds.images import RESUME_KEYS, image_kind

KIND = image_kind(
    ClassifyConfig,
    build,
    run=ClassifierRun,
    resume_keys=RESUME_KEYS,
    eval_keys=("eval.split", "data.path", "data.labels", "batch_size"),
)
