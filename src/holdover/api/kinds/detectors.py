"""What trained and imported detectors share: photos in, boxes out."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from holdover.api.kinds.images import ImageRun
from holdover.data import find_images
from holdover.data.preprocessing import as_pictures
from holdover.errors import UserError
from holdover.report.boxes import Box, report


class DetectorRun(ImageRun):
    _nms_power: float | None = None

    def predict(self, images: Any, *, threshold: float = 0.25) -> list[list[Box]]:
        """For each image, its boxes that score over `threshold`: `label`, `score` and `xyxy`.

        Takes paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
        """
        if not 0 <= threshold <= 1:
            raise UserError(f"threshold: must be from 0 to 1, not {threshold}")
        return [
            report(*self._candidates(photo), self.classes, photo.shape, threshold, self._nms_power)
            for photo in photos_of(images)
        ]

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes as (x, y, w, h) in shares of the photo, and their scores for each class."""
        raise NotImplementedError


def photos_of(images: Any) -> Iterator[np.ndarray]:
    return as_pictures(find_images(images) if isinstance(images, str | os.PathLike) else images)
