"""`task: diffuse`."""

from holdover.tasks.diffuse.building import build
from holdover.tasks.diffuse.config import DiffuseConfig
from holdover.tasks.diffuse.run import DiffusionRun
from holdover.tasks.vision.building import RESUME_KEYS, image_kind

SPEC = image_kind(
    DiffuseConfig,
    build,
    run=DiffusionRun,
    resume_keys=RESUME_KEYS,
    eval_keys=(
        *("judge", "seed", "eval.samples", "eval.split", "data.path", "data.labels"),
        *("sample.sampler", "sample.steps", "sample.spacing", "sample.eta", "sample.guidance"),
    ),
)
