"""An .npz file in MedMNIST's layout, read a block at a time and without pickle."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
from numpy.lib import format as npy

from holdover.data.files import PathLike, existing, some, stamp_of
from holdover.data.images import FURTHER_CHANNEL, has_further_channel, standardize
from holdover.data.labels import check_label_array, from_label_arrays
from holdover.data.source import SPLITS, TRAIN, Source, numbered, rows_per_block
from holdover.errors import UserError

T = TypeVar("T")


def npz(path: PathLike, *, numeric: bool = False) -> Source:
    """Reads train_images and train_labels, and those of val and test where the file has them.

    With `numeric`, the labels are numbers to predict.
    """
    file = existing(path, "data.path")
    with _archive(file) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
    labels = {}
    for split, name in enumerate(SPLITS):
        pair = {f"{name}_images", f"{name}_labels"}
        if split == TRAIN or pair & set(keys):
            if missing := sorted(pair - set(keys)):
                raise UserError(f"{file} lacks {' and '.join(missing)}; it has {some(keys, 8)}")
            labels[split] = _labels(file, name, numeric)
    if not len(labels[TRAIN]):
        raise UserError(f"{file}: train_images is empty")

    def pictures() -> Iterator[np.ndarray]:
        for split in labels:
            yield from _blocks(file, f"{SPLITS[split]}_images", standardize)

    names, splits = numbered({split: len(part) for split, part in labels.items()})
    numbers, classes = from_label_arrays(list(labels.values()), names, file, numeric=numeric)
    origin = f"npz {file.resolve()}"
    source = Source(origin, pictures, lambda: stamp_of([file]), names, numbers, classes, splits)
    if any(_has_further_channel(file, f"{SPLITS[split]}_images") for split in labels):
        return replace(source, refusal=f"{file}: {FURTHER_CHANNEL}")
    return source


def _has_further_channel(file: Path, key: str) -> bool:
    with _array(file, key) as stream:
        shape = _header(stream)[0]
    return shape[3:] in ((2,), (4,)) and any(_blocks(file, key, has_further_channel))


@contextmanager
def _archive(file: Path, key: str = "") -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except MemoryError:
        raise
    except UserError as error:
        raise UserError(f"{file}, {key}: {error}") from error
    except Exception as error:  # zipfile, its codecs and NumPy raise many kinds of error.
        reason = str(error).partition("\n")[0]
        raise UserError(f"{file} is not a whole .npz file: {reason}") from error


@contextmanager
def _array(file: Path, key: str) -> Iterator[IO[bytes]]:
    with _archive(file, key) as archive, archive.open(f"{key}.npy") as stream:
        yield stream


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    old = npy.read_magic(stream) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
        stream
    )
    if dtype.hasobject:
        raise UserError("holds pickled objects, which are never loaded; save a plain array")
    return shape, fortran, dtype


def _labels(file: Path, split: str, numeric: bool) -> np.ndarray:
    with _array(file, f"{split}_images") as stream:
        shape = _header(stream)[0]
        if len(shape) not in (3, 4) or (len(shape) == 4 and shape[-1] > 4) or 0 in shape[1:]:
            raise UserError(
                f"the shape {shape} is not (n, height, width) or (n, height, width, channels); "
                "volumes and channels-first arrays are not supported"
            )
    with _array(file, f"{split}_labels") as stream:
        _header(stream)
        stream.seek(0)
        labels = npy.read_array(stream, allow_pickle=False)
        check_label_array(labels, shape[0], numeric=numeric)
    return labels


def _blocks(file: Path, key: str, read: Callable[[np.ndarray], T]) -> Iterator[T]:
    with _array(file, key) as stream:
        (count, *shape), fortran, dtype = _header(stream)
        row_bytes = math.prod(shape) * dtype.itemsize
        # An array in Fortran order interleaves its images, so it is read whole.
        step = max(count, 1) if fortran else rows_per_block(row_bytes)
        for start in range(0, count, step):
            rows = min(step, count - start)
            values = np.frombuffer(stream.read(rows * row_bytes), dtype)
            yield read(values.reshape((rows, *shape), order="F" if fortran else "C"))
        stream.read()  # zipfile verifies the checksum only at the end of the stream.
