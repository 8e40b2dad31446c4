"""One item of a checkpoint, in Orbax's format: nested dicts of NumPy arrays."""

import functools
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp


def read_item(path: Path) -> dict[str, Any]:
    with ocp.PyTreeCheckpointer() as checkpointer:
        return checkpointer.restore(path)


def write_item(path: Path, arrays: dict[str, Any]) -> None:
    _silence_repeated_errors()
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(path, arrays)
    except ValueError as error:  # TensorStore's word for a full disk, among others
        if found := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


@functools.cache
def _silence_repeated_errors() -> None:
    """When a write fails, each of Orbax's threads prints a traceback too, some of them later."""
    logging.getLogger("absl").addFilter(lambda line: "_SignalingThread" not in line.getMessage())
    report = sys.unraisablehook

    def unless_from_a_late_write(lost: Any) -> None:
        if str(lost.exc_value) != "Event loop is closed":
            report(lost)

    sys.unraisablehook = unless_from_a_late_write
