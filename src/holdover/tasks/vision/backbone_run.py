"""What the runs of classifiers and regressors share: images in, a vector for each out."""

from typing import Any

import numpy as np

from holdover.core.task import Variables
from holdover.data import Split, convert_arrays
from holdover.tasks.vision.forward import compiled_forward, in_batches, outputs_of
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
        return in_batches(
            forward, self.variables, pixels.__getitem__, len(pixels), _PREDICTED_AT_ONCE
        )

    def _outputs(self, config: Any, variables: Variables, splits: list[Split]) -> np.ndarray:
        peak, batch_size = self._preprocessing.peak, config.batch_size
        return np.concatenate(
            [outputs_of(self.model, variables, s, peak, batch_size) for s in splits]
        )
