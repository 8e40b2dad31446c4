"""What the runs of classifiers and regressors share: images in, a vector for each out."""

from typing import Any

import numpy as np

from holdover.data import convert_arrays
from holdover.tasks.vision.forward import compiled_forward, in_batches
from holdover.tasks.vision.outcomes import OutcomesRun
from holdover.tasks.vision.run import expanded

_PREDICTED_AT_ONCE = 32


class BackboneRun(OutcomesRun):
    def features(self, images: Any) -> np.ndarray:
        """The input of the last layer: [images, features].

        Args:
            images: As `predict` takes them.
        """
        return self._forward("features", images)

    def _forward(self, method: str, images: Any) -> np.ndarray:
        pixels = convert_arrays(expanded(images), self._preprocessing)
        forward = compiled_forward(self.model, method, self._preprocessing.peak)
        batches = in_batches(
            forward, self.variables, pixels.__getitem__, len(pixels), _PREDICTED_AT_ONCE
        )
        return np.concatenate(list(batches))
