"""Photos with Darknet's label files: beside each one, a .txt with `class x y w h` a line."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from holdover.data.dataset import ImageData, Split
from holdover.data.faults import refuse
from holdover.data.files import (
    LABEL_FILES,
    PathLike,
    existing,
    images_under,
    some,
    stamp_of,
    with_extension,
)
from holdover.data.folders import groups_of, sides_of
from holdover.data.source import TRAIN, Source
from holdover.data.text import read_text
from holdover.errors import UserError

_MAX_CLASSES = 10_000
_NAMES = ("classes.txt", "classes.names", "obj.names")


def read_names(path: PathLike, key: str) -> tuple[str, ...]:
    """Class names, one a line. A repeated one gets its number: ImageNet has two cranes."""
    file = existing(path, key)
    names = [" ".join(line.split()) for line in read_text(file, key).rstrip().splitlines()]
    if not names or "" in names:
        line = names.index("") + 1 if names else 1
        raise UserError(f"{key}: {file}, line {line}, is empty; write one class name on each line")
    first: dict[str, int] = {}
    return tuple(n if first.setdefault(n, i) == i else f"{n} ({i})" for i, n in enumerate(names))


def labelled_photos(
    path: PathLike, names: PathLike | None, extension: str | None, group: str | None
) -> tuple[Source, dict[str, np.ndarray]]:
    """The photos, and by name their boxes: rows of (class, x, y, w, h), in shares of the sides."""
    root = existing(path, "data.path")
    files = _photos(root, extension)
    names = names or next((root / name for name in _NAMES if (root / name).is_file()), None)
    classes = read_names(names, "data.names") if names else ()
    boxes, faults = {}, []
    for name, file in files.items():
        try:
            boxes[name] = _read_boxes(file.with_suffix(".txt"), len(classes) or _MAX_CLASSES)
        except UserError as error:
            faults.append(str(error))
    refuse(faults)
    numbers = np.concatenate([rows[:, 0] for rows in boxes.values()])
    if not len(numbers):
        raise UserError(f"data.path: every label file in {root} is empty")
    sides, paths = sides_of(root, files), tuple(files.values())
    source = Source(
        origin=f"boxes {root.resolve()} {extension}",
        pictures=lambda: paths,
        stamp=lambda: stamp_of(paths),
        names=tuple(files),
        # For the split to stratify by: each photo's first object.
        labels=np.array([rows[0, 0] if len(rows) else numbers[0] for rows in boxes.values()], "i4"),
        classes=classes or tuple(map(str, range(int(numbers.max()) + 1))),
        sides=np.array([sides.get(name, TRAIN) for name in files]),
        groups=None if group is None else groups_of(files, group),
    )
    return source, boxes


def with_boxes(data: ImageData, boxes: dict[str, np.ndarray]) -> ImageData:
    """Each label becomes [most boxes in a photo, 5], padded with rows of -1."""
    most = max(map(len, boxes.values()))
    padded = {
        name: np.pad(rows, ((0, most - len(rows)), (0, 0)), constant_values=-1)
        for name, rows in boxes.items()
    }

    def boxed(split: Split) -> Split:
        return replace(split, labels=np.stack([padded[name] for name in split.names]))

    digest = hashlib.sha256(data.fingerprint.encode() + np.stack([*padded.values()]).tobytes())
    sides: dict = {side: boxed(split) for side, split in data.splits.items()}
    return replace(data, **sides, fingerprint=digest.hexdigest())


def _photos(root: Path, extension: str | None) -> dict[str, Path]:
    files = with_extension(images_under(root, beside=LABEL_FILES), extension)
    owners = {file.with_suffix(""): name for name, file in files.items()}
    if twins := [name for name, file in files.items() if owners[file.with_suffix("")] != name]:
        raise UserError(
            f"{root}: images of two extensions share a label file ({some(twins, 3)}); "
            "set data.extension to that of the photos"
        )
    return files


def _read_boxes(path: Path, classes: int) -> np.ndarray:
    if not path.is_file() and not (path := path.with_suffix(".TXT")).is_file():
        raise UserError(f"{path.with_suffix('.txt')} is missing (an empty one means no object)")
    rows = []
    for number, line in enumerate(read_text(path, "data.path").splitlines(), start=1):
        # A comma at a cell's end separates, and one inside it marks decimals.
        cells = re.findall(r'[^\s;"]*[^\s,;"]', line)
        try:
            row = [float(cell.replace(",", ".")) for cell in cells] if len(cells) > 1 else None
            row = row or [float(cell) for cell in re.findall(r'[^\s,;"]+', line)]
        except ValueError:
            row = [np.nan]
        if row and (fault := _fault(row, classes)):
            raise UserError(f"{path}, line {number}: {fault}")
        rows += [row] if row else []
    return np.array(rows, np.float32).reshape(-1, 5)


def _fault(row: list[float], classes: int) -> str | None:
    if len(row) != 5:
        return "expected five numbers, class x y w h"
    if not (row[0].is_integer() and 0 <= row[0] < classes):
        return f"the class must be a whole number from 0 to {classes - 1}"
    if not (all(0 <= value <= 1.001 for value in row[1:]) and min(row[3:]) > 0):
        return "x y w h must be shares of the image's sides, from 0 to 1, and not pixels"
    return None
