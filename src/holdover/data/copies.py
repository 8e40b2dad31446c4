"""Finds the copies among pictures, whatever their format and size.

A picture's sketch is the lowest 8 x 8 frequencies of its brightness, which encoding and resizing
hardly change. Two pictures are copies if their sketches differ by no more than those can explain,
and by far less than those of the pictures that merely look like them.
"""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from holdover.data.preprocessing import LUMA, white_in

_FREQUENCIES = 8
# What tells a picture from others: a hash of its pixels, its height and width, and its sketch.
IDENTITY = np.dtype([("digest", "V16"), ("size", "<u4", 2), ("sketch", "<f2", _FREQUENCIES**2)])

# A distance between sketches is a root mean square, in grey levels from 0 to 255.
_ROUNDING = 0.7  # An encoder may shift the brightness by this much.
_COMPRESSION = 70  # JPEG's noise at a quality of about 50, times the picture's side in pixels
_RESIZING = 4  # the share of the contrast that resizing changes, times the side
_NEIGHBOURS = 8  # The last of a picture's neighbours stands for its look-alikes.
_MOST_MERGERS = 3  # how often crowds of crowds are looked for
_TREES, _LEAF = 8, 64
_ROWS_AT_ONCE = 2**8  # of pixels, or of leaves


def identities_of(block: np.ndarray, peak: int) -> np.ndarray:
    """Those of the pictures in [n, h, w, c], whose data set has this peak."""
    identities = np.empty(len(block), IDENTITY)
    identities["digest"], identities["size"] = _digests(block), block.shape[1:3]
    identities["sketch"] = sketches_of(block) * (255 / np.reshape(white_in(block, peak), (-1, 1)))
    return identities


def _digests(block: np.ndarray) -> list[bytes]:
    """A hash of each image's pixels. A grey image has the same one when it is saved as colour."""
    grey = np.ones(len(block), bool)
    for channel in range(1, block.shape[-1]):
        grey &= (block[..., channel] == block[..., 0]).all(axis=(1, 2))
    size = str(block.shape[1:3]).encode()
    contents = (p[..., 0] if is_grey else p for p, is_grey in zip(block, grey, strict=True))
    return [hashlib.sha256(size + p.tobytes()).digest()[:16] for p in contents]


def sketches_of(block: np.ndarray) -> np.ndarray:
    """The sketch of each picture in [n, h, w, c], in the units of its pixels."""
    count, height, width, channels = block.shape
    down, rows = _cosines(height), block.reshape(count, height, -1)
    strips = (slice(top, top + _ROWS_AT_ONCE) for top in range(0, height, _ROWS_AT_ONCE))
    columns = sum(down[:, strip] @ rows[:, strip].astype(np.float32) for strip in strips)
    grey = columns if channels == 1 else np.reshape(columns, (-1, channels)) @ np.array(LUMA, "f4")
    return (np.reshape(grey, (-1, width)) @ _cosines(width).T).reshape(count, -1)


@lru_cache(maxsize=1024)
def _cosines(pixels: int) -> np.ndarray:
    """The integral of each cosine over each pixel, where the whole side has a length of 1."""
    edges, angles = np.linspace(0, 1, pixels + 1), np.pi * np.arange(1, _FREQUENCIES)[:, None]
    return np.diff([edges, *(2**0.5 * np.sin(angles * edges) / angles)]).astype(np.float32)


def identical(identities: np.ndarray) -> np.ndarray:
    """A number for each picture, which those with the same pixels share."""
    return np.unique(identities["digest"], return_inverse=True)[1]


def copies(identities: np.ndarray) -> np.ndarray:
    """A number for each picture, which its copies share. The pictures' order has no effect."""
    _, firsts, inverse = np.unique(identities["digest"], return_index=True, return_inverse=True)
    sketches, sizes = identities["sketch"][firsts].astype(np.float32), identities["size"][firsts]
    numbers = _search(_Pictures(sketches, sizes), _MOST_MERGERS)[0]
    return np.unique(numbers, return_inverse=True)[1][inverse]


class _Pictures(NamedTuple):
    sketches: np.ndarray
    sizes: np.ndarray

    def limits(self, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bounds for each picture and its `others` [pictures, k], if they are to be copies.

        These are how far apart they may lie, and how many times further the look-alikes must.
        """
        is_resized = (self.sizes[:, None] != self.sizes[others]).any(-1)
        sides, contrasts = np.sqrt(self.sizes.prod(1)), np.linalg.norm(self.sketches[:, 1:], axis=1)
        side, contrast = (np.minimum(own[:, None], own[others]) for own in (sides, contrasts))
        explained = _ROUNDING + (_COMPRESSION + _RESIZING * contrast * is_resized) / side.clip(1)
        reach = np.minimum(explained, contrast / 2) * (side >= _FREQUENCIES)
        return reach, np.where(is_resized, 2, 3)


def _search(pictures: _Pictures, mergers: int) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's number, which its copies share, and the distance to its look-alikes."""
    count = len(pictures.sketches)
    if count < 2:
        return np.zeros(count, int), np.full(count, np.inf)
    others, distances = _nearest(pictures.sketches)
    (reach, ratio), horizon = pictures.limits(others), distances[:, -1]
    is_close = distances < reach
    # Lowe's ratio test. It keeps apart what is alike by nature, such as the digit 1.
    chains = _linked(others, is_close & (distances < horizon[:, None] / ratio))
    # A long chain is a series that changes by degrees, and not one picture.
    numbers = np.where(np.bincount(chains)[chains] <= _NEIGHBOURS, chains, count + np.arange(count))
    centres, margins = _crowds(pictures, _linked(others, is_close))
    kept, place = np.unique(centres, return_inverse=True)
    if len(kept) == count or not mergers:
        return numbers, horizon
    # Many versions of one picture hide its look-alikes, so search again with one of each crowd.
    fewer = _Pictures(*(column[kept] for column in pictures))
    again, further = (found[place] for found in _search(fewer, mergers - 1))
    holds = (margins < further) & (further < np.inf)
    joined = connected(4 * count, numbers[holds], 2 * count + again[holds])
    return joined[numbers], np.where(holds, further, horizon)


def _crowds(pictures: _Pictures, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the clusters that fill their pictures' neighbours and may yet be one picture.

    It gives each picture the middle one of its crowd, or else itself, and how far from that the
    look-alikes must lie.
    """
    sketches, sizes = pictures.sketches, np.bincount(clusters)
    sums = np.zeros((len(sizes), sketches.shape[1]), np.float32)
    is_crowded = sizes[clusters] > _NEIGHBOURS
    np.add.at(sums, clusters[is_crowded], sketches[is_crowded])
    offsets = np.linalg.norm(sketches - (sums / sizes[:, None])[clusters], axis=1)
    centres = np.lexsort((offsets, clusters))[sizes.cumsum() - sizes][clusters]
    distances = np.linalg.norm(sketches - sketches[centres], axis=1)
    reach, ratio = (bound[:, 0] for bound in pictures.limits(centres[:, None]))
    margins = np.zeros(len(sizes))
    # Each of two versions may lie as far from the original as encoding explains.
    np.maximum.at(margins, clusters, np.where(distances < 2 * reach, distances * ratio, np.inf))
    is_crowded &= margins[clusters] < np.inf
    alone = np.arange(len(clusters))
    return np.where(is_crowded, centres, alone), np.where(is_crowded, margins[clusters], 0)


def _linked(others: np.ndarray, is_link: np.ndarray) -> np.ndarray:
    return connected(len(others), np.nonzero(is_link)[0], others[is_link])


def connected(count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The component of each of `count` nodes, in the graph with these edges."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return connected_components(edges, directed=False)[1]


def _nearest(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest others and their distances, in order; infinite where there are too few.

    Points are compared only within the leaves of a few random projection trees, so the time grows
    with their number. A tree seldom parts two close points, and all trees almost never do.
    """
    random = np.random.RandomState(0)  # Unlike a Generator's, its numbers never change.
    found = [_nearest_in_leaves(points, _leaves(points, random)) for _ in range(_TREES)]
    others, squares = (np.hstack(part) for part in zip(*found, strict=True))
    order = others.argsort(1)
    others, squares = (np.take_along_axis(part, order, 1) for part in (others, squares))
    squares[:, 1:][others[:, 1:] == others[:, :-1]] = np.inf  # Several trees found this one.
    order = squares.argsort(1)[:, :_NEIGHBOURS]
    return np.take_along_axis(others, order, 1), np.take_along_axis(squares, order, 1) ** 0.5


def _leaves(points: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Halves the points again and again, along random directions. It gives [leaves, points]."""
    count, order = len(points), np.arange(len(points))
    depth = ((count - 1) // _LEAF).bit_length()
    heights = random.normal(size=(depth, points.shape[1])).astype(np.float32) @ points.T
    for level in range(depth):
        size = _LEAF << (depth - level)
        # The last node is filled up with points that sort last, and are then cut off again.
        nodes = np.pad(heights[level, order], (0, -count % size), constant_values=np.inf)
        ranks = nodes.reshape(-1, size).argsort(1) + np.arange(0, count, size)[:, None]
        order = order[ranks.ravel()[:count]]
    size = min(_LEAF, count)
    return order[np.arange(0, count, size).clip(max=count - size)[:, None] + np.arange(size)]


def _nearest_in_leaves(points: np.ndarray, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest others in its leaf, and their squared distances."""
    size = leaves.shape[1]
    shape = len(points), min(_NEIGHBOURS, size)
    others, squares = np.empty(shape, np.int32), np.empty(shape, np.float32)
    for start in range(0, len(leaves), _ROWS_AT_ONCE):
        members = leaves[start : start + _ROWS_AT_ONCE]
        centred = points[members] - points[members[:, :1]]  # Small numbers keep their digits.
        products = centred @ centred.transpose(0, 2, 1)
        norms = products.diagonal(axis1=1, axis2=2)
        table = norms[:, :, None] + norms[:, None] - 2 * products
        table[:, range(size), range(size)] = np.inf
        closest = table.argpartition(shape[1] - 1)[..., : shape[1]]
        others[members] = np.take_along_axis(members[:, None], closest, 2)
        squares[members] = np.take_along_axis(table, closest, 2).clip(0)
    return others, squares
