"""What the runs of all image tasks share."""

import os
from typing import Any

from holdover.data import ImageData, Preprocessing, Split, find_images
from holdover.errors import UserError
from holdover.tasks import Run


class ImageRun(Run):
    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the model's outputs."""
        return tuple(self._metadata["classes"])

    @property
    def _preprocessing(self) -> Preprocessing:
        return Preprocessing.from_json(self._metadata["preprocessing"])

    def _own_split(
        self, config: Any, advice: str = "point it at that data", *, labelled: bool = True
    ) -> tuple[ImageData, str, Split]:
        """The run's data, with the split that was asked for or the one furthest from training."""
        data = config.data.prepare(self._context, self._preprocessing, labelled=labelled)
        if data.fingerprint != self._folder.info()["fingerprint"]:
            raise UserError(
                "data.path: this is not the data that the run was trained on, so its split "
                f"would be no honest test; {advice}"
            )
        present = dict(reversed(data.splits.items()))
        name = config.eval.split or next(iter(present))
        if name not in present:
            raise UserError(f"eval.split: the run has no {name} set; choose {' or '.join(present)}")
        return data, name, present[name]


def expanded(images: Any) -> Any:
    """The image files at a path, which may be a folder's. Anything else stays as it is."""
    return find_images(images) if isinstance(images, str | os.PathLike) else images
