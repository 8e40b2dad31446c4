"""`task: diffuse`."""

from holdover.api.config.diffuse import DiffuseConfig
from holdover.api.kinds.diffuse.building import build
from holdover.api.kinds.diffuse.run import DiffusionRun
from holdover.api.kinds.images import RESUME_KEYS, image_kind

KIND = image_kind(
    DiffuseConfig,
    build,
    run=DiffusionRun,
    resume_keys=RESUME_KEYS,
    eval_keys=(
        *("judge", "seed", "eval.samples", "eval.split", "data.path", "data.labels"),
        *("sample.sampler", "sample.steps", "sample.spacing", "sample.eta", "sample.guidance"),
    ),
)
