"""The image pipeline, for a task of your own. docs/vision.md shows how the parts fit together."""

from holdover.tasks.vision import *  # noqa: F403
from holdover.tasks.vision import __all__ as __all__
