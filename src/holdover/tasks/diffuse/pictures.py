"""Samples as pictures: images in a grid or each in a file, and vectors over their data."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from holdover.core.task import Variables
from holdover.data.files import EXTENSIONS, is_clutter, some
from holdover.errors import UserError
from holdover.report.outputs import check_outputs
from holdover.tasks.diffuse.data import REACH

# Small tiles are enlarged to the first side, as long as the grid's width stays within the second.
_SMALLEST_SIDE = 48
_HANDY_SIDE = 1600
_GAP = 2
_LONGEST_CLASS = 40  # characters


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


def scatter(samples: np.ndarray, variables: Variables) -> np.ndarray:
    """The first two columns of vectors, over the training set's density: RGB in uint8."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    scale = variables["batch_stats"]["points"]
    mean, std, density = (np.asarray(scale[name], float) for name in ("mean", "std", "density"))
    steps = np.linspace(-REACH, REACH, len(density) + 1)
    edges = [centre + (unit or 1) * steps for centre, unit in zip(mean[:2], std[:2], strict=True)]
    figure = Figure(figsize=(5, 5), dpi=100, layout="constrained")
    axes = figure.subplots()
    if len(edges) == 1:
        axes.stairs(density, edges[0], fill=True, color="silver")
        axes.stairs(np.histogram(samples, edges[0])[0] / len(samples), edges[0], color="C3")
        axes.set(xlabel="value", ylabel="share")
    else:
        shades = np.ma.masked_equal(density.T / density.max(), 0) ** 0.5
        axes.pcolormesh(*edges, shades, cmap="Greys", vmin=-0.3, vmax=1.3)
        axes.scatter(samples[:, 0], samples[:, 1], s=3, color="C3", linewidths=0)
        axes.set(xlabel="column 0", ylabel="column 1")
        for column, limit in enumerate(("xlim", "ylim")):
            bins = np.flatnonzero(density.sum(1 - column))
            shown = [*edges[column][bins], *edges[column][bins + 1], *samples[:, column]]
            axes.set(**{limit: (np.nanmin(shown), np.nanmax(shown))})
    axes.set_title(f"{len(samples):,} samples in red, over the data in grey", size=10)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def columns_for(count: int, num_classes: int) -> int:
    """Nearly square, and where the classes are few, with one class in each column."""
    side = math.ceil(math.sqrt(count))
    unit = num_classes if 1 < num_classes <= 20 else 1
    return min(max(round(side / unit), 1) * unit, count)


def sample_paths(
    folder: Path, classes: Sequence[str | None], inputs: Iterable[object]
) -> list[Path]:
    """A path for each sample, which ends in its class or its source's name unless that is None.

    A tool that scores a folder takes every image in it, so the folder may hold only samples that
    will be written again. None of them may be among the `inputs`.
    """
    endings = {c: "_" + re.sub(r"[^\w-]+", "_", c)[:_LONGEST_CLASS] for c in set(classes) if c}
    names = [
        f"{number:06d}{endings.get(name or '', '')}.png" for number, name in enumerate(classes)
    ]
    replaced, images = set(names), (p for p in folder.glob("*") if p.suffix.lower() in EXTENSIONS)
    others = sorted(p.name for p in images if not (is_clutter(p.name) or p.name in replaced))
    if others:
        raise UserError(f"{folder} holds other images ({some(others, 3)}); choose an empty folder")
    paths = [folder / name for name in names]
    check_outputs(paths, "--out", (".png",), inputs)
    return paths
