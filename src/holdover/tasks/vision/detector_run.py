"""What trained and imported detectors share: photos in, boxes out."""

from typing import Any

import numpy as np

from holdover.core.ranges import FRACTION
from holdover.data.preprocessing import as_pictures
from holdover.report.boxes import Box, report
from holdover.tasks.vision.run import ImageRun, expanded


class DetectorRun(ImageRun):
    _nms_power: float | None = None

    def predict(self, images: Any, *, threshold: float = 0.25) -> list[list[Box]]:
        """For each image, its boxes that score over `threshold`: `label`, `score` and `xyxy`.

        Args:
            images: Paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
            threshold: The least score of a box, from 0 to 1.
        """
        FRACTION.check("", threshold=threshold)
        return [
            report(*self._candidates(photo), self.classes, photo.shape, threshold, self._nms_power)
            for photo in as_pictures(expanded(images))
        ]

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes as (x, y, w, h) in fractions of the photo, and their scores for each class."""
        raise NotImplementedError
