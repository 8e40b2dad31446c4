"""`task: classify`."""

from holdover.api.config.classify import ClassifyConfig
from holdover.api.kinds.classify.building import build
from holdover.api.kinds.classify.run import ClassifierRun
from holdover.api.kinds.images import RESUME_KEYS, refuse_new_data
from holdover.api.kinds.networks import record_model
from holdover.api.run import Kind

KIND = Kind(
    ClassifyConfig,
    build,
    record={"model": record_model},
    run=ClassifierRun,
    on_new_fingerprint=refuse_new_data,
    resume_keys=RESUME_KEYS,
    eval_keys=("eval.split", "data.path", "data.labels", "batch_size"),
)
