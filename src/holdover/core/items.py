"""One item of a checkpoint: nested dicts of NumPy arrays, in Orbax's format.

This is the only module that knows Orbax's files, which Orbax itself can restore. They are written
and read with TensorStore, the library beneath Orbax. That can read a part of an array, and takes no
path from the metadata. Orbax's own save would take as long as a short run's training.
"""

import itertools
import json
import math
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tensorstore as ts
from flax.traverse_util import empty_node, flatten_dict

from holdover.errors import UserError
from holdover.runs.files import sync
from holdover.runs.parsing import read_mapping

_FILE_BYTES = 2**24  # Files of this size are written, and then hashed, side by side.
_METADATA, _INDEX, _STORE_OF = "_METADATA", "manifest.ocdbt", "ocdbt.process_{}"
_OWN_STORE = _STORE_OF.format(0)
_LAYOUT = {"use_ocdbt": True, "use_zarr3": False, "store_array_data_equal_to_fill_value": True}
_STORE = {"config": {"max_inline_value_bytes": 1024}, "target_data_file_size": _FILE_BYTES}
_UNSYNCED = {"file_io_sync": False}
_HANDLER = "orbax.checkpoint._src.handlers.pytree_checkpoint_handler.PyTreeCheckpointHandler"
_KEY_OF_A_DICT = 2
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


def write_item(path: Path, arrays: dict[str, Any], shares: int = 1) -> None:
    """Writes `arrays` into a new folder, and leaves syncing it to the caller.

    Call `verify_item` before relying on it. If `write_item_share` has written them in several
    `shares`, it adds only the index of all.
    """
    path.mkdir(exist_ok=shares > 1)
    leaves = flatten_dict(arrays, keep_empty_nodes=True)
    tree = {str(keys): _description(keys, leaf) for keys, leaf in leaves.items()}
    (path / _METADATA).write_text(json.dumps({"tree_metadata": tree, **_LAYOUT}))
    (path / "_CHECKPOINT_METADATA").write_text(json.dumps({"item_handlers": _HANDLER}))
    with _writing(path) as plain:
        if shares == 1:
            _write_arrays(plain, {name: np.asarray(x) for name, x in _by_name(arrays).items()})
        else:
            _merge(plain, min(shares, len(_by_name(arrays))))
    (path / "commit_success.txt").touch()


def write_item_share(path: Path, arrays: dict[str, Any], index: int, shares: int) -> None:
    """Writes one process's arrays into a store of its own, as Orbax does, and syncs them."""
    by_size = sorted(_by_name(arrays).items(), key=lambda item: (-item[1].nbytes, item[0]))
    if own := {name: np.asarray(array) for name, array in by_size[index::shares]}:
        (store := path / _STORE_OF.format(index)).mkdir(parents=True)
        with _writing(store) as plain:
            _write_arrays(plain, own)
        for written in (*store.rglob("*"), store):  # No other machine can sync what this one wrote.
            sync(written)


def _by_name(arrays: dict[str, Any]) -> dict[str, Any]:
    leaves = flatten_dict(arrays).items()
    return {".".join(keys): leaf for keys, leaf in leaves if _kind(leaf) not in _EMPTY}


@contextmanager
def _writing(folder: Path) -> Iterator[Path]:
    try:
        with _plain_path(folder) as plain:
            yield plain
    except ValueError as error:  # TensorStore reports a full disk, for one, as a ValueError.
        if found := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


def verify_item(path: Path, arrays: dict[str, Any]) -> None:
    """Raises ValueError unless the item reads back as `arrays`. It holds few chunks at a time."""
    with open_item(path) as stored:
        structure: Any = jax.tree.structure(arrays)
        if structure != jax.tree.structure(stored):
            raise ValueError(f"the {path.name} reads back with other names")
        stores, leaves = jax.tree.leaves(stored), jax.tree.leaves(arrays)
        if [(x.shape, x.dtype.numpy_dtype) for x in stores] != [(x.shape, x.dtype) for x in leaves]:
            raise ValueError(f"the {path.name} reads back with other shapes or types")
        for read, expected in _read_back(stores, leaves):
            if not np.array_equal(_bits(read.result()), _bits(expected)):
                raise ValueError(f"the {path.name} reads back with other values")


def _kind(leaf: Any) -> str:
    return "None" if leaf is None else "Dict" if leaf is empty_node else "np.ndarray"


def _description(keys: tuple[str, ...], leaf: Any) -> dict[str, Any]:
    return {
        "key_metadata": [{"key": key, "key_type": _KEY_OF_A_DICT} for key in keys],
        "value_metadata": {"value_type": _kind(leaf), "skip_deserialize": _kind(leaf) in _EMPTY},
    }


def _store_to_write(folder: Path, context: ts.Context) -> ts.KvStore:
    spec = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}, **_STORE}
    return ts.KvStore.open(spec, context=context).result()


def _merge(folder: Path, shares: int) -> None:
    """The index refers to the shares' files, so no array is copied."""
    context = ts.Context(_UNSYNCED)
    with ts.Transaction(atomic=True) as transaction:
        whole = _store_to_write(folder, context).with_transaction(transaction)
        for index in range(shares):
            share = _store_to_write(folder / _STORE_OF.format(index), context)
            share.experimental_copy_range_to(whole).result()


def _write_arrays(folder: Path, arrays: dict[str, np.ndarray]) -> None:
    """All arrays go into one commit, which refers to their memory and so needs no copy of it."""
    store = _store_to_write(folder, ts.Context(_UNSYNCED))
    # Training waits for the write, so only zeros are worth compressing.
    compressor = {"id": "zstd", "level": 1} if _is_mostly_zero(arrays) else None

    def create(name: str, array: np.ndarray, transaction: ts.Transaction) -> Any:
        metadata = {"chunks": _chunk_shape(array), "compressor": compressor}
        return ts.open(
            {"driver": "zarr", "metadata": metadata, "store_data_equal_to_fill_value": True},
            kvstore=store / f"{name}/",
            dtype=array.dtype,
            shape=array.shape,
            create=True,
            transaction=transaction,
        )

    with ts.Transaction() as transaction:
        created = [(create(name, array, transaction), array) for name, array in arrays.items()]
        writes = [
            stored.result().write(array, can_reference_source_data_indefinitely=True)
            for stored, array in created
        ]
        for write in writes:
            write.result()


def _chunk_shape(array: np.ndarray) -> list[int]:
    """Parts that fit a file, cut along the first axes. A short last part would cost a copy."""
    shape = [max(length, 1) for length in array.shape]
    for axis, length in enumerate(shape):
        parts = math.ceil(math.prod(shape) * array.itemsize / _FILE_BYTES)
        even = (count for count in range(parts, 2 * parts) if length % count == 0)
        shape[axis] = math.ceil(length / next(even, parts))
        if parts <= length:
            break
    return shape


def _chunks(shape: Sequence[int], chunk: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    cuts = (
        [slice(start, min(start + size, length)) for start in range(0, length, size)]
        for length, size in zip(shape, chunk, strict=True)
    )
    return itertools.product(*cuts)


def _open(path: Path, plain: Path) -> dict[str, Any]:
    """The item's tree, with an unread TensorStore for each array."""
    metadata = read_mapping(path / _METADATA)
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


def _read_back(stored: Sequence[ts.TensorStore], arrays: Sequence[np.ndarray]) -> Iterator[Any]:
    """Each chunk's read, beside what it should give. Small ones are read side by side."""
    started, size = [], 0
    for store, array in zip(stored, arrays, strict=True):
        chunk: Any = store.chunk_layout.read_chunk.shape or ()
        for part in _chunks(array.shape, chunk):
            started.append((store[part].read(), array[part]))
            size += array[part].nbytes
            if size >= _FILE_BYTES // 2:
                yield from started
                started, size = [], 0
    yield from started


def _bits(array: np.ndarray) -> np.ndarray:
    """A view in which NaN equals itself."""
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


@contextmanager
def _plain_path(folder: Path) -> Iterator[Path]:
    """An absolute path to `folder` that TensorStore cannot misread: itself, or a link to it.

    It takes a backslash for a slash, for one.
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
