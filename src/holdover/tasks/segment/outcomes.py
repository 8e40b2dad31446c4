"""What a segmenter made of each image, and the table and the pictures that follow from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from holdover.data.masks import masks_of
from holdover.data.preprocessing import with_channels
from holdover.errors import printable
from holdover.report.evaluation import shown, shown_interval
from holdover.report.lettering import wrapped
from holdover.report.pictures import class_colours, overlay
from holdover.report.tables import table
from holdover.tasks import Predictions
from holdover.tasks.bootstrap import estimates, intervals, mean_of_defined, note_on_intervals, ratio
from holdover.tasks.segment.scores import BY_CLASS, OVERALL, PixelCounts
from holdover.tasks.vision.outcomes import ImageOutcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IMAGES_DRAWN, _MOST_IN_LEGEND, _NAME_LENGTH = 6, 12, 24


@dataclass(frozen=True, kw_only=True, eq=False)
class SegmenterOutcomes(ImageOutcomes):
    """The fields of PixelCounts stand here one by one, so that folds can be pooled.

    Attributes:
        masks: For each image, a function that predicts its mask again, at the network's size.
        logits: Those of every image, if the user's metrics need them.
    """

    classes: tuple[str, ...]
    true: np.ndarray
    predicted: np.ndarray
    right: np.ndarray
    losses: np.ndarray
    masks: list[Callable[[], np.ndarray]]
    logits: np.ndarray | None

    def results(self) -> dict[str, Any]:
        scores = PixelCounts(self.true, self.predicted, self.right, self.losses)
        found = estimates(scores, len(self.names))
        ranges = intervals(scores, self)
        classes = {
            name: {
                **{key: found[f"class_{key}"][k] for key in BY_CLASS},
                "pixels": int(self.true[:, k].sum()),
                "images": int(np.count_nonzero(self.true[:, k])),
                "intervals": {key: ranges[f"class_{key}"][k] for key in BY_CLASS},
            }
            for k, name in enumerate(self.classes)
        }
        results = {
            **super().results(),
            **{name: found[name] for name in OVERALL},
            "intervals": {name: ranges[name] for name in OVERALL if ranges.get(name)},
            "note": note_on_intervals(self, ranges, OVERALL),
            "classes": classes,
        }
        if self.logits is not None:
            labels = np.stack([self._true_mask(i) for i in range(len(self.names))])
            results[""] = Predictions(self.logits, labels)
        return results

    def describe(self, results: Mapping[str, Any]) -> str:
        rows = [
            (
                name,
                shown(own["iou"]),
                shown_interval(own["intervals"].get("iou")),
                *(shown(own[key]) for key in BY_CLASS[1:]),
                f"{own['pixels']:,}",
                own["images"],
            )
            for name, own in results["classes"].items()
        ]
        return table([("class", "iou", "", *BY_CLASS[1:], "pixels", "images"), *rows], "<><>>>>>")

    def pictures(self, results: Mapping[str, Any]) -> Iterator[tuple[str, "Figure"]]:
        yield "overlays", self._from_worst_to_best()

    def columns(self) -> dict[str, Sequence[object]]:
        by_class = {f"iou_{name}": iou for name, iou in zip(self.classes, self._ious, strict=True)}
        figures = {"miou": mean_of_defined(self._ious), **by_class}
        return super().columns() | {
            name: [None if np.isnan(value) else value for value in values.tolist()]
            for name, values in figures.items()
        }

    @cached_property
    def _ious(self) -> np.ndarray:
        """[classes, images], with NaN where a class neither occurs nor is predicted."""
        return ratio(self.right, self.true + self.predicted - self.right).T

    def _true_mask(self, image: int) -> np.ndarray:
        split, row = self.places[image]
        return masks_of(split).resized[row].unpacked()

    def _from_worst_to_best(self) -> "Figure":
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch

        miou = mean_of_defined(self._ious)
        order = np.argsort(miou, kind="stable")[: max(np.count_nonzero(~np.isnan(miou)), 1)]
        chosen = order[np.linspace(0, len(order) - 1, min(len(order), _IMAGES_DRAWN)).astype(int)]
        figure = Figure(figsize=(1.6 * max(len(chosen), 4) + 1.4, 5.7), layout="constrained")
        figure.suptitle("from the worst image to the best, at even steps in rank")
        grid = figure.subplots(
            3, len(chosen), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
        )
        for column, image in zip(grid.T, chosen.tolist(), strict=True):
            split, row = self.places[image]
            photo = with_channels(split.take([row])[0] * (255 / self.peak), 3).astype(np.uint8)
            masks = self._true_mask(image), self.masks[image]()
            pictures = photo, *(overlay(photo, mask) for mask in masks)
            for axes, picture in zip(column, pictures, strict=True):
                axes.imshow(picture)
            name = self.names[image]
            name = name if len(name) <= _NAME_LENGTH else f"…{name[-_NAME_LENGTH:]}"
            name = wrapped(printable(name), 1.3, 9)
            column[0].set_title(f"{name}\nmIoU {miou[image]:.3f}", size=9, parse_math=False)
        for axes, label in zip(grid[:, 0], ("photo", "true", "predicted"), strict=True):
            axes.set_ylabel(label)
        colours = class_colours(len(self.classes))[1:_MOST_IN_LEGEND] / 255
        names = [wrapped(printable(name), 2, 9) for name in self.classes[1:_MOST_IN_LEGEND]]
        patches = [Patch(color=colour) for colour in colours]
        legend = figure.legend(
            patches, names, loc="outside right center", frameon=False, fontsize=9
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        return figure
