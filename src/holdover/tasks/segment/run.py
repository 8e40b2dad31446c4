"""A trained segmenter."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from holdover.config.schema import validate
from holdover.core.task import Variables
from holdover.data import ImageData, Split, convert_arrays, find_images, open_image
from holdover.data.mask_pixels import painted
from holdover.data.preprocessing import as_pictures, as_rgb
from holdover.errors import UserError
from holdover.models.classifier import Normalized
from holdover.report.evaluation import predictions_file
from holdover.report.pictures import overlay, picture_paths, save_picture, without_own_pictures
from holdover.tasks import Answer, Inference
from holdover.tasks.segment.cells import cell_columns, nucleus_among
from holdover.tasks.segment.config import SegmentConfig
from holdover.tasks.segment.outcomes import SegmenterOutcomes
from holdover.tasks.segment.scores import PixelCounts, count_pixels, logits_of, mask_from
from holdover.tasks.segment.task import NETWORKS
from holdover.tasks.vision.forward import compiled_forward
from holdover.tasks.vision.pipeline import make_model
from holdover.tasks.vision.predicting import AveragingRun
from holdover.tasks.vision.run import expanded

_HEADER = ("image", "class", "pixels", "area")


class SegmenterRun(AveragingRun):
    """The run of a segmenter, which gives each pixel a class."""

    @cached_property
    def model(self) -> Normalized:
        """`model.apply(variables, images)` gives the logits of each pixel, for pixels in 0..1."""
        config = validate(SegmentConfig, self._saved)
        return make_model(config, self._objects, len(self.classes), NETWORKS)

    def predict(self, images: Any) -> list[np.ndarray]:
        """For each image, a mask [height, width] of its own size, with indices into `classes`.

        Args:
            images: Paths, PIL images or arrays, one or many, of any size. Floats run from 0 to 1.
        """
        return [self._mask_of(photo) for photo in as_pictures(expanded(images))]

    def predict_each(
        self,
        inputs: Sequence[str],
        *,
        out: str | None = None,
        draw: str | None = None,
        cells: str | None = None,
        nucleus: str | None = None,
    ) -> Iterator[Answer]:
        """Yields how many of each image's pixels belong to each class.

        Args:
            inputs: Image files and folders.
            out: A folder, which gets each photo's mask, with the values of the training masks.
            draw: A folder, which gets each photo with its mask drawn over it.
            cells: A CSV file, which gets a row for each connected object, after the last image.
            nucleus: The class whose area that table divides by the rest of the object's.
        """
        if nucleus and not cells:
            raise UserError("--nucleus has no effect without --cells; add --cells cells.csv")
        inner = nucleus_among(self.classes, nucleus) if cells else None
        if out and draw and Path(out).expanduser().resolve() == Path(draw).expanduser().resolve():
            raise UserError("--out and --draw name the same folder; give each its own")
        paths = without_own_pictures(find_images(inputs), out, draw)
        files = {"mask": picture_paths(paths, out, "--out", inputs)}
        files["overlay"] = picture_paths(paths, draw, "--draw", inputs)
        values = [own[0] for own in self._metadata["mask_values"]]
        with predictions_file(cells, inputs, "--cells") as table:
            for path, photo in ((path, open_image(path)) for path in paths):
                mask = self._mask_of(photo)
                if out:
                    save_picture(painted(mask, values), files["mask"][path])
                if draw:
                    save_picture(overlay(as_rgb(photo), mask), files["overlay"][path])
                if table:
                    columns = cell_columns(mask, self.classes, inner)
                    table.add({"path": [str(path)] * len(columns["cell"]), **columns})
                counts = np.bincount(mask.ravel(), minlength=len(self.classes)).tolist()
                pixels = dict(zip(self.classes, counts, strict=True))
                written = {kind: str(places[path]) for kind, places in files.items() if places}
                rows = [(path, name, n, f"{n / mask.size:.1%}") for name, n in pixels.items() if n]
                yield Answer({"path": str(path), "pixels": pixels, **written}, rows, _HEADER)

    def inference(self) -> Inference:
        """From `images` to `logits` and `probabilities`: [images, height, width, classes]."""

        def function(variables: Variables, images: jax.Array) -> dict[str, Any]:
            logits: Any = self.model.apply(variables, images)
            return {"logits": logits, "probabilities": jax.nn.softmax(logits)}

        return self._image_inference(function)

    def _mask_of(self, photo: np.ndarray) -> np.ndarray:
        each = np.concatenate(self._of_members(convert_arrays(photo[None], self._preprocessing), 1))
        scores = softmax(each, axis=-1).mean(0) if self._others else each[0]
        return mask_from(scores, self._preprocessing.frame(photo.shape), photo.shape)

    def _for_eval(self, entries: dict[str, Any]) -> Any:
        config = super()._for_eval(entries)
        own = dict(zip(self.classes, self._metadata["mask_values"], strict=True))
        given = config.data.classes
        if isinstance(given, dict) and given != self._saved["data"].get("classes"):
            if strange := [name for name in given if name not in own]:
                raise UserError(f"data.classes: the run knows {', '.join(own)}, not {strange[0]}")
            own |= given
        elif config.eval.split != "all":
            return config
        elif given != self._saved["data"].get("classes"):
            raise UserError(
                f"data.classes: give the run's classes ({', '.join(own)}) their values in these "
                f"masks, as {{{self.classes[-1]}:255}}"
            )
        # Other masks are read with the run's values, so that one which lacks a class still fits.
        return config.model_copy(update={"data": config.data.model_copy(update={"classes": own})})

    def _outcomes(
        self, config: Any, variables: Variables, data: ImageData, splits: list[Split], **common: Any
    ) -> SegmenterOutcomes:
        peak, rows, kept = self._preprocessing.peak, [], []
        for split in splits:
            outputs = logits_of(self.model, variables, split, peak, config.batch_size)
            for row, logits in enumerate(outputs):
                rows.append(count_pixels(logits, split, row))
                kept += [logits] if common["metrics"] else []

        def predicted(split: Split, row: int) -> np.ndarray:
            forward = compiled_forward(self.model, "__call__", peak)
            # The batch keeps its size, so that nothing is compiled again.
            pixels = split.take([row] * config.batch_size)
            return np.asarray(forward(variables, pixels))[0].argmax(-1)

        return SegmenterOutcomes(
            classes=self.classes,
            **vars(PixelCounts.of(rows)),
            masks=[partial(predicted, *place) for place in common["places"]],
            logits=np.stack(kept) if kept else None,
            **common,
        )
