"""`task: diffuse`: a denoising diffusion model of images."""

from holdover.tasks import Metric
from holdover.tasks.diffuse.config import DiffuseConfig
from holdover.tasks.diffuse.run import DiffusionRun
from holdover.tasks.diffuse.task import build
from holdover.tasks.vision.setup import image_spec

SPEC = image_spec(
    config=DiffuseConfig,
    build=build,
    run=DiffusionRun,
    metrics=(
        Metric("val_loss", higher_is_better=False),
        Metric("train_loss", higher_is_better=False),
    ),
    eval_keys=(
        *("judge", "seed", "eval.samples", "eval.split", "data.path", "data.labels"),
        *("sample.sampler", "sample.steps", "sample.spacing", "sample.eta", "sample.guidance"),
    ),
    next_command="sample {} --out grid.png",
)
