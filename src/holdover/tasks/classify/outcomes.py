"""What a classifier made of each image, and the tables that follow from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from holdover.errors import printable
from holdover.report.evaluation import shown
from holdover.report.lettering import inches
from holdover.report.tables import table
from holdover.tasks import Predictions
from holdover.tasks.bootstrap import estimates, intervals, note_on_intervals
from holdover.tasks.classify.scores import (
    BY_CLASS,
    OVERALL,
    Calibration,
    ClassScores,
    logits_of_mean,
)
from holdover.tasks.vision.outcomes import ON_A_SHEET, ImageOutcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLASSES_PRINTED, _MISTAKES_PRINTED = 20, 5
_MOST_CLASSES_LABELLED, _MOST_CURVES, _LONGEST_NAME = 40, 10, 30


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
            "calibration_error": self._scores.calibration().error,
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
        if "confusion" in results:
            yield "confusion", confusion_matrix(results)
        if results["auc"] is not None:
            yield "roc", curves(self._scores, results)
        yield "reliability", reliability(self._scores.calibration())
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

    def mean_with(self, others: Sequence[Self]) -> Self:
        logits = np.stack([own.logits for own in (self, *others)])
        return replace(self, logits=logits_of_mean(logits, multilabel=self.labels.ndim == 2))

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


def confusion_matrix(results: Mapping[str, Any]) -> "Figure":
    """Each row is coloured by its own fractions, so that a rare class shows as well as any."""
    from matplotlib.figure import Figure

    counts, names = np.array(results["confusion"]), list(map(_short, results["classes"]))
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = min(3 + 0.4 * len(names), 14) + max(inches(name, 10) for name in names)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    title = f"accuracy {results['accuracy']:.4f} on {results['images']:,} images"
    axes = figure.add_subplot(xlabel="predicted", ylabel="true", title=title)
    image = axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="fraction of the true class", shrink=0.7)
    if len(names) <= _MOST_CLASSES_LABELLED:
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
        axes.set_xticks(range(len(names)), names, parse_math=False, **slant)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for row, column in np.argwhere(counts):
            colour = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=8)
    return figure


def curves(scores: ClassScores, results: Mapping[str, Any]) -> "Figure":
    """The ROC and precision-recall curve of each class. Of many, it draws those of lowest AUC."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from sklearn.metrics import precision_recall_curve, roc_curve

    names, figures = zip(*results["classes"].items(), strict=True)
    defined = [k for k, own in enumerate(figures) if own["auc"] is not None]
    drawn = sorted(sorted(defined, key=lambda k: figures[k]["auc"])[:_MOST_CURVES])
    figure = Figure(figsize=(9, 4.9 + 0.2 * len(drawn)), layout="constrained")
    square: dict[str, Any] = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02), "aspect": 1}
    roc, pr = figure.subplots(1, 2, subplot_kw=square)
    roc.set(title="ROC", xlabel="1 - specificity", ylabel="sensitivity")
    pr.set(title="precision and recall", xlabel="recall", ylabel="precision")
    for k, colour in zip(drawn, colormaps["tab10"](range(_MOST_CURVES)), strict=False):
        truth, probabilities = scores.truth[:, k], scores.probabilities[:, k]
        roc.plot(*roc_curve(truth, probabilities)[:2], color=colour)
        precision, recall, _ = precision_recall_curve(truth, probabilities)
        pr.plot(recall, precision, drawstyle="steps-post", color=colour)
    for axes, key, word in (roc, "auc", "AUC"), (pr, "average_precision", "AP"):
        labels = [
            f"{_short(names[k])} ({figures[k]['images']:,}): {word} {figures[k][key]:.3f}"
            for k in drawn
        ]
        legend = axes.legend(
            axes.lines, labels, loc="upper left", bbox_to_anchor=(0, -0.14), frameon=False
        )
        for text in legend.get_texts():
            text.set(parse_math=False, size=9)
        axes.grid(alpha=0.3)
    roc.plot([0, 1], [0, 1], color="grey", linestyle=":", linewidth=1)
    if len(drawn) < len(defined):
        figure.suptitle(f"the {len(drawn)} of {len(defined)} classes with the lowest AUC")
    return figure


def reliability(calibration: Calibration) -> "Figure":
    """How often answers of each confidence were right, above how many such answers there were."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 6.2), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    said, right, counts = calibration
    used = np.flatnonzero(counts)
    top.plot([0, 1], [0, 1], color="grey", linestyle=":", linewidth=1)
    sizes = 8 + 200 * counts[used] / counts.max()  # A bin of few answers says little.
    top.scatter(said[used] / counts[used], right[used] / counts[used], sizes, clip_on=False)
    top.set(title=f"calibration error {calibration.error:.4f}", ylim=(-0.02, 1.02))
    top.set_ylabel("the share that was right")
    top.grid(alpha=0.3)
    bottom.stairs(counts, np.linspace(0, 1, len(counts) + 1), fill=True)
    bottom.set(xlabel="the probability that the model gave", ylabel="answers", xlim=(-0.02, 1.02))
    return figure


def _short(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…")
