"""How well a classifier did: figures, a table and a picture of the confusion matrix."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import log_softmax

from holdover.report.tables import table

_MOST_CLASSES_PRINTED, _MOST_CLASSES_LABELLED = 20, 40


def scores(labels: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    """Macro averages cover the classes that occur or are predicted, and 0 / 0 counts as 0."""
    predicted = logits.argmax(-1)
    precision, recall, f1, _ = _by_class(labels, predicted, np.union1d(labels, predicted))
    return {
        "loss": float(
            -log_softmax(logits.astype(float), -1)[np.arange(len(labels)), labels].mean()
        ),
        "accuracy": float(np.mean(predicted == labels)),
        "macro_precision": float(precision.mean()),
        "macro_recall": float(recall.mean()),
        "macro_f1": float(f1.mean()),
    }


def details(
    labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str], names: Sequence[str]
) -> dict[str, Any]:
    """Per-class figures, the confusion matrix (rows are the true classes) and each mistake."""
    every = np.arange(len(classes))
    figures = zip(classes, *(x.tolist() for x in _by_class(labels, predicted, every)), strict=True)
    return {
        "classes": {
            name: {"precision": p, "recall": r, "f1": f1, "images": int(count)}
            for name, p, r, f1, count in figures
        },
        "confusion": _confusion(labels, predicted, every).tolist(),
        "mistakes": [
            {"name": names[i], "label": classes[labels[i]], "predicted": classes[predicted[i]]}
            for i in np.flatnonzero(labels != predicted).tolist()
        ],
    }


def describe(results: Mapping[str, Any]) -> str:
    classes = results["classes"]
    rows = [
        (name, *(f"{c[key]:.4f}" for key in ("precision", "recall", "f1")), c["images"])
        for name, c in classes.items()
    ]
    text = table([("class", "precision", "recall", "f1", "images"), *rows], "<>>>>")
    if len(classes) > _MOST_CLASSES_PRINTED:
        return text
    matrix = [(name, *row) for name, row in zip(classes, results["confusion"], strict=True)]
    header = ("true \\ predicted", *classes)
    return f"{text}\n\n{table([header, *matrix], '<' + '>' * len(classes))}"


def draw_confusion(results: Mapping[str, Any], path: Path) -> None:
    """Coloured by each true class's shares, so that a rare class shows as well as a common one."""
    from matplotlib.figure import Figure

    counts, names = np.array(results["confusion"]), list(results["classes"])
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = min(3 + 0.4 * len(names), 14)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    title = f"{results['split']}: accuracy {results['accuracy']:.4f}"
    axes = figure.add_subplot(xlabel="predicted", ylabel="true", title=title)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true class", shrink=0.7)
    if len(names) <= _MOST_CLASSES_LABELLED:
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
        axes.set_xticks(range(len(names)), names, parse_math=False, **slant)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", c=colour, size=8)
    figure.savefig(path, dpi=110)


def _confusion(labels: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """scikit-learn has it, but takes over a second to import."""
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (classes.searchsorted(labels), classes.searchsorted(predicted)), 1)
    return counts


def _by_class(
    labels: np.ndarray, predicted: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Precision, recall, F1 and the number of images."""
    counts = _confusion(labels, predicted, classes)
    right, said, present = np.diag(counts), counts.sum(0), counts.sum(1)
    return (
        right / said.clip(1),
        right / present.clip(1),
        2 * right / (said + present).clip(1),
        present,
    )
