"""Keeps compiled code on the disk, so that the next command need not compile it again."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path

from holdover.runs.provenance import cpu_model

_MOST_BYTES = 2**30  # past this, JAX drops what was used longest ago


def keep_compiled_code() -> None:
    """Call it before JAX is imported. It yields to a cache that the user has set up."""
    from holdover.data.files import cache_folder

    warnings.filterwarnings("ignore", "Error writing persistent compilation")  # a run needs none
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = cache_folder() / "compiled" / re.sub(r"\W+", "-", cpu_model())
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder.absolute())
        if os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES)) != "-1":
            _drop_torn_entries(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


def _drop_torn_entries(folder: Path) -> None:
    """JAX writes an entry in place and then its time. A kill between means endless warnings."""
    import filelock

    with suppress(OSError), filelock.FileLock(folder / ".lockfile", timeout=1):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink()
