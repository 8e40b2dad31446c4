"""What a classifier made of each image, and the tables that follow from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from holdover.report.evaluation import shown
from holdover.report.tables import table
from holdover.tasks import Predictions
from holdover.tasks.bootstrap import estimates, intervals, note_on_intervals
from holdover.tasks.classify.scores import BY_CLASS, OVERALL, ClassScores
from holdover.tasks.vision.outcomes import ON_A_SHEET, ImageOutcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES_PRINTED, _MISTAKES_PRINTED = 20, 5


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierOutcomes(ImageOutcomes):
    classes: tuple[str, ...]
    labels: np.ndarray  # These are class numbers, or one boolean a class for multi-label data.
    logits: np.ndarray

    def results(self) -> dict[str, Any]:
        found = estimates(self._scores, len(self.names))
        ranges = intervals(self._scores, self)
        mistakes = [
            {"name": self.names[i], "label": self._true(i), "predicted": self._predicted(i)}
            for i in np.flatnonzero(~self._scores.is_right).tolist()
        ]
        return {
            **super().results(),
            **{name: found[name] for name in OVERALL},
            "": Predictions(self.logits, self.labels),
            "intervals": {name: ranges[name] for name in OVERALL if ranges.get(name)},
            "note": self._note(ranges),
            "classes": {c: self._of_class(k, found, ranges) for k, c in enumerate(self.classes)},
            **({"confusion": self._confusion().tolist()} if self.labels.ndim == 1 else {}),
            "mistakes": mistakes,
        }

    def describe(self, results: Mapping[str, Any]) -> str:
        classes = results["classes"]
        rows = [
            (name, *(shown(own[key] if _applies(key, own) else None) for key in BY_CLASS), images)
            for name, own in classes.items()
            for images in [own["images"]]
        ]
        parts = [table([("class", *BY_CLASS, "images"), *rows], "<" + ">" * (len(BY_CLASS) + 1))]
        if "confusion" in results and len(classes) <= _MOST_CLASSES_PRINTED:
            matrix = [(name, *row) for name, row in zip(classes, results["confusion"], strict=True)]
            parts.append(
                table([("true \\ predicted", *classes), *matrix], "<" + ">" * len(classes))
            )
        if mistakes := [tuple(mistake.values()) for mistake in results["mistakes"]]:
            header = ("mistake", "true", "predicted")
            parts.append(table([header, *mistakes[:_MISTAKES_PRINTED]], "<<<"))
            if (more := len(mistakes) - _MISTAKES_PRINTED) > 0:
                parts[-1] += f"\nand {more:,} more, which --json lists"
        return "\n\n".join(parts)

    def pictures(self, results: Mapping[str, Any]) -> Iterator[tuple[str, "Figure"]]:
        # Matplotlib is slow to import, so that waits until a picture is drawn.
        from holdover.tasks.classify.pictures import confusion_matrix, curves

        if "confusion" in results:
            yield "confusion", confusion_matrix(results)
        if results["auc"] is not None:
            yield "roc", curves(self._scores, results)
        if results["mistakes"]:
            yield "mistakes", self._sheet_of_mistakes()

    def columns(self) -> dict[str, Sequence[object]]:
        images, by_class = range(len(self.names)), self._scores.probabilities.T.tolist()
        return {
            **super().columns(),
            "label": [self._true(i) for i in images],
            "predicted": [self._predicted(i) for i in images],
            **{f"p_{name}": values for name, values in zip(self.classes, by_class, strict=True)},
        }

    @cached_property
    def _scores(self) -> ClassScores:
        return ClassScores(self.labels, self.logits)

    def _true(self, image: int) -> str:
        return "|".join(compress(self.classes, self._scores.truth[image]))

    def _predicted(self, image: int) -> str:
        return "|".join(compress(self.classes, self._scores.predicted[image]))

    def _of_class(self, k: int, found: dict[str, Any], ranges: dict[str, Any]) -> dict[str, Any]:
        own = {name: found[f"class_{name}"][k] for name in BY_CLASS}
        return {
            **own,
            **{name: own[name] or 0.0 for name in ("precision", "recall", "f1")},
            "images": int(self._scores.truth[:, k].sum()),
            "predictions": int(self._scores.predicted[:, k].sum()),
            "intervals": {name: ranges[f"class_{name}"][k] for name in BY_CLASS},
        }

    def _confusion(self) -> np.ndarray:
        """The rows are the true classes."""
        counts = np.zeros((len(self.classes),) * 2, int)
        np.add.at(counts, (self.labels, self.logits.argmax(1)), 1)
        return counts

    def _note(self, ranges: dict[str, Any]) -> str:
        notes = [note_on_intervals(self, ranges, OVERALL)]
        if absent := np.count_nonzero(~self._scores.truth.any(0)):
            notes.append(
                f"This set has no image of {absent} of the {len(self.classes)} classes, which AUC, "
                "average precision and balanced accuracy leave out."
            )
        return " ".join(notes)

    def _sheet_of_mistakes(self) -> "Figure":
        scores = self._scores
        # With one label an image, this is the probability of the wrong class that was chosen.
        wrong = scores.predicted != scores.truth
        wrong &= scores.predicted | (self.labels.ndim == 2)
        confidence = (wrong * abs(scores.probabilities - scores.truth)).max(1)
        count = np.count_nonzero(~scores.is_right)
        worst = np.argsort(-confidence, kind="stable")[: min(count, ON_A_SHEET)].tolist()
        captions: dict[int, Sequence[str]] = {
            i: (
                f"true: {self._true(i) or '-'}",
                f"{confidence[i]:.0%}: {self._predicted(i) or '-'}",
            )
            for i in worst
        }
        return self.sheet(f"mistakes, most confident first ({len(worst)} of {count:,})", captions)


def _applies(figure: str, of_class: Mapping[str, Any]) -> bool:
    """Whether the figure is defined. The results give 0 / 0 as 0, and the table shows no number."""
    images, predictions = of_class["images"], of_class["predictions"]
    return bool({"precision": predictions, "recall": images}.get(figure, images + predictions))
