"""What every source of images hands to `prepare`."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from holdover.data.files import natural, some
from holdover.errors import UserError

log = logging.getLogger(__name__)

SIDES = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)

Pictures = Path | np.ndarray  # one file, or a standardized block [n, h, w, c]


@dataclass(frozen=True, eq=False)
class Source:
    """Samples in a fixed order, not yet decoded. Without `classes`, every label is 0."""

    origin: str  # where it lies; the cache keeps one version of each origin
    pictures: Callable[[], Iterable[Pictures]]
    stamp: Callable[[], str]  # changes whenever the pictures do
    names: tuple[str, ...]
    labels: np.ndarray
    classes: tuple[str, ...]
    sides: np.ndarray  # TRAIN, VAL or TEST as the source has it; TRAIN where it has no split
    groups: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.names)


def from_arrays(
    origin: str, parts: Mapping[int, tuple[np.ndarray, np.ndarray]], classes: Sequence[str]
) -> Source:
    """A source from the uint8 images [n, h, w, c] and the labels of each side."""

    def pictures() -> Iterator[np.ndarray]:
        for images, _ in parts.values():
            yield from in_blocks(images, images[0].nbytes)

    def stamp() -> str:
        digest = hashlib.sha256()
        for block in pictures():
            digest.update(str(block.shape).encode() + block.tobytes())
        return digest.hexdigest()

    labels = np.concatenate([labels for _, labels in parts.values()]).astype(np.int32)
    names, sides = numbered({side: len(labels) for side, (_, labels) in parts.items()})
    return Source(origin, pictures, stamp, names, labels, tuple(classes), sides)


def rows_per_block(row_bytes: int) -> int:
    return max(1, 2**20 // row_bytes)


def in_blocks(images: np.ndarray, row_bytes: int) -> Iterator[np.ndarray]:
    step = rows_per_block(row_bytes)
    return (images[start : start + step] for start in range(0, len(images), step))


def numbered(counts: Mapping[int, int]) -> tuple[tuple[str, ...], np.ndarray]:
    """Names such as test/17, and sides, for samples that are rows of arrays."""
    prefix = {side: f"{SIDES[side]}/" if len(counts) > 1 else "" for side in counts}
    names = tuple(f"{prefix[side]}{row}" for side, count in counts.items() for row in range(count))
    return names, np.repeat(list(counts), list(counts.values()))


def encode(labels: Sequence[str], where: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each label's number, and the classes in natural order."""
    classes = tuple(sorted(set(labels), key=natural))
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(name.casefold(), []).append(name)
    if twins := [" and ".join(names) for names in spellings.values() if len(names) > 1]:
        log.warning(f"{where}: these differ only in case, and are separate classes: {some(twins)}")
    number = {name: i for i, name in enumerate(classes)}
    return np.array([number[label] for label in labels], np.int32), classes


def require_two(classes: Sequence[str], where: object, advice: str) -> None:
    if len(classes) < 2:
        raise UserError(f"{where} has only the class '{classes[0]}'; {advice}")
