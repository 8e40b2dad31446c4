"""Photos with masks, which give the class of every pixel."""

import hashlib
import json
import logging
import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from holdover.data.box_annotations import Annotated
from holdover.data.dataset import ImageData, Split
from holdover.data.files import PathLike, each, existing, some
from holdover.data.groups import groups_of
from holdover.data.images import peek
from holdover.data.mask_classes import Declared, Legend, MaskSurvey, empty_masks, legend_of
from holdover.data.mask_coco import classes_of, drawn_mask, outlines_in
from holdover.data.mask_files import find_pairs
from holdover.data.mask_pixels import Value, about, read_mask, value_of
from holdover.data.mask_values import IGNORED, refuse_photo
from holdover.data.memory import with_raw_labels
from holdover.data.preprocessing import Frame, centred
from holdover.data.source import Source, from_files
from holdover.errors import UserError
from holdover.report.progress import progress_bar

log = logging.getLogger(__name__)

_TRIED_FIRST = 8  # masks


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


_Encoded = tuple[PackedMask, tuple[int, ...]]  # a mask, and the classes in it
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Masks:
    """The labels of a split. `masks[rows]` gives class numbers at the network's size."""

    originals: Sequence[PackedMask]
    resized: Sequence[PackedMask]
    frames: Sequence[Frame]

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
    group: Any = None,
    split_version: int = 2,
) -> Masked:
    """Finds the photos and reads their masks.

    Args:
        path: The folder of the photos.
        masks: The folder of the masks, or their COCO file, unless they lie below `path`.
        classes: Names for the masks' values in ascending order, or each name's values.
        ignore: The values of pixels that have no label.
        extension: That of the photos, where other images share their names.
        suffix: What the name of every mask ends in.
        group: A regular expression whose first group finds the patient in a photo's path.
        split_version: 1 reads the masks as the runs that are stored with that value did.
    """
    root = existing(path, "data.path")
    mask_root = None if masks is None else existing(masks, "data.masks")
    origin, as_stored = f"masks {root.resolve()} {extension} {suffix}", split_version == 1
    coco = None if as_stored or suffix else outlines_in(root, mask_root, extension)
    if coco:
        groups = groups_of(coco.photos, group)
        source = from_files(origin, coco.photos, splits=coco.splits, groups=groups)
        return _drawn(source, coco, classes)
    photos, mask_files, splits = find_pairs(root, mask_root, extension, suffix, as_stored)
    source = from_files(origin, photos, splits=splits, groups=groups_of(photos, group))
    return _read(source, list(mask_files.values()), classes, ignore, as_stored)


def masked_arrays(
    given: Any, origin: str, classes: Declared, ignore: Sequence[Value], split_version: int = 2
) -> Masked:
    """Like `masked_photos`, for what `arrays` takes. A label is an array, a PIL image or a path."""
    source, masks = with_raw_labels(given, origin, "mask")
    masks = [Path(mask) if isinstance(mask, str | os.PathLike) else mask for mask in masks]
    return _read(source, masks, classes, ignore, as_stored=split_version == 1)


def with_masks(data: ImageData, masked: Masked) -> MaskedData:
    """The labels of each split become its `Masks`."""

    def labelled(split: Split) -> Split:
        originals = [masked.masks[name] for name in split.names]
        frames = data.frames(split)
        labels: Any = Masks(originals, list(map(_fitted, originals, frames)), frames)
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


def _fitted(mask: PackedMask, frame: Frame) -> PackedMask:
    """Each new pixel takes the class of the old one under its centre. Padding has no class."""
    if mask.shape == frame.inner == frame.outer:
        return mask
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(mask.shape, frame.inner, strict=True)
    )
    return PackedMask.of(centred(mask.unpacked()[np.ix_(rows, columns)], frame.outer, IGNORED))


def _drawn(source: Source, found: Annotated, declared: Declared) -> Masked:
    values, numbers = classes_of(found, declared)

    def draw(name: str) -> _Encoded:
        return _encoded(drawn_mask(found.annotations[name], found.photos[name], numbers))

    return _masked(source, _over("Drawing masks", draw, source.names), values)


def _read(
    source: Source, masks: list[Any], declared: Declared, ignore: Sequence[Value], as_stored: bool
) -> Masked:
    """Reads the masks twice: once to find the classes, and once to give each pixel its class."""
    rows = range(len(masks))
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
        with about(names[row]):
            if not as_stored:
                refuse_photo(mask)
            return MaskSurvey.of(names[row], mask)

    def encode(row: int) -> tuple[_Encoded, int]:
        mask = read_mask(masks[row], names[row])
        with about(names[row]):
            numbers, stray = legend.apply(mask.cleared() if row in empty else mask)
        return _encoded(numbers), stray

    if not as_stored:
        _refuse_photos_early(masks, names)
    surveys = _over("Surveying masks", survey, rows)
    empty = set() if as_stored else empty_masks(surveys)
    for row in empty:
        surveys[row] = MaskSurvey.of(names[row], read_mask(masks[row], names[row]).cleared())
    legend = legend_of(surveys, declared, ignore, as_stored)
    encoded, strays = zip(*_over("Reading masks", encode, rows), strict=True)
    _warn_of_strays(surveys, strays, legend)
    return _masked(source, encoded, legend.classes)


def _refuse_photos_early(masks: Sequence[Any], names: Sequence[str]) -> None:
    """Tries a few, since it takes minutes to name every one of a folder of photos."""
    for row in range(0, len(masks), -(-len(masks) // _TRIED_FIRST)):
        try:
            mask = read_mask(masks[row], names[row])
        except UserError:
            continue  # The survey will name it, along with every other broken file.
        with about(names[row]):
            refuse_photo(mask)


def _over(title: str, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    results = []
    with progress_bar(title, len(items)) as advance:
        for result in each(work, items):
            results.append(result)
            advance(1)
    return results


def _encoded(numbers: np.ndarray) -> _Encoded:
    return PackedMask.of(numbers), tuple(n for n in np.unique(numbers).tolist() if n != IGNORED)


def _masked(source: Source, encoded: Sequence[_Encoded], values: dict[str, list[Value]]) -> Masked:
    packed, present = zip(*encoded, strict=True)
    source = replace(source, classes=tuple(values), objects=present, stratify_by_objects=True)
    return Masked(source, dict(zip(source.names, packed, strict=True)), values)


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
