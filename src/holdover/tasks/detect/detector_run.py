"""What trained and imported detectors share: photos in, boxes out."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from holdover.core.ranges import FRACTION
from holdover.data import Split, find_images, open_image
from holdover.data.box_results import coco_ids, saving_results
from holdover.data.boxes import ignored_in
from holdover.data.preprocessing import as_pictures, as_rgb
from holdover.errors import UserError
from holdover.report.boxes import Box, drawn, report
from holdover.report.pictures import picture_paths, save_picture, without_own_pictures
from holdover.tasks import Answer
from holdover.tasks.detect.outcomes import Truths, truths_of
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
        return self._found(images, threshold)

    def predict_each(
        self,
        inputs: Sequence[str],
        *,
        threshold: float = _THRESHOLD,
        draw: str | None = None,
        coco: str | None = None,
        annotations: str | None = None,
    ) -> Iterator[Answer]:
        """Yields each image's boxes.

        Args:
            inputs: Image files and folders.
            threshold: The least score of a box, from 0 to 1.
            draw: A folder, which gets each photo with its boxes.
            coco: A JSON file, which gets all boxes in COCO's results format, after the last image.
            annotations: The COCO file whose ids those results use. By default it is the one that
                lies with the photos.
        """
        if annotations and not coco:
            raise UserError("--annotations has no effect without --coco; add --coco results.json")
        paths = without_own_pictures(find_images(inputs), draw)
        pictures = picture_paths(paths, draw, "--draw", inputs)
        # A tenth of a pixel can tip a small box over one of the thresholds that COCO scores at.
        find = partial(self._found, threshold=threshold, decimals=4 if coco else 1)
        found = in_chunks(find, paths, 32)
        if coco:
            ids = coco_ids(paths, self.classes, annotations)
            found = saving_results(found, ids, Path(coco).expanduser())
        for path, boxes in found:
            if draw:
                save_picture(drawn(as_rgb(open_image(path)), boxes, self.classes), pictures[path])
            record = {"path": str(path), "boxes": [box._asdict() for box in boxes]}
            rows = [(path, b.label, f"{b.score:.3f}", *map(round, b.xyxy)) for b in boxes]
            yield Answer(record, rows or [(path, "(nothing)", *[""] * 5)], _HEADER)

    def _found(self, images: Any, threshold: float, decimals: int = 1) -> list[list[Box]]:
        FRACTION.check("", threshold=threshold)
        power = self._nms_power
        return [
            report(*self._candidates(photo), self.classes, photo.shape, threshold, power, decimals)
            for photo in as_pictures(expanded(images))
        ]

    @property
    def _nms_power(self) -> float | None:
        """The exponent of the distance term in DIoU suppression, or None for plain IoU."""
        return None

    def _truths(self, data: Any, splits: list[Split]) -> tuple[Truths, tuple[str, ...]]:
        """Those of these splits of BoxedImages, as `truths_of` gives them."""
        labels = np.concatenate([split.labels for split in splits])
        ignored = ignored_in(data.ignored, (name for split in splits for name in split.names))
        return truths_of(labels, ignored, data.classes, self.classes)

    def _candidates(self, photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Boxes as (x, y, w, h) in fractions of the photo, and their scores for each class."""
        raise NotImplementedError
