"""One item of a checkpoint, in Orbax's format: nested dicts of NumPy arrays."""

import functools
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import type_handlers

_FILE_BYTES = 2**24  # several files are written, and then hashed, side by side


def read_item(path: Path) -> dict[str, Any]:
    with ocp.PyTreeCheckpointer() as checkpointer:
        return checkpointer.restore(path)


def write_item(path: Path, arrays: dict[str, Any]) -> None:
    _silence_repeated_errors()
    try:
        with ocp.Checkpointer(_frugal_handler(arrays)) as checkpointer:
            checkpointer.save(path, arrays, ocdbt_target_data_file_size=_FILE_BYTES)
    except ValueError as error:  # TensorStore's word for a full disk, among others
        if found := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


def _frugal_handler(arrays: dict[str, Any]) -> ocp.PyTreeCheckpointHandler:
    """Orbax would hold two more copies: one against changes during the write, and one compressed.

    Training waits for the write, and only the empty part of a replay is worth compressing.
    """
    handlers = type_handlers.create_type_handler_registry(
        (np.ndarray, type_handlers.NumpyHandler(deepcopy_host_arrays=False)),
        (jax.Array, type_handlers.ArrayHandler()),  # unused, but Orbax warns without it
    )
    return ocp.PyTreeCheckpointHandler(
        use_compression=_is_mostly_zero(arrays), type_handler_registry=handlers
    )


def _is_mostly_zero(arrays: dict[str, Any]) -> bool:
    samples = [leaf.flat[::1009] for leaf in jax.tree.leaves(arrays)]
    return 3 * sum(map(np.count_nonzero, samples)) < sum(map(len, samples))


@functools.cache
def _silence_repeated_errors() -> None:
    """When a write fails, each of Orbax's threads prints a traceback too, some of them later."""
    logging.getLogger("absl").addFilter(lambda line: "_SignalingThread" not in line.getMessage())
    report = sys.unraisablehook

    def unless_from_a_late_write(lost: Any) -> None:
        if str(lost.exc_value) != "Event loop is closed":
            report(lost)

    sys.unraisablehook = unless_from_a_late_write
