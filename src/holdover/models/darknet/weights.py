"""A Darknet weights file as Flax variables. Rolling statistics go to `batch_stats`."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from flax.traverse_util import unflatten_dict

from holdover.core.task import Variables
from holdover.errors import UserError, blame
from holdover.models.darknet.shapes import Layer, Stored


class Header(NamedTuple):
    version: tuple[int, int, int]
    size: int  # in bytes
    is_transposed: bool  # connected layers are stored (inputs, outputs)


def read_header(path: Path) -> Header:
    with blame(f"cannot read {path}"), path.open("rb") as file:
        start = file.read(12)
    major, minor, revision = struct.unpack("<3i", start) if len(start) == 12 else (-1, -1, -1)
    if not all(0 <= number < 2**16 for number in (major, minor, revision)):
        raise UserError(f"{path} is no Darknet weights file: it starts with {start!r}")
    counts_in_64_bits = 10 * major + minor >= 2 and max(major, minor) < 1000
    size = 20 if counts_in_64_bits else 16
    return Header((major, minor, revision), size, max(major, minor) > 1000)


def read_weights(path: Path, layers: Sequence[Layer]) -> Variables:
    header = read_header(path)
    _check_size(path, header, layers)
    variables: dict[tuple[str, ...], np.ndarray] = {}
    with path.open("rb") as file:
        file.seek(header.size)
        for layer in layers:
            for stored in layer.stored:
                values = np.fromfile(file, "<f4", stored.count)
                arrays = dict(_arrays(values, stored, header.is_transposed))
                if not np.isfinite(values).all() or np.any(arrays.get("var", 0) < 0):
                    raise UserError(
                        f"{path}: {_named(layer)} gets a NaN, an infinity or a negative variance; "
                        "the file is damaged, or for another cfg or dialect"
                    )
                for name, array in arrays.items():
                    collection = "batch_stats" if name in ("mean", "var") else "params"
                    variables[collection, layer.name, *stored.path, name] = array
    if not variables:
        raise UserError(f"{path}: the cfg has no layer with weights, so there is nothing to import")
    return unflatten_dict(variables)


def _arrays(
    values: np.ndarray, stored: Stored, is_transposed: bool
) -> Iterator[tuple[str, np.ndarray]]:
    count, is_connected = stored.outputs, len(stored.kernel) == 1
    bias, values = np.split(values, [count]) if stored.has_bias else (np.zeros(count, "f4"), values)
    yield "bias", bias
    norm_size = 3 * count * stored.has_norm
    if is_connected:
        kernel, norm = np.split(values, [len(values) - norm_size])
        yield "kernel", kernel.reshape(-1, count) if is_transposed else kernel.reshape(count, -1).T
    else:
        norm, kernel = np.split(values, [norm_size])
        if stored.kernel:
            yield "kernel", kernel.reshape(count, *stored.kernel).transpose(2, 3, 1, 0)
    yield from zip(("scale", "mean", "var"), norm.reshape(-1, count), strict=False)


def _check_size(path: Path, header: Header, layers: Sequence[Layer]) -> None:
    needs = {layer: 4 * sum(s.count for s in layer.stored) for layer in layers if layer.stored}
    found, expected = path.stat().st_size, header.size + sum(needs.values())
    sizes, left = f"the cfg needs {expected:,} bytes, and it has {found:,}", found - header.size
    for layer, size in needs.items():
        if size > left:
            raise UserError(
                f"{path} ends in {_named(layer)}, which needs {size:,} bytes and finds "
                f"{max(left, 0):,}: {sizes}; it is cut short, or for another cfg"
            )
        left -= size
    if left and needs:
        raise UserError(
            f"{path} goes on for {left:,} bytes after {_named(list(needs)[-1])}, the last with "
            f"weights: {sizes}; it is for another cfg"
        )


def _named(layer: Layer) -> str:
    return f"layer {layer.name.removeprefix(layer.kind)} ([{layer.kind}], line {layer.line})"
