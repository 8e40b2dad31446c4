"""A classifier's evaluation for people to read: tables, and a picture of its confusion matrix."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from holdover.errors import printable
from holdover.report.tables import table
from holdover.runs.files import replacing

_MOST_CLASSES_PRINTED, _MOST_CLASSES_LABELLED, _MISTAKES_SHOWN = 20, 40, 5


def describe(results: Mapping[str, Any]) -> str:
    classes = results["classes"]
    rows = [
        (name, *(f"{c[key]:.4f}" for key in ("precision", "recall", "f1")), c["images"])
        for name, c in classes.items()
    ]
    parts = [table([("class", "precision", "recall", "f1", "images"), *rows], "<>>>>")]
    if len(classes) <= _MOST_CLASSES_PRINTED:
        matrix = [(name, *row) for name, row in zip(classes, results["confusion"], strict=True)]
        parts.append(table([("true \\ predicted", *classes), *matrix], "<" + ">" * len(classes)))
    if mistakes := [tuple(mistake.values()) for mistake in results["mistakes"]]:
        parts.append(table([("mistake", "true", "predicted"), *mistakes[:_MISTAKES_SHOWN]], "<<<"))
        if (more := len(mistakes) - _MISTAKES_SHOWN) > 0:
            parts[-1] += f"\nand {more:,} more, which --json lists"
    return "\n\n".join(parts)


def draw_confusion(results: Mapping[str, Any], path: Path) -> None:
    """Each row is coloured by its own fractions, so that a rare class shows as well as any."""
    from matplotlib.figure import Figure

    counts, names = np.array(results["confusion"]), list(map(printable, results["classes"]))
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    inches = min(3 + 0.4 * len(names), 14)
    figure = Figure(figsize=(inches + 1, inches), layout="constrained")
    title = f"{results['split']}: accuracy {results['accuracy']:.4f}"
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
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)
