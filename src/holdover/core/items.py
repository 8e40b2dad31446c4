"""One item of a checkpoint: nested dicts of NumPy arrays, in Orbax's format.

This is the only module that knows Orbax's files. Orbax writes them. They are read with TensorStore,
the library beneath Orbax, which can read a part of an array, and takes no path from the metadata.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import tensorstore as ts

from holdover.errors import UserError
from holdover.runs.parsing import read_mapping

_FILE_BYTES = 2**24  # Files of this size are written, and then hashed, side by side.
_INDEX, _OWN_STORE = "manifest.ocdbt", "ocdbt.process_0"
_EMPTY: dict[str, type] = {"Dict": dict, "List": list, "Tuple": tuple, "None": type(None)}
_PLAIN_NAME = re.compile(r"(?!.*\.__lock)[\w .,=+~@()-]+")


@contextmanager
def open_item(path: Path) -> Iterator[dict[str, Any]]:
    """The item's tree with its arrays unread, for `to_device`."""
    with _plain_path(path) as plain:
        yield _open(path, plain)


def read_item(path: Path) -> dict[str, Any]:
    with open_item(path) as stored:
        return jax.tree.map(_finish, jax.tree.map(lambda leaf: leaf.read(), stored))


def to_device(stored: ts.TensorStore) -> jax.Array:
    """Reads a large array a block of rows at a time, since a replay may not fit in memory twice."""
    dtype = stored.dtype.numpy_dtype
    if stored.size * dtype.itemsize <= _FILE_BYTES:
        return jax.device_put(stored.read().result(), may_alias=False)
    array, chunk = jnp.zeros(stored.shape, dtype), stored.chunk_layout.read_chunk.shape
    rows = (chunk and chunk[0]) or len(array)
    for start in range(0, len(array), rows):
        block = stored[start : min(start + rows, len(array))].read().result()
        array = _with_rows(array, block, start).block_until_ready()
    return array


@partial(jax.jit, donate_argnums=0)
def _with_rows(array: jax.Array, block: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(array, block, start, axis=0)


def write_item(path: Path, arrays: dict[str, Any]) -> None:
    """Writes `arrays` into a new folder. Call `verify_item` before relying on it."""
    # By default Orbax would hold two more copies: one against changes during the write, and one
    # compressed. But training waits for the write, and only zeros are worth compressing.
    handlers = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)),
        (jax.Array, ocp.type_handlers.ArrayHandler()),  # Unused, but Orbax warns without it.
    )
    handler = ocp.PyTreeCheckpointHandler(
        use_compression=_is_mostly_zero(arrays), type_handler_registry=handlers
    )
    try:
        with _plain_path(path.parent) as parent, ocp.Checkpointer(handler) as checkpointer:
            checkpointer.save(parent / path.name, arrays, ocdbt_target_data_file_size=_FILE_BYTES)
    except ValueError as error:  # TensorStore reports a full disk, for one, as a ValueError.
        if found := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise
    # Orbax writes the folder's full path into this mark, and people share their runs.
    for mark in path.glob("commit_success.txt"):
        mark.write_bytes(b"")


def verify_item(path: Path, arrays: dict[str, Any]) -> None:
    """Raises ValueError unless the item reads back as `arrays`. It holds one chunk at a time."""
    with open_item(path) as stored:
        structure: Any = jax.tree.structure(arrays)
        if structure != jax.tree.structure(stored):
            raise ValueError(f"the {path.name} reads back with other names")
        if not all(map(_has_same_bits, jax.tree.leaves(stored), jax.tree.leaves(arrays))):
            raise ValueError(f"the {path.name} reads back with other values")


def _open(path: Path, plain: Path) -> dict[str, Any]:
    """The item's tree, with an unread TensorStore for each array."""
    metadata = read_mapping(path / "_METADATA")
    driver = "zarr3" if metadata.get("use_zarr3") else "zarr"
    tree: dict[str, Any] = {}
    store = None
    for entry in metadata["tree_metadata"].values():
        *parents, name = keys = [key["key"] for key in entry["key_metadata"]]
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        if entry["value_metadata"]["skip_deserialize"]:
            branch[name] = _EMPTY[entry["value_metadata"]["value_type"]]()
        else:
            store = store or _open_store(path, plain)
            spec = {"driver": driver, "fill_missing_data_reads": False}
            branch[name] = ts.open(spec, kvstore=store / f"{'.'.join(keys)}/", read=True)
    return jax.tree.map(_finish, tree)


def _open_store(path: Path, plain: Path) -> ts.KvStore:
    # Below a folder with brackets in its name, the first release wrote no top-level index.
    if not (found := [name for name in ("", _OWN_STORE) if (path / name / _INDEX).is_file()]):
        raise UserError(
            f"{path} holds no arrays. The first release saved those of a run with a backslash in "
            "its path elsewhere: below that path with / for each backslash, in checkpoints/.draft. "
            f"If the run ended normally, copy {path.name}.orbax-checkpoint-tmp/{_OWN_STORE} from "
            f"there into the last checkpoint's {path.name}; earlier checkpoints are lost"
        )
    base = {"driver": "file", "path": f"{plain / found[0]}/"}
    # The small cache keeps the index, which would otherwise be read again for each array.
    context = ts.Context({"cache_pool#index": {"total_bytes_limit": 2**23}})
    spec = {"driver": "ocdbt", "base": base, "cache_pool": "cache_pool#index"}
    return ts.KvStore.open(spec, context=context).result()


def _finish(future: Any) -> Any:
    return future.result()


def _has_same_bits(stored: ts.TensorStore, array: np.ndarray) -> bool:
    if (stored.shape, stored.dtype.numpy_dtype) != (array.shape, array.dtype):
        return False
    chunk = stored.chunk_layout.read_chunk.shape or ()
    for corner in np.ndindex(*(-(-n // size) for n, size in zip(array.shape, chunk, strict=True))):
        part = tuple(
            slice(i * size, min(i * size + size, n))
            for i, size, n in zip(corner, chunk, array.shape, strict=True)
        )
        if not np.array_equal(_bits(stored[part].read().result()), _bits(array[part])):
            return False
    return True


def _bits(array: np.ndarray) -> np.ndarray:
    """A view in which NaN equals itself."""
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


@contextmanager
def _plain_path(folder: Path) -> Iterator[Path]:
    """An absolute path to `folder` that the libraries cannot misread: itself, or a link to it.

    Orbax takes brackets and stars in a path for a pattern, and `gs:` for a bucket. TensorStore
    takes a backslash for a slash.
    """
    folder = folder.absolute()
    if all(map(_PLAIN_NAME.fullmatch, folder.parts[1:])) and ".." not in folder.parts:
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="holdover-") as scratch:
        (link := Path(scratch, "folder")).symlink_to(folder, target_is_directory=True)
        yield link


def _is_mostly_zero(arrays: dict[str, Any]) -> bool:
    samples = [leaf.flat[::1009] for leaf in jax.tree.leaves(arrays)]
    return 3 * sum(map(np.count_nonzero, samples)) < sum(map(len, samples))
