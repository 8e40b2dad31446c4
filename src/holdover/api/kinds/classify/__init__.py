"""`task: classify`."""

from holdover.api.config.classify import ClassifyConfig
from holdover.api.kinds.classify.building import build
from holdover.api.kinds.classify.networks import record_model
from holdover.api.kinds.classify.run import ClassifierRun
from holdover.api.run import Kind
from holdover.errors import UserError


def _refuse_new_data() -> None:
    raise UserError(
        "data.path: the images, labels or split are not those that the run began with; "
        "point data.path at the original data, or train a new run"
    )


KIND = Kind(
    ClassifyConfig,
    build,
    record={"model": record_model},
    run=ClassifierRun,
    on_new_fingerprint=_refuse_new_data,
    resume_keys=("data.path", "data.labels", "devices"),
    eval_keys=("eval.split", "data.path", "data.labels", "batch_size"),
)
