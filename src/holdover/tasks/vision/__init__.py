"""What the image tasks share. `holdover.vision` is the public name of these parts."""

from holdover.data import Split
from holdover.models.classifier import Normalized
from holdover.tasks.vision.augment import Augmentation
from holdover.tasks.vision.config import BackboneConfig
from holdover.tasks.vision.feed import Batch
from holdover.tasks.vision.forward import forward_in_step
from holdover.tasks.vision.pipeline import Pipeline
from holdover.tasks.vision.setup import image_spec

__all__ = [
    "Augmentation",
    "BackboneConfig",
    "Batch",
    "Normalized",
    "Pipeline",
    "Split",
    "forward_in_step",
    "image_spec",
]
