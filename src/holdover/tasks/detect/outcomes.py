"""What a detector found in each image, and the tables that follow from it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from holdover.data.files import some
from holdover.errors import UserError, printable
from holdover.report.average_precision import (
    RECALLS,
    Matches,
    coco_means,
    precision_curves,
)
from holdover.report.evaluation import shown
from holdover.report.lettering import wrapped
from holdover.report.tables import table
from holdover.tasks import Predictions
from holdover.tasks.vision.outcomes import ImageOutcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BOXES_FOR_METRICS = 300  # The strongest of each image go to a user's metric.
_MOST_CLASSES_NAMED = 10  # Matplotlib repeats its colours after this many lines.
_log = logging.getLogger(__name__)


class Truths(NamedTuple):
    """Each image's true boxes, padded with -1, and its crowds and difficult objects."""

    boxes: np.ndarray
    ignored: list[np.ndarray]


@dataclass(frozen=True, kw_only=True, eq=False)
class BoxOutcomes(ImageOutcomes):
    """Outcomes of any detector.

    Attributes:
        classes: The model's, and then any others that the true boxes have.
        matches: Each image's boxes, checked against the true ones.
        truths: Each image's rows of (class, x, y, w, h), padded with -1.
        losses: Each image's loss, if the model has one.
    """

    classes: tuple[str, ...]
    matches: list[Matches]
    truths: np.ndarray
    losses: list[float] | None = None

    def results(self) -> dict[str, Any]:
        curves = precision_curves(self.matches)
        by_class = {
            self.classes[label]: {
                "ap50": float(curve[0].mean()),
                "ap": float(curve.mean()),
                "boxes": int(np.sum(self.truths[..., 0] == label)),
            }
            for label, curve in curves.items()
        }
        return {
            **super().results(),
            **({"loss": float(np.mean(self.losses))} if self.losses else {}),
            **coco_means(curves),
            "": for_metrics(self.matches, self.truths),
            "classes": by_class,
        }

    def describe(self, results: Mapping[str, Any]) -> str:
        rows = [(name, *map(shown, own.values())) for name, own in results["classes"].items()]
        return table([("class", "ap50", "ap", "boxes"), *rows], "<>>>")

    def pictures(self, results: Mapping[str, Any]) -> Iterator[tuple[str, "Figure"]]:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(5.5, 4.5), layout="constrained")
        axes = figure.add_subplot(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.set_title(f"at IoU 0.5: mAP50 {results['map50']:.3f}")
        curves = precision_curves(self.matches)
        lines = [axes.plot(RECALLS, curve[0])[0] for curve in curves.values()]
        if 0 < len(lines) <= _MOST_CLASSES_NAMED:
            names = [printable(f"{c} {own['ap50']:.3f}") for c, own in results["classes"].items()]
            names = [wrapped(name, 4, 9) for name in names]
            figure.set_figheight(4.5 + 0.18 * sum(name.count("\n") + 1 for name in names))
            legend = axes.legend(
                lines, names, loc="upper left", bbox_to_anchor=(0, -0.14), frameon=False, fontsize=9
            )
            for text in legend.get_texts():
                text.set_parse_math(False)
        yield "precision-recall", figure

    def columns(self) -> dict[str, Sequence[object]]:
        """A row for each box that was scored."""
        labels, _, scores, hits, *_ = map(np.concatenate, zip(*self.matches, strict=True))
        pairs = zip(self.frames, self.matches, strict=True)
        boxes = np.concatenate([frame.restore(own.boxes) for frame, own in pairs])
        image = np.repeat(range(len(self.names)), [len(own.labels) for own in self.matches])
        return {
            **{name: [column[i] for i in image] for name, column in super().columns().items()},
            "predicted": [self.classes[label] for label in labels],
            "score": scores.tolist(),
            **dict(zip("xywh", boxes.T.tolist(), strict=True)),
            "hit50": hits[:, 0].astype(int).tolist(),
        }


def for_metrics(matches: Sequence[Matches], truths: np.ndarray) -> Predictions:
    """The outputs are each image's rows of (class, x, y, w, h, score), padded with -1."""
    outputs = np.full((len(matches), _BOXES_FOR_METRICS, 6), -1, np.float32)
    for padded, own in zip(outputs, matches, strict=True):
        order = np.argsort(-own.scores, kind="stable")[:_BOXES_FOR_METRICS]
        padded[: len(order)] = np.column_stack([own.labels, own.boxes, own.scores])[order]
    return Predictions(outputs, truths)


def truths_of(
    labels: np.ndarray, ignored: Sequence[np.ndarray], names: Sequence[str], known: Sequence[str]
) -> tuple[Truths, tuple[str, ...]]:
    """The true boxes with the model's class numbers, and the classes that those number.

    A class that the model lacks comes after its own, and so has an AP of 0, as in pycocotools.

    Args:
        labels: Rows of (class, x, y, w, h) for each image, padded with -1.
        ignored: Each image's crowds and difficult objects.
        names: The data's classes.
        known: The model's classes. A name that it lacks may match one in another letter case.
    """
    exact = {name: number for number, name in enumerate(known)}
    folded = {name.casefold(): number for name, number in exact.items()}
    numbers = np.array([*(exact.get(n, folded.get(n.casefold(), -1)) for n in names), -1])
    present = np.unique(labels[..., 0][labels[..., 0] >= 0]).astype(int)
    lacking = present[numbers[present] < 0]
    numbers[lacking] = len(known) + np.arange(len(lacking))
    unknown = [names[label] for label in lacking]
    if unknown:
        mismatch = f"the model knows {some(known)}, not {some(unknown)}"
        advice = "give YOLO's files the model's names in data.names, or rename the classes"
        if len(unknown) == len(present):
            raise UserError(f"data.path: {mismatch}; {advice}")
        _log.warning(f"{mismatch}, whose boxes all count as missed; if it should know, {advice}")

    def renumbered(rows: np.ndarray) -> np.ndarray:
        own = numbers[rows[..., :1].astype(int)]
        return np.concatenate([own, rows[..., 1:]], -1, dtype=rows.dtype)

    return Truths(renumbered(labels), list(map(renumbered, ignored))), (*known, *unknown)
