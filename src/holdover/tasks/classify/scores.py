"""How well a classifier did: overall, for each class, and for each image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import log_softmax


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
