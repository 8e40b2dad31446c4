"""A source, decoded and split: what an image task trains on."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from holdover.data.cache import Survey, decode
from holdover.data.copies import copies, identical
from holdover.data.preprocessing import Fit, Frame, Preprocessing
from holdover.data.seen import Samples, units
from holdover.data.source import TEST, TRAIN, VAL, Source
from holdover.data.splits import SplitOptions, assign_splits
from holdover.errors import UserError

LONGEST_SIDE = 224  # This limits the size that is chosen when data.size is not set.

# From a height and a width to the nearest that are allowed.
AllowedSize = Callable[[int, int], tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Split:
    """The training, validation or test set. Its pixels stay on the disk until they are taken.

    Attributes:
        labels: Class numbers, or what the task has in their place.
        names: Each sample's path below `data.path`, or its row in an array.
        groups: Each sample's patient or slide, where the data has groups.
    """

    labels: np.ndarray
    names: tuple[str, ...] = field(repr=False)
    _pixels: np.ndarray = field(repr=False)
    _rows: np.ndarray = field(repr=False)
    groups: tuple[str, ...] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def nbytes(self) -> int:
        return len(self) * self._pixels[0].nbytes

    @property
    def index(self) -> np.ndarray:
        """Each sample's number in the whole data set, which no split changes."""
        return self._rows

    def take(self, indices: ArrayLike | slice) -> np.ndarray:
        """A copy [n, h, w, c] of these samples, in stored values."""
        rows = self._rows[indices if isinstance(indices, slice) else np.asarray(indices, np.intp)]
        return np.asarray(self._pixels).take(rows, axis=0)

    def only(self, indices: np.ndarray) -> "Split":
        names = tuple(self.names[i] for i in indices)
        groups = self.groups and tuple(self.groups[i] for i in indices)
        rows, labels = self._rows[indices], self.labels[indices]
        return replace(self, labels=labels, names=names, _rows=rows, groups=groups)


@dataclass(frozen=True, eq=False)
class ImageData:
    train: Split
    val: Split | None
    test: Split | None
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    fingerprint: str  # of the pictures, their labels and the split
    samples: Samples = field(repr=False)  # in the source's order
    published: bool
    columns: Callable[[], dict[str, np.ndarray]] = field(repr=False)  # as the source has them

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that are not empty, by name."""
        named = {"train": self.train, "val": self.val, "test": self.test}
        return {name: split for name, split in named.items() if split}

    def held_out(self, *, final: bool) -> dict[str, Split]:
        """The splits to score during training: validation, and the test set only if `final`."""
        return {n: s for n, s in self.splits.items() if n == "val" or (final and n == "test")}

    def frames(self, split: Split) -> list[Frame]:
        """Where each of the split's photos lies in the model's input."""
        return list(map(self.preprocessing.frame, self.samples.identities["size"][split.index]))

    def units_of(self, split: Split) -> np.ndarray:
        """A number for each of the split's samples, which its copies and its group share."""
        pictures = (identical if self.published else copies)(self.samples.identities)
        return units(pictures, self.samples.groups)[split.index]


def prepare(
    source: Source,
    *,
    size: int | Sequence[int] | None = None,
    channels: int | None = None,
    fit: Fit = "stretch",
    allowed: AllowedSize | None = None,
    preprocessing: Preprocessing | None = None,
    seen: Samples | None = None,
    splits: np.ndarray | None = None,
    **keys: Any,
) -> ImageData:
    """Decodes and splits a source.

    Args:
        source: The data.
        size: One side, or the height and width. By default the median ones.
        channels: 1 or 3. By default 3 if any picture is in colour.
        fit: How a picture of another shape gets that size.
        allowed: Rounds the size to one that the model takes.
        preprocessing: A saved one, which takes the place of `size`, `channels` and `fit`.
        seen: What the model has seen before, and so must not be held out.
        splits: Each sample's set, where that is settled already.
        keys: The fields of `SplitOptions`.
    """
    options, seen = SplitOptions(**keys), seen or Samples.none()
    if source.refusal and options.split_version > 1:
        raise UserError(source.refusal)
    _choose(Survey(1, 1, 1, 255), size, channels)  # A bad option fails before the slow part.
    pixels, identities, chosen = decode(
        source,
        lambda survey: preprocessing or replace(_choose(survey, size, channels, allowed), fit=fit),
    )
    samples = Samples.of(identities, source.groups, source.splits)
    assigned = assign_splits(source, samples, options, seen) if splits is None else splits
    samples = samples._replace(splits=assigned.astype(np.uint8))

    whole = Split(source.labels, source.names, pixels, np.arange(len(source)), source.groups)
    train, val, test = (whole.only(np.flatnonzero(assigned == s)) for s in (TRAIN, VAL, TEST))
    labels = source.labels.astype("<f8" if source.labels.dtype.kind == "f" else "<i4")
    facts = [identities["digest"], labels, samples.splits]
    content = b"".join(array.tobytes() for array in facts) + json.dumps(source.classes).encode()
    fingerprint = hashlib.sha256(content).hexdigest()
    sets = train, val or None, test or None
    return ImageData(
        *sets, source.classes, chosen, fingerprint, samples, source.published, source.columns
    )


def _choose(
    survey: Survey,
    size: int | Sequence[int] | None,
    channels: int | None,
    allowed: AllowedSize | None = None,
) -> Preprocessing:
    if size is None:
        shrink = min(1, LONGEST_SIDE / max(survey.height, survey.width))
        size = [max(1, round(side * shrink)) for side in (survey.height, survey.width)]
    elif not isinstance(size, Sequence):
        size = (size, size)
    if len(size) != 2:
        raise UserError(f"data.size must be one number or [height, width], not {size}")
    channels = survey.channels if channels is None else channels
    height, width = allowed(*size) if allowed else size
    return Preprocessing(height, width, channels, survey.peak)
