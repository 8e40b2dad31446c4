"""Photos with masks, which give the class of every pixel."""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from holdover.data.dataset import ImageData, Split
from holdover.data.faults import each
from holdover.data.files import PathLike, existing, some
from holdover.data.folders import groups_of
from holdover.data.images import peek
from holdover.data.mask_classes import Declared, Legend, MaskSurvey, legend_of
from holdover.data.mask_files import find_pairs, splits_of_photos
from holdover.data.mask_pixels import Value, about, read_mask, value_of
from holdover.data.mask_values import IGNORED
from holdover.data.memory import with_raw_labels
from holdover.data.source import Source, from_files
from holdover.errors import UserError
from holdover.report.progress import progress_bar

log = logging.getLogger(__name__)

_MOST_VALUES = 2**16


class PackedMask(NamedTuple):
    """Class numbers, compressed, so that a whole set fits in memory at its own size."""

    shape: tuple[int, ...]
    content: bytes

    @classmethod
    def of(cls, mask: np.ndarray) -> "PackedMask":
        return cls(mask.shape, zlib.compress((mask - IGNORED).astype(np.uint8).tobytes(), 1))

    def unpacked(self) -> np.ndarray:
        stored = np.frombuffer(zlib.decompress(self.content), np.uint8)
        return stored.reshape(self.shape).astype(np.int32) + IGNORED


@dataclass(frozen=True, eq=False)
class Masks:
    """The labels of a split. `masks[rows]` gives class numbers at the network's size."""

    originals: Sequence[PackedMask]
    resized: Sequence[PackedMask]

    def __len__(self) -> int:
        return len(self.resized)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.stack([self.resized[row].unpacked() for row in np.arange(len(self))[rows]])


@dataclass(frozen=True, eq=False)
class MaskedData(ImageData):
    values: dict[str, list[Value]]  # what stands for each class in the masks' files


class Masked(NamedTuple):
    source: Source
    masks: dict[str, PackedMask]
    values: dict[str, list[Value]]


def masked_photos(
    path: PathLike,
    masks: PathLike | None = None,
    *,
    classes: Declared = None,
    ignore: Sequence[Value] = (),
    extension: str | None = None,
    suffix: str | None = None,
    group: str | None = None,
) -> Masked:
    """Finds the photos and reads their masks.

    Args:
        path: The folder of the photos.
        masks: The folder of the masks, unless they lie below `path`.
        classes: Names for the masks' values in ascending order, or each name's values.
        ignore: The values of pixels that have no label.
        extension: That of the photos, where other images share their names.
        suffix: What the name of every mask ends in.
        group: A regular expression whose first group finds the patient in a photo's path.
    """
    root = existing(path, "data.path")
    mask_root = None if masks is None else existing(masks, "data.masks")
    photos, mask_files = find_pairs(root, mask_root, extension, suffix)
    splits, groups = splits_of_photos(root, photos), groups_of(photos, group)
    origin = f"masks {root.resolve()} {extension} {suffix}"
    source = from_files(origin, photos, splits=splits, groups=groups)
    return _read(source, list(mask_files.values()), classes, ignore)


def masked_arrays(given: Any, origin: str, classes: Declared, ignore: Sequence[Value]) -> Masked:
    """Like `masked_photos`, for what `arrays` takes. A label is an array, a PIL image or a path."""
    source, masks = with_raw_labels(given, origin, "mask")
    masks = [Path(mask) if isinstance(mask, str | os.PathLike) else mask for mask in masks]
    return _read(source, masks, classes, ignore)


def with_masks(data: ImageData, masked: Masked) -> MaskedData:
    """The labels of each split become its `Masks`."""

    def labelled(split: Split) -> Split:
        originals = [masked.masks[name] for name in split.names]
        sides = data.preprocessing.shape[:2]
        labels: Any = Masks(originals, [_resized(mask, sides) for mask in originals])
        return replace(split, labels=labels)

    digest = hashlib.sha256(data.fingerprint.encode() + json.dumps(masked.values).encode())
    for mask in masked.masks.values():
        digest.update(zlib.decompress(mask.content))
    changed: dict[str, Any] = {name: labelled(split) for name, split in data.splits.items()}
    changed["fingerprint"] = digest.hexdigest()
    return MaskedData(**vars(data) | changed, values=masked.values)


def masks_of(split: Split) -> Masks:
    labels: Any = split.labels
    return labels


def _resized(mask: PackedMask, sides: tuple[int, ...]) -> PackedMask:
    """Each new pixel takes the class of the old one under its centre."""
    if mask.shape == sides:
        return mask
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(mask.shape, sides, strict=True)
    )
    return PackedMask.of(mask.unpacked()[np.ix_(rows, columns)])


def _read(source: Source, masks: list[Any], declared: Declared, ignore: Sequence[Value]) -> Masked:
    """Reads the masks twice: once to find the classes, and once to give each pixel its class."""
    names = [
        str(mask) if isinstance(mask, Path) else f"the mask of image {name}"
        for name, mask in zip(source.names, masks, strict=True)
    ]
    photos = [p for item in source.pictures() for p in ([item] if isinstance(item, Path) else item)]

    def survey(row: int) -> MaskSurvey:
        mask, photo = read_mask(masks[row], names[row]), photos[row]
        own = mask.codes.shape
        wanted = (peek(photo) if isinstance(photo, Path) else photo.shape)[:2]
        if own != wanted:
            raise UserError(
                f"{names[row]} is {own[1]} x {own[0]} pixels, "
                f"and its photo {wanted[1]} x {wanted[0]}"
            )
        found = MaskSurvey.of(names[row], mask)
        if len(found.census.pixels) > _MOST_VALUES:
            raise UserError(f"{names[row]}: it looks like a photo, not a mask")
        return found

    def encode(row: int) -> tuple[PackedMask, tuple[int, ...], int]:
        mask = read_mask(masks[row], names[row])
        with about(names[row]):
            numbers, stray = legend.apply(mask)
        present = tuple(n for n in np.unique(numbers).tolist() if n != IGNORED)
        return PackedMask.of(numbers), present, stray

    with progress_bar("Reading masks", 2 * len(masks)) as advance:

        def over_all(work: Any) -> Iterable[Any]:
            for result in each(work, range(len(masks))):
                advance(1)
                yield result

        surveys = list(over_all(survey))
        legend = legend_of(surveys, declared, ignore)
        packed, present, strays = zip(*over_all(encode), strict=True)
    _warn_of_strays(surveys, strays, legend)
    source = replace(
        source, classes=tuple(legend.classes), objects=present, stratify_by_objects=True
    )
    return Masked(source, dict(zip(source.names, packed, strict=True)), legend.classes)


def _warn_of_strays(surveys: Sequence[MaskSurvey], strays: Sequence[int], legend: Legend) -> None:
    mended = [survey for survey, stray in zip(surveys, strays, strict=True) if stray]
    if not mended:
        return
    pixels = legend.stray_values(mended)
    share = sum(strays) / sum(survey.census.pixels.total() for survey in surveys)
    log.warning(
        f"mended stray values ({some(value_of(code) for code, _ in pixels.most_common())}) in "
        f"{sum(strays):,} pixels, {100 * share:.2g}% of all, "
        f"of {some((survey.name for survey in mended), 2)}; "
        f"the classes are {some(legend.classes, 10)}, and data.classes can name others"
    )
