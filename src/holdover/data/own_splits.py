"""A data set's own split, as folders or list files write it down."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from holdover.data.files import EXTENSIONS, composed, some
from holdover.data.matching import Index, closest
from holdover.data.source import TEST, TRAIN, UNUSED, VAL
from holdover.errors import UserError
from holdover.formats.text import read_text

log = logging.getLogger(__name__)

SPLIT_OF = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
_SET_FOLDER = re.compile(rf"({'|'.join(SPLIT_OF)})[-_ ]?(images?|imgs|set|data|\d*)")


def splits_of(root: Path, names: Collection[str]) -> dict[str, int]:
    """Each file's split, or nothing where there is no train folder."""
    tops = {name: name.partition("/")[0] for name in names}
    splits = {name: SPLIT_OF[top.lower()] for name, top in tops.items() if top.lower() in SPLIT_OF}
    if len(splits) == len(names) and TRAIN not in splits.values():
        raise UserError(f"{root} has {some(dict.fromkeys(tops.values()))}, but no train folder")
    if TRAIN not in splits.values():
        return {}
    if strays := [name for name in names if name not in splits]:
        # Beside airplane/ and truck/, a train/ with no folders of its own is a class.
        if all(name.count("/") == 1 and split == TRAIN for name, split in splits.items()):
            return {}
        raise UserError(
            f"{root} has a train folder, and images outside train, val and test: "
            f"{some(strays)}; move them in, or out of data.path"
        )
    return splits


def own_splits(names: Collection[str], folders: Sequence[Path], skip: int = 0) -> dict[str, int]:
    """Each image's split: by its path without the first `skip` parts, or by lists in `folders`."""
    splits = {name: _split_among(name.split("/")[skip:-1]) for name in names}
    found = set(splits.values())
    if TEST in found or {TRAIN, VAL} <= found:  # Alone, valid/ or train/ may well be a class.
        return {name: split or TRAIN for name, split in splits.items()}
    return listed_splits(next(filter(None, map(lists_in, folders)), {}), names)


def _split_among(folders: Sequence[str]) -> int | None:
    matches = (_SET_FOLDER.fullmatch(folder.lower()) for folder in folders)
    return next((SPLIT_OF[match[1]] for match in matches if match), None)


def lists_in(folder: Path) -> dict[int, list[Path]]:
    """The files such as train.txt and Validation.txt in a folder, by the set that they list."""
    files = sorted(folder.glob("*"))
    photos = {file.stem for file in files if file.suffix.lower() in EXTENSIONS}
    # Beside test.jpg, test.txt holds that photo's boxes.
    texts = [f for f in files if f.suffix.lower() == ".txt" and f.stem not in photos]
    lists: dict[int, list[Path]] = {}
    for file in texts:
        if file.stem.lower() in SPLIT_OF:
            lists.setdefault(SPLIT_OF[file.stem.lower()], []).append(file)
    joint = [file for file in texts if file.stem.lower() == "trainval"]
    return {TRAIN: joint} | lists if joint else lists


def listed_splits(lists: Mapping[int, Sequence[Path]], names: Collection[str]) -> dict[str, int]:
    """Each image's split, or nothing where there is no list.

    An image on several lists stays in the set that is furthest from training. One on no list is
    for training, unless a list says which those are.
    """
    if not lists:
        return {}
    index, splits = Index(names), dict.fromkeys(names, UNUSED if TRAIN in lists else TRAIN)
    for split, files in sorted(lists.items()):
        splits |= {name: split for file in files for name in _listed(file, index)}
    if unlisted := [name for name, split in splits.items() if split == UNUSED]:
        where = some(file.name for files in lists.values() for file in files)
        log.warning(f"these images are not in {where}, and go unused: {some(unlisted, 3)}")
    return splits


def _listed(file: Path, index: Index) -> list[str]:
    """The images that a list names. A line may have the image's label after its name."""
    lines = [line.strip() for line in composed(read_text(file, "data.path")).splitlines()]
    names: list[str] = []
    for line in filter(None, lines):
        ids = (id_.strip("\"'") for id_ in (line, line.rsplit(maxsplit=1)[0], line.split()[0]))
        found = next(filter(None, (closest(id_, index.find(id_)) for id_ in ids)), [])
        if len(found) > 1:
            raise UserError(f"{file}: '{line}' could be any of {some(found)}; write its folder too")
        names += found
    if any(lines) and not names:
        raise UserError(
            f"{file} names none of the images; list one on each line, or move the file away"
        )
    return names
