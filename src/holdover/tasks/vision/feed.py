"""Training images on their way to the device: a batch is a function of (seed, step)."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Sharding
from jaxtyping import Array

from holdover.core.randomness import seed_for
from holdover.data import Split
from holdover.tasks.gradient_step import Placement

WHOLE = slice(None)
_VALUES_MEASURED = 2**24
_take = jax.jit(lambda pixels, rows: pixels[rows])


class Batch(NamedTuple):
    """The training samples of one step. Each field has a row for each of them.

    Attributes:
        images: [batch, height, width, channels], from 0 to 1.
        labels: Class numbers, or what the task has in their place.
        index: Each sample's number in the whole data set, as in `Split.index`.
        columns: The other columns of the table of labels, by heading.
    """

    images: Any
    labels: Any
    index: Any  # type: ignore[assignment]
    columns: dict[str, Any]


class Feed:
    """Every image once an epoch, in a new order. The last update is filled up from the first."""

    def __init__(
        self,
        split: Split,
        batch_size: int,
        seed: int,
        resident: Sharding | None = None,
        accumulate: int = 1,
    ) -> None:
        """With `resident`, all the images are kept there, and are not sent batch by batch."""
        self._split, self._batch_size, self._seed = split, batch_size, seed
        self._pixels = resident and jax.device_put(split.take(slice(None)), resident)
        self._order = (-1, np.empty(0, int))
        self.steps_per_epoch = math.ceil(len(split) / (batch_size * accumulate)) * accumulate

    def batch(self, step: int, part: slice = WHOLE) -> tuple[Array | np.ndarray, np.ndarray]:
        """Stored pixel values, and labels. Only that `part` of the batch is read."""
        rows = self.rows(step)[part]
        images = self._split.take(rows) if self._pixels is None else _take(self._pixels, rows)
        return images, self._split.labels[rows]

    def samples(self, step: int, columns: Mapping[str, np.ndarray], part: slice = WHOLE) -> Batch:
        """That batch with its share of the data's `columns`. Its images are still stored values."""
        index = self._split.index[self.rows(step)[part]].astype(np.int32)
        shares = {name: own[index] for name, own in columns.items()}
        return Batch(*self.batch(step, part), index, shares)

    def rows(self, step: int) -> np.ndarray:
        epoch, index = divmod(step, self.steps_per_epoch)
        if self._order[0] != epoch:
            rng = np.random.default_rng(seed_for(self._seed, "order", epoch))
            shape = (self.steps_per_epoch, self._batch_size)
            self._order = (epoch, np.resize(rng.permutation(len(self._split)), shape))
        return self._order[1][index]


def fits_on_device(split: Split, placement: Placement) -> bool:
    """Whether the images take at most a quarter of the device's memory.

    It is false on the CPU, which reports no limit and reads the cache as fast as it would a copy.
    Nor does one of several processes keep them, as it needs only its part of each batch.
    """
    if not placement.state.is_fully_addressable:
        return False
    stats = placement.state.mesh.devices.flat[0].memory_stats() or {}
    return split.nbytes <= stats.get("bytes_limit", 0) // 4


def pixel_statistics(split: Split, peak: int) -> dict[str, Any]:
    """The input normaliser's buffers: by channel, from evenly spaced images if there are many."""
    wanted = min(max(_VALUES_MEASURED // split.take([0]).size, 1), len(split))
    pixels = split.take(np.linspace(0, len(split) - 1, wanted).astype(int))
    planes = np.moveaxis(pixels, -1, 0).reshape(pixels.shape[-1], -1)
    histograms = np.stack([np.bincount(plane, minlength=peak + 1) / len(plane) for plane in planes])
    levels = np.arange(peak + 1) / peak
    mean = histograms @ levels
    var = np.sum(histograms * (levels - mean[:, None]) ** 2, axis=1)
    return {"mean": mean, "var": var, "count": planes.shape[1]}
