"""The pictures of a classifier's evaluation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from holdover.errors import printable
from holdover.tasks.classify.scores import ClassScores

_MOST_CLASSES_LABELLED, _MOST_CURVES, _LONGEST_NAME = 40, 10, 30


def confusion_matrix(results: Mapping[str, Any]) -> Figure:
    """Each row is coloured by its own fractions, so that a rare class shows as well as any."""
    counts, names = np.array(results["confusion"]), list(map(_short, results["classes"]))
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    inches = min(3 + 0.4 * len(names), 14)
    figure = Figure(figsize=(inches + 1, inches), layout="constrained")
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


def curves(scores: ClassScores, results: Mapping[str, Any]) -> Figure:
    """The ROC and precision-recall curve of each class. Of many, it draws those of lowest AUC."""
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


def _short(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…")
