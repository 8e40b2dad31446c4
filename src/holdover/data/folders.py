"""A folder for each class, with or without train, val and test folders above them."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from itertools import chain
from pathlib import Path

import numpy as np

from holdover.data.files import (
    PathLike,
    composed,
    existing,
    images_under,
    is_clutter,
    some,
)
from holdover.data.groups import groups_of
from holdover.data.labels import encode, require_two
from holdover.data.matching import look_like_masks
from holdover.data.own_splits import folder_splits, has_lists, own_splits, sets_named, splits_of
from holdover.data.source import TEST, TRAIN, Source, from_files
from holdover.errors import UserError

log = logging.getLogger(__name__)

_ENDING = re.compile(r"(?i)((?:[-_ ](?:mask|seg|segmentation|gt)(?:[-_]\d+)?)?\.\w+)$")


def folder(
    path: PathLike, group: str | None = None, *, labelled: bool = True, split_version: int = 2
) -> Source:
    """A source from a folder of class folders.

    Args:
        path: The folder.
        group: A regular expression whose first group finds the patient in a relative path.
        labelled: If false, images need not lie in class folders, and may have no classes.
        split_version: Version 1 finds a split only in the folders above the classes.
    """
    root = existing(path, "data.path")
    files = images_under(root, beside=(".txt",) if has_lists(root) else ())
    if split_version == 1:
        splits = above = splits_of(root, files)
    else:
        images, files = files, _without_masks(root, files)
        above = _sets_above_classes(root, files)
        tops = {name.partition("/")[0] for name in files if labelled}
        splits = own_splits(root, files, above or folder_splits(root, files, tops), images=images)
    splits = splits or dict.fromkeys(files, TRAIN)
    depth = _class_depth(files, split_version) if above else 0
    class_of = {name: name.split("/")[depth] for name in files if name.count("/") > depth}
    if labelled:
        files = _in_classes(root, files, splits, class_of)
    names = tuple(files)
    labels, classes = np.zeros(len(names), np.int32), tuple[str, ...]()
    if all(name in class_of for name in names):
        labels, classes = encode([class_of[name] for name in names])
    if labelled:
        require_two(classes, root, "data.path must be the folder that holds the class folders")
        _check_classes(root, depth, classes, {class_of[n] for n in names if splits[n] == TRAIN})
    origin, groups = f"folder {root.resolve()} {labelled}", groups_of(names, group)
    return from_files(origin, files, labels, classes, splits=splits, groups=groups)


def _sets_above_classes(root: Path, names: Collection[str]) -> dict[str, int]:
    """Each image's set, where the top folders are sets and not classes."""
    tops = {name.partition("/")[0] for name in names if "/" in name}
    is_flat = all(name.count("/") < 2 for name in names)
    if len(set(sets_named(tops, only_plain=is_flat).values())) > 1:
        return folder_splits(root, names)
    return splits_of(root, names)


def _class_depth(names: Collection[str], split_version: int) -> int:
    """Unpacking an archive of each set often doubles its folder, as in train/train/cat."""
    is_doubled = all(len(set(name.split("/")[:2])) == 1 for name in names)
    return 2 if is_doubled and split_version > 1 else 1


def _without_masks(root: Path, files: dict[str, Path]) -> dict[str, Path]:
    """Sets aside the masks, such as 7.png or 7_mask.png, that lie beside a photo such as 7.jpg."""
    endings = {name: _ENDING.split(name, maxsplit=1)[:2] for name in files}
    stems = Counter(stem for stem, _ in endings.values())
    namesakes: dict[str, list[str]] = {}
    for name, (stem, ending) in endings.items():
        if stems[stem] > 1:
            namesakes.setdefault(ending.lower(), []).append(name)
    flat = [own for own in namesakes.values() if look_like_masks(own, files)]
    masks = dict.fromkeys(chain(*flat) if len(flat) < len(namesakes) else ())
    if masks:
        log.warning(f"{root}: these look like masks, and are not used as photos: {some(masks)}")
    return {name: file for name, file in files.items() if name not in masks}


def _in_classes(
    root: Path, files: dict[str, Path], splits: dict[str, int], class_of: dict[str, str]
) -> dict[str, Path]:
    loose = [name for name in files if name not in class_of]
    if loose and loose == [name for name in files if splits[name] == TEST]:
        log.warning(f"{root}: the test folder has no classes, so its {len(loose)} images go unused")
    elif loose:
        raise UserError(
            f"{root} has images outside any class folder: {some(loose)}; put each in a folder "
            "named after its class, or use data=table with a CSV of labels"
        )
    return {name: file for name, file in files.items() if name in class_of}


def _check_classes(root: Path, depth: int, classes: Collection[str], trained: set[str]) -> None:
    if unknown := [name for name in classes if name not in trained]:
        raise UserError(
            f"{root}: the train folder has no images of {some(unknown)}, which val or test has; "
            f"its classes are {some(sorted(trained), 10)}"
        )
    folders = [path.relative_to(root) for path in root.glob("*/" * (depth + 1)) if path.is_dir()]
    names = {composed(path.name) for path in folders if not any(map(is_clutter, path.parts))}
    if empty := sorted(names - trained):
        log.warning(f"{root}: these folders hold no images, and are not classes: {some(empty)}")
