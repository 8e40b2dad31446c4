"""What COCO's JSON and VOC's XML have in common: named objects, in the pixels of a named photo."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from holdover.data.files import EXTENSIONS, composed, from_url, some
from holdover.data.images import peek
from holdover.errors import UserError

Corners = tuple[float, float, float, float]  # left, top, right and bottom


class Object(NamedTuple):
    label: str
    corners: Corners
    is_crowd: bool = False
    is_difficult: bool = False
    outline: Any = None  # COCO's polygons or run lengths


class Annotation(NamedTuple):
    """What one file says of one photo."""

    where: str  # for messages
    size: tuple[float, float]  # the width and height that it states, or zeros
    objects: list[Object]

    def checked_size(self, photo: Path) -> tuple[int, int]:
        """The photo's width and height, which must be those that its objects were drawn at."""
        height, width = peek(photo)[:2]
        if all(self.size) and self.size != (width, height):
            cause = "turned" if self.size == (height, width) else "resized"
            raise UserError(
                f"{self.where} is for {self.size[0]:g} x {self.size[1]:g} pixels, and {photo} has "
                f"{width} x {height} (was it {cause} after it was labelled?)"
            )
        return width, height

    def boxes(self, photo: Path) -> np.ndarray:
        """Each object's (x, y, w, h), cut to the photo and in fractions of its size."""
        size = self.checked_size(photo)
        corners = np.reshape([own.corners for own in self.objects], (-1, 4))
        low, high = corners[:, :2], corners[:, 2:]
        is_sound = ((low <= high) & (low <= size) & (high >= 0)).all(1)
        is_sound &= np.isfinite(corners).all(1)
        if not is_sound.all():
            left, top, right, bottom = corners[is_sound.argmin()]
            raise UserError(
                f"{self.where} has a box from ({left:g}, {top:g}) to ({right:g}, {bottom:g}), "
                f"which is reversed or outside its {size[0]} x {size[1]} pixels"
            )
        low, high = (low / size).clip(0, 1), (high / size).clip(0, 1)
        return np.hstack([(low + high) / 2, high - low])


class Annotated(NamedTuple):
    """A data set. Its photos go by their names, relative to its folder."""

    photos: dict[str, Path]
    annotations: dict[str, Annotation]
    classes: tuple[str, ...]
    splits: dict[str, int]  # empty if it has no sets of its own


class PhotoFinder:
    """Finds the photo that an annotation means, in a time that does not grow with their number."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_folder_and_ending: dict[tuple[str, str], list[str]] = {}
        for name in names:
            parts = _parts(name)
            for depth in range(len(parts)):
                for start in range(depth, len(parts)):
                    key = "/".join(parts[:depth]), "/".join(parts[start:])
                    self._by_folder_and_ending.setdefault(key, []).append(name)

    def find(self, written: str, file: str) -> str | None:
        """The photo whose path ends most like `written`, and then lies nearest to `file`."""
        return self._find(written, file) or self._find(from_url(written), file)

    def _find(self, written: str, file: str) -> str | None:
        parts, own = _parts(written), _parts(file)
        for start in range(len(parts)):
            for depth in reversed(range(len(own))):
                key = "/".join(own[:depth]), "/".join(parts[start:])
                if key in self._by_folder_and_ending:
                    return _only(self._by_folder_and_ending[key], written, own[-1])
        return None


def within_limit(file: Path, megabytes: int) -> Path:
    if file.is_file() and file.stat().st_size > megabytes * 10**6:
        raise UserError(f"{file} is past the limit of {megabytes:,} MB for such a file")
    return file


def class_name(text: object) -> str:
    return composed(" ".join(str(text).split()))


def turned(corners: Corners, degrees: float) -> Corners:
    """The upright box round one that is turned about its centre, as CVAT allows."""
    if not degrees or not math.isfinite(degrees):
        return corners
    left, top, right, bottom = corners
    cos, sin = (abs(part(math.radians(degrees))) / 2 for part in (math.cos, math.sin))
    x, y, w, h = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    across, down = w * cos + h * sin, w * sin + h * cos
    return x - across, y - down, x + across, y + down


def _parts(path: str) -> list[str]:
    """A path's folders and name, without letter case or an image's extension."""
    path = composed(path).strip().casefold()
    stem, dot, extension = path.rpartition(".")
    return re.split(r"[/\\]+", stem if dot + extension in EXTENSIONS else path)


def _only(names: list[str], written: str, file: str) -> str:
    """Of namesakes, the one with the written extension, or in train/ for instances_train.json."""
    if len(names) > 1:
        ending = re.split(r"[/\\]", composed(written))[-1]
        names = [name for name in names if name.endswith(ending)] or names
        subset = file.removesuffix(".json").removeprefix("instances_")
        names = [name for name in names if subset in _parts(name)[:-1]] or names
    if len(names) > 1:
        raise UserError(
            f"{written} could be any of {some(names, 3)} (rename them, or set data.extension)"
        )
    return names[0]
