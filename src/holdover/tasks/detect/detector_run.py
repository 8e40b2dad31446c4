"""What trained and imported detectors share: photos in, boxes out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from holdover.core.ranges import FRACTION
from holdover.data import ImageData, Split, find_images, open_image
from holdover.data.fitting import as_rgb
from holdover.data.preprocessing import as_pictures
from holdover.report.boxes import Box, drawn, report
from holdover.report.pictures import picture_paths, save_picture, without_own_pictures
from holdover.tasks import Answer
from holdover.tasks.detect.outcomes import renumbered
from holdover.tasks.vision.answers import in_chunks
from holdover.tasks.vision.outcomes import OutcomesRun
from holdover.tasks.vision.run import expanded

_THRESHOLD = 0.25
_HEADER = ("image", "label", "score", "x1", "y1", "x2", "y2")


class DetectorRun(OutcomesRun):
    def predict(self, images: Any, *, threshold: float = _THRESHOLD) -> list[list[Box]]:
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

    def predict_each(
        self, inputs: Sequence[str], *, threshold: float = _THRESHOLD, draw: str | None = None
    ) -> Iterator[Answer]:
        """Yields each image's boxes.

        Args:
            inputs: Image files and folders.
            threshold: The least score of a box, from 0 to 1.
            draw: A folder, which gets each photo with its boxes.
        """
        paths = without_own_pictures(find_images(inputs), draw)
        pictures = picture_paths(paths, draw, "--draw")
        for path, boxes in in_chunks(partial(self.predict, threshold=threshold), paths, 32):
            if draw:
                save_picture(drawn(as_rgb(open_image(path)), boxes, self.classes), pictures[path])
            record = {"path": str(path), "boxes": [box._asdict() for box in boxes]}
            rows = [(path, b.label, f"{b.score:.3f}", *map(round, b.xyxy)) for b in boxes]
            yield Answer(record, rows or [(path, "(nothing)", *[""] * 5)], _HEADER)

    @property
    def _nms_power(self) -> float | None:
        """The exponent of the distance term in DIoU suppression, or None for plain IoU."""
        return None

    def _with_own_classes(
        self, data: ImageData, splits: list[Split]
    ) -> tuple[list[Split], np.ndarray]:
        """The splits with their classes counted as the model counts them, and all their boxes."""
        truths = renumbered(np.concatenate([s.labels for s in splits]), data.classes, self.classes)
        parts = np.split(truths, np.cumsum(list(map(len, splits)))[:-1])
        return [replace(s, labels=part) for s, part in zip(splits, parts, strict=True)], truths

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes as (x, y, w, h) in fractions of the photo, and their scores for each class."""
        raise NotImplementedError
