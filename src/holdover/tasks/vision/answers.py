"""What the image tasks share in serving `holdover predict`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from holdover.data import find_images
from holdover.tasks import Answer

T = TypeVar("T")


def in_chunks(
    predict: Callable[[Sequence[Path]], Iterable[T]], paths: Sequence[Path], size: int = 256
) -> Iterator[tuple[Path, T]]:
    """Each path with its prediction. Only `size` images and results are held at a time."""
    for start in range(0, len(paths), size):
        chunk = paths[start : start + size]
        yield from zip(chunk, predict(chunk), strict=True)


def class_answers(
    predict: Callable[[Sequence[Path]], np.ndarray], classes: Sequence[str], inputs: Sequence[str]
) -> Iterator[Answer]:
    """Each image's most likely class, from a function that gives the probability of every class."""
    for path, row in in_chunks(predict, find_images(inputs)):
        label, probabilities = classes[row.argmax()], dict(zip(classes, row.tolist(), strict=True))
        record = {"path": str(path), "label": label, "probabilities": probabilities}
        yield Answer(record, [(path, label, f"{row.max():.3f}")])
