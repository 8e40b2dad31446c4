"""Finds the file for each id in a table, with or without leading zeros, extension or folders."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from holdover.data.files import EXTENSIONS, from_url, some, unpadded
from holdover.data.images import open_image
from holdover.errors import UserError

log = logging.getLogger(__name__)

MASK_VALUES = 32  # A picture with no more colours than this may be a mask.

_Series = tuple[str, str]  # the files of one folder with one extension


class Index:
    """Finds the files that an id may mean, in a time that does not grow with their number."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_ending: dict[tuple[str, ...], list[str]] = {}
        self._by_path: dict[tuple[str, ...], list[str]] = {}
        for name in names:
            parts = _loose(_cut(name)[0])
            self._by_path.setdefault(parts, []).append(name)
            for start in range(len(parts)):
                self._by_ending.setdefault(parts[start:], []).append(name)

    def find(self, id_: str, *, any_extension: bool = False) -> list[str]:
        stem, extension = _cut(id_)
        parts = _loose(stem)
        found = self._by_ending.get(parts)
        for start in range(1, len(parts)):  # a path from above data.path, or from another machine
            found = found or self._by_path.get(parts[start:])
        if not found and re.fullmatch(r"\d+[.,]0+", id_):  # a spreadsheet's 7.0
            return self.find(re.split("[.,]", id_)[0])
        if not found and len(from_url(id_)) < len(id_):
            return self.find(from_url(id_), any_extension=any_extension)
        return [name for name in found or () if any_extension or extension in ("", _cut(name)[1])]


def find_masks(candidates: Iterable[Sequence[str]], files: Mapping[str, Path]) -> set[str]:
    """The files of each folder and extension that have the photos' ids and look like masks.

    The whole series is set aside, so that a mask never stands in for a photo that is missing.
    """
    clashes = [names for names in candidates if len(names) > 1]
    rivals: dict[_Series, list[str]] = {}
    for names in clashes:
        for name in names:
            rivals.setdefault(_series(name), []).append(name)
    plain = {series for series, names in rivals.items() if look_like_masks(names, files)}
    masks: set[_Series] = set()
    photos: set[_Series] = set()
    for found in ({_series(name) for name in names} for names in clashes):
        if found & plain and found - plain:
            masks |= found & plain
            photos |= found - plain
    if masks:
        log.warning(
            f"ids match several files: using {_patterns(photos)}, and not {_patterns(masks)}, "
            f"which look like masks ({MASK_VALUES} colours at most); data.extension overrides this"
        )
    return {name for name in files if _series(name) in masks}


def closest(id_: str, names: Sequence[str]) -> Sequence[str]:
    """Prefers the files whose name is padded as the id is: for 01, 01.png and not 1.png."""
    if len({_series(name) for name in names}) > 1:
        return names
    stem = _cut(id_)[0].rpartition("/")[2]
    return [name for name in names if _cut(name)[0].rpartition("/")[2] == stem] or names


def _cut(name: str) -> tuple[str, str]:
    """The path without its image extension, and that extension."""
    name = name.replace("\\", "/")
    stem, dot, extension = name.rpartition(".")
    extension = dot + extension.lower()
    return (stem, extension) if extension in EXTENSIONS else (name, "")


def _loose(stem: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in unpadded(stem).split("/") if part not in ("", "."))


def _series(name: str) -> _Series:
    return name.rpartition("/")[0], _cut(name)[1]


def _patterns(found: Iterable[_Series]) -> str:
    return some(sorted(f"{folder}/*{extension}".lstrip("/") for folder, extension in found), 3)


def look_like_masks(names: Sequence[str], files: Mapping[str, Path]) -> bool:
    """Whether up to eight files, spread over the list, all have as few colours as a mask."""
    verdicts = []
    for name in sorted(names)[:: -(-len(names) // 8)]:
        try:
            picture = open_image(files[name])
        except UserError:
            continue  # If the file turns out to be needed, decoding will name it.
        pixels = picture.reshape(-1, picture.shape[-1])
        sample = pixels[:: len(pixels) // 20_000 + 1]
        verdicts.append(len(set(map(tuple, sample.tolist()))) <= MASK_VALUES)
        if not verdicts[-1]:
            break
    return all(verdicts)
