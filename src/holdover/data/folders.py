"""A folder for each class, with or without train, val and test folders above them."""

import logging
from collections import Counter
from collections.abc import Collection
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
from holdover.data.own_splits import lists_in, own_splits, splits_of
from holdover.data.source import TEST, TRAIN, Source, from_files
from holdover.errors import UserError

log = logging.getLogger(__name__)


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
    files = images_under(root, beside=(".txt",) if lists_in(root) else ())
    splits = splits_of(root, files)
    depth = 1 if splits else 0
    if not splits and split_version > 1:
        splits = own_splits(files, [root], skip=int(labelled))
    splits = splits or dict.fromkeys(files, TRAIN)
    class_of = {name: name.split("/")[depth] for name in files if name.count("/") > depth}
    if labelled:
        files = _in_classes(root, files, splits, class_of)
    names = tuple(files)
    labels, classes = np.zeros(len(names), np.int32), tuple[str, ...]()
    if all(name in class_of for name in names):
        labels, classes = encode([class_of[name] for name in names], root)
    if labelled:
        require_two(classes, root, "data.path must be the folder that holds the class folders")
        _check_classes(root, depth, classes, {class_of[n] for n in names if splits[n] == TRAIN})
    _warn_of_namesakes(root, names)
    origin, groups = f"folder {root.resolve()} {labelled}", groups_of(names, group)
    return from_files(origin, files, labels, classes, splits=splits, groups=groups)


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


def _warn_of_namesakes(root: Path, names: Collection[str]) -> None:
    stems = Counter(name.rpartition(".")[0] for name in names)
    if namesakes := [name for name in names if stems[name.rpartition(".")[0]] > 1]:
        log.warning(
            f"{root}: files that differ only in extension are all used as samples, "
            f"so move any masks away: {some(namesakes, 4)}"
        )
