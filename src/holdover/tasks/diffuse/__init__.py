"""`task: diffuse`: a denoising diffusion model of images or vectors."""

from holdover.tasks import Metric, recorder
from holdover.tasks.diffuse.config import DiffuseConfig
from holdover.tasks.diffuse.run import DiffusionRun
from holdover.tasks.diffuse.task import build
from holdover.tasks.vision.setup import IMAGE_OBJECTS, image_spec

_PARTS = ["noise", "loss", "sample.sampler"]
_PARTS += [f"diffusion.{key}" for key in ("prediction", "times", "weight", "condition")]

SPEC = image_spec(
    config=DiffuseConfig,
    build=build,
    run=DiffusionRun,
    metrics=(
        Metric("val_kernel_distance", higher_is_better=False),
        Metric("val_loss", higher_is_better=False),
        Metric("train_loss", higher_is_better=False),
        # These are the judge's. Its nearest_train_distance has no better direction: a high one
        # can mean noise, and a low one copying.
        Metric("frechet_distance", higher_is_better=False),
        Metric("precision", higher_is_better=True),
        Metric("recall", higher_is_better=True),
        Metric("label_accuracy", higher_is_better=True),
    ),
    best_by=("val_kernel_distance", "val_loss"),
    objects=IMAGE_OBJECTS | dict.fromkeys(_PARTS, recorder()),
    eval_keys=(
        *("judge", "seed", "eval.samples", "eval.split", "data.path", "data.labels"),
        *("sample.sampler", "sample.steps", "sample.spacing", "sample.eta", "sample.guidance"),
        "sample.sampler.*",
    ),
    next_command="sample {} --out grid.png",
)
