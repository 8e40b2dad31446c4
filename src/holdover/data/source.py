"""What every source of images gives to `prepare`."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from holdover.data.files import stamp_of

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST, UNUSED = range(4)

Pictures = Path | np.ndarray  # one file, or a standardized block [n, h, w, c]


@dataclass(frozen=True, eq=False)
class Source:
    """Samples in a fixed order, not yet decoded.

    `labels` are class numbers [samples], which are all 0 without `classes`. Or they are [samples,
    classes]: booleans for multi-label data, or floats for regression, where `classes` names the
    targets.
    """

    origin: str  # Where the data is stored. The cache keeps one version of each origin.
    pictures: Callable[[], Iterable[Pictures]]
    stamp: Callable[[], str]  # Its result changes whenever the pictures do.
    names: tuple[str, ...]
    labels: np.ndarray
    classes: tuple[str, ...]
    splits: np.ndarray  # TRAIN, VAL or TEST as the source has it, and TRAIN where it has no split
    groups: tuple[str, ...] | None = None
    objects: tuple[tuple[int, ...], ...] | None = None  # the classes of each photo's boxes
    stratify_by_objects: bool = False  # If false, the split balances `labels`.
    published: bool = False  # A benchmark keeps its sets, even where they share a picture.
    refusal: str = ""  # why it is unfit to use, though a run of split version 1 may have
    columns: Callable[[], dict[str, np.ndarray]] = dict  # a table's other columns, by heading

    def __len__(self) -> int:
        return len(self.names)


def from_files(
    origin: str,
    files: Mapping[str, Path],
    labels: np.ndarray | None = None,
    classes: tuple[str, ...] = (),
    *,
    splits: Mapping[str, int] | None = None,
    groups: tuple[str, ...] | None = None,
) -> Source:
    """A source from image files by name. Those that `splits` does not name are for training."""
    paths = tuple(files.values())
    labels = np.zeros(len(files), np.int32) if labels is None else labels
    sets = np.array([(splits or {}).get(name, TRAIN) for name in files])
    return Source(
        origin, lambda: paths, lambda: stamp_of(paths), tuple(files), labels, classes, sets, groups
    )


def from_arrays(
    origin: str, parts: Mapping[int, tuple[np.ndarray, np.ndarray]], classes: Sequence[str]
) -> Source:
    """A source from the uint8 images [n, h, w, c] and the class numbers of each split."""
    labels = np.concatenate([labels for _, labels in parts.values()])
    pictures = {split: [images] for split, (images, _) in parts.items()}
    return from_pictures(origin, pictures, labels, classes)


def from_pictures(
    origin: str,
    parts: Mapping[int, Sequence[Pictures]],
    labels: np.ndarray | None,
    classes: Sequence[str],
) -> Source:
    """A source from the files and blocks of each split, and the labels of them all."""

    def pictures() -> Iterator[Pictures]:
        for item in chain(*parts.values()):
            yield from [item] if isinstance(item, Path) else in_blocks(item, item[0].nbytes)

    def stamp() -> str:
        digest = hashlib.sha256()
        for item in pictures():
            if isinstance(item, Path):
                digest.update(stamp_of([item]).encode())
            else:
                digest.update(str(item.shape).encode() + item.tobytes())
        return digest.hexdigest()

    names, splits = numbered({split: count(part) for split, part in parts.items()})
    labels = np.zeros(len(names)) if labels is None else labels
    labels = labels.astype(np.int32) if labels.ndim == 1 else labels
    return Source(origin, pictures, stamp, names, labels, tuple(classes), splits)


def count(pictures: Sequence[Pictures]) -> int:
    return sum(1 if isinstance(item, Path) else len(item) for item in pictures)


def rows_per_block(row_bytes: int) -> int:
    return max(1, 2**20 // row_bytes)


def in_blocks(images: np.ndarray, row_bytes: int) -> Iterator[np.ndarray]:
    step = rows_per_block(row_bytes)
    return (images[start : start + step] for start in range(0, len(images), step))


def numbered(counts: Mapping[int, int]) -> tuple[tuple[str, ...], np.ndarray]:
    """Names such as test/17, and splits, for samples that are rows of arrays."""
    prefix = {split: f"{SPLITS[split]}/" if len(counts) > 1 else "" for split in counts}
    names = tuple(f"{prefix[split]}{row}" for split, size in counts.items() for row in range(size))
    return names, np.repeat(list(counts), list(counts.values()))
