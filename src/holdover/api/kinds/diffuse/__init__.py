"""`task: diffuse`."""

from holdover.api.config.diffuse import DiffuseConfig
from holdover.api.kinds.diffuse.building import build
from holdover.api.kinds.diffuse.run import DiffusionRun
from holdover.api.kinds.images import RESUME_KEYS, refuse_new_data
from holdover.api.kinds.networks import record_model
from holdover.api.run import Kind

KIND = Kind(
    DiffuseConfig,
    build,
    record={"model": record_model},
    run=DiffusionRun,
    on_new_fingerprint=refuse_new_data,
    resume_keys=RESUME_KEYS,
    eval_keys=(
        *("judge", "seed", "eval.samples", "eval.split", "data.path", "data.labels"),
        *("sample.sampler", "sample.steps", "sample.spacing", "sample.eta", "sample.guidance"),
    ),
)
