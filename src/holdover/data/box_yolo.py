"""YOLO's label files: for each photo, a .txt with `class x y w h` on each line."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from holdover.data.box_layouts import Layout, Points
from holdover.data.files import PathLike, refuse, some
from holdover.data.lists import read_names
from holdover.errors import UserError
from holdover.formats.numbers import numbers_in
from holdover.formats.text import read_text

Lines = dict[int, list[float]]  # the numbers on each line that has any, by the line's number

MAX_CLASSES = 10_000
FIVE_NUMBERS = "expected five numbers, class x y w h"
_SLACK = 0.02  # A keypoint may lie this far outside its box, and a box outside its photo.


def read_yolo(
    layout: Layout, files: Mapping[str, Path], names: PathLike | None, points: Points | None
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    """The class names, if there are any, and each photo's rows of (class, x, y, w, h).

    Args:
        layout: The data set.
        files: The label file of each photo.
        names: The user's file of class names.
        points: The user's word on lines with more than five numbers.
    """
    classes, numbers = _classes(layout, files, names)
    lines, boxes, faults = {}, {}, []
    for name, file in files.items():
        try:
            lines[name] = _lines(file, is_needed=layout.is_darknet)
        except UserError as error:
            faults.append(str(error))
    points = (
        points
        or layout.points
        or _kind_of_points({files[name]: own for name, own in lines.items()})
    )
    for name, own in lines.items():
        try:
            boxes[name] = _boxes(own, files[name], numbers[name], points)
        except UserError as error:
            faults.append(str(error))
    refuse(faults)
    return classes, boxes


def checked(row: Sequence[float], classes: int) -> Sequence[float]:
    if len(row) != 5:
        raise UserError(FIVE_NUMBERS)
    if not (row[0].is_integer() and 0 <= row[0] < classes):
        raise UserError(f"the class must be a whole number from 0 to {classes - 1}")
    if outside := [value for value in row[1:] if not 0 <= value <= 1.001]:
        cause = "and not pixels" if max(outside) >= 2 else f"not {outside[0]:g}"
        raise UserError(f"x y w h must be fractions of the image's size, from 0 to 1, {cause}")
    return row


def numbers_among(classes: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each of the data's `names` stands among the classes that `data.names` gives."""
    number_of = {name: number for number, name in enumerate(classes)}
    if unknown := [name for name in names if name not in number_of]:
        raise UserError(f"data.names: the data's classes include {some(unknown)}; add them")
    return [number_of[name] for name in names]


def _classes(
    layout: Layout, files: Mapping[str, Path], given: PathLike | None
) -> tuple[tuple[str, ...], dict[str, Sequence[int]]]:
    """The classes, and for each photo the class that each number in its label file stands for."""
    name_files = {name: layout.own_names.get(name) for name in files}
    lists = {
        file: read_names(file, "data.path") for file in dict.fromkeys(name_files.values()) if file
    }
    if len(set(lists.values())) < 2:
        file = given or layout.names or next(iter(lists), None)
        classes = read_names(file, "data.names") if file else ()
        return classes, dict.fromkeys(files, range(len(classes) or MAX_CLASSES))
    if nameless := [name for name, file in name_files.items() if file is None]:
        raise UserError(
            f"data.path: {some(lists, 2)} name different classes, and no such file goes with "
            f"{some(nameless, 2)}; put a classes.txt beside their labels"
        )
    together = tuple(dict.fromkeys(name for names in lists.values() for name in names))
    classes = read_names(given, "data.names") if given else together
    numbers = {file: numbers_among(classes, names) for file, names in lists.items()}
    return classes, {name: numbers[file] for name, file in name_files.items() if file}


def _lines(file: Path, *, is_needed: bool) -> Lines:
    if not file.is_file():
        if is_needed:
            raise UserError(f"{file} is missing (a photo with no object needs an empty one)")
        return {}
    lines = {}
    for number, line in enumerate(read_text(file, "data.path").splitlines(), start=1):
        try:
            lines[number] = numbers_in(line)
        except ValueError:
            raise UserError(f"{file}, line {number}: {FIVE_NUMBERS}") from None
    return {number: row for number, row in lines.items() if row}


def _boxes(lines: Lines, file: Path, numbers: Sequence[int], points: Points) -> np.ndarray:
    rows = []
    for number, row in lines.items():
        try:
            label, *box = checked(_as_box(row, points), len(numbers))
        except UserError as error:
            is_long = len(row) > 6 and points == "outline"
            advice = " (if keypoints follow its box, set data.points=keypoints)" * is_long
            raise UserError(f"{file}, line {number}: {error}{advice}") from None
        rows.append([numbers[int(label)], *box])
    return np.array(rows, np.float32).reshape(-1, 5)


def _as_box(row: Sequence[float], points: Points) -> Sequence[float]:
    """Roboflow writes an object that was outlined as `class x y x y ...`, even among boxes."""
    if points == "keypoints":
        return row[:5]
    if len(row) < 7 or len(row) % 2 == 0:
        return row
    (left, right), (top, bottom) = ((min(row[axis::2]), max(row[axis::2])) for axis in (1, 2))
    return [row[0], (left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def _kind_of_points(files: Mapping[Path, Lines]) -> Points:
    """Whether long lines are boxes with keypoints, or outlines. It stops if both would fit."""
    long = [(file, row) for file, lines in files.items() for row in lines.values() if len(row) > 6]
    if len({len(row) for _, row in long}) != 1:  # Every object has the same number of keypoints.
        return "outline"
    file, first = long[0]
    numbers = np.array([row[1:] for _, row in long])
    if not np.isfinite(numbers).all():
        return "outline"  # Reading them names the line.
    numbers, has_thirds = numbers.clip(-2, 2), len(first) % 3 == 2
    if has_thirds and all(set(row[7::3]) <= {0, 1, 2} for _, row in long):
        return "keypoints"  # Each is followed by its visibility.
    if len(first) % 2 == 0:  # No outline has such lines, and so reading them as one names a line.
        return "keypoints" if has_thirds else "outline"
    # Each keypoint may be followed by a confidence.
    readings = [numbers, np.delete(numbers, np.s_[6::3], axis=1)] if has_thirds else [numbers]
    votes = [_votes(reading.reshape(len(long), -1, 2)) for reading in readings]
    keypoints, outlines = max(votes, key=lambda own: own[0] - own[1])
    if keypoints > 4 * outlines or outlines > 4 * keypoints:
        return "keypoints" if keypoints > outlines else "outline"
    raise UserError(
        f"data.path: the lines of {len(first)} numbers, as in {file}, may be boxes with keypoints "
        "or outlines; set data.points=keypoints or data.points=outline"
    )


def _votes(points: np.ndarray) -> tuple[int, int]:
    """How many of [lines, points, 2] make sense only as boxes with keypoints, and only as outlines.

    A box lies in its photo and holds its keypoints, while its (w, h), taken for a point, may fall
    anywhere. An outline's second point lies among its others, and its first on their rim.
    """
    centre, half = points[:, :1], points[:, 1:2] / 2
    is_inside = (abs(points - centre) <= half + _SLACK).all(-1)
    is_hidden = (points <= 0).all(-1)
    is_box = (abs(centre - 0.5) + half <= 0.5 + _SLACK).all((1, 2))
    is_box &= (is_inside | is_hidden)[:, 2:].all(1)
    is_on_rim = ((points >= centre).all(1) | (points <= centre).all(1)).any(-1)
    is_outline = ~is_box | (is_inside[:, 1] & is_on_rim)
    return int(np.sum(is_box & ~is_inside[:, 1])), int(is_outline.sum())
