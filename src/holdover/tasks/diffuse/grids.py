"""Many small images as one picture."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

# Small tiles are enlarged to the first side, as long as the grid's width stays within the second.
_SMALLEST_SIDE = 48
_HANDY_SIDE = 1600
_GAP = 2


def grid(batches: Iterable[np.ndarray], count: int, columns: int) -> np.ndarray:
    """`count` images with pixels from 0 to 1, row by row: [height, width, channels] in uint8."""
    images = itertools.chain.from_iterable(batches)
    first = next(images)
    side = min(first.shape[:2])
    zoom = max(min(-(-_SMALLEST_SIDE // side), _HANDY_SIDE // (columns * side)), 1)
    height, width = (zoom * length + _GAP for length in first.shape[:2])
    shape = (-(-count // columns) * height + _GAP, columns * width + _GAP, first.shape[-1])
    picture = np.full(shape, 96, np.uint8)
    for number, image in enumerate(itertools.chain([first], images)):
        row, column = divmod(number, columns)
        top, left = row * height + _GAP, column * width + _GAP
        tile = np.round(255 * image).repeat(zoom, 0).repeat(zoom, 1)
        picture[top : top + len(tile), left : left + tile.shape[1]] = tile
    return picture


def columns_for(count: int, num_classes: int) -> int:
    """Nearly square, and where the classes are few, with one class in each column."""
    side = math.ceil(math.sqrt(count))
    unit = num_classes if 1 < num_classes <= 20 else 1
    return min(max(round(side / unit), 1) * unit, count)
