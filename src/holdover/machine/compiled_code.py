"""Keeps compiled code on the disk, so that the next command need not compile it again."""

import os
import re
import time
import warnings
from contextlib import suppress
from pathlib import Path

import filelock
import jax

from holdover.machine.jax_internals import decompress_executable
from holdover.runs.provenance import cpu_model

_MOST_BYTES = 2**30  # Past this, JAX drops what was used longest ago.


def keep_compiled_code(cache: Path) -> None:
    """Turns on JAX's compilation cache for the whole process, unless the user has set one up.

    It leaves the environment alone, since a child process may run on another kind of CPU.

    Args:
        cache: Holdover's cache folder.
    """
    warnings.filterwarnings("ignore", "Error writing persistent compilation")  # A run needs none.
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = (cache / "compiled" / re.sub(r"\W+", "-", cpu_model())).absolute()
    try:
        # Compiled code holds a step's constants, which may be a user's data or weights.
        for made in cache, folder.parent, folder:
            made.mkdir(0o700, parents=True, exist_ok=True)
        for private in folder.parent, folder:
            private.chmod(0o700)
    except OSError:
        return
    drop_torn_entries(folder)
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": _MOST_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)


def drop_torn_entries(folder: Path) -> None:
    """JAX writes an entry in place and never replaces it, so a torn one would warn for ever.

    Only the entries that have changed since the last call are read.
    """
    stamp, now = folder / ".checked", time.time()
    with suppress(OSError):
        checked = stamp.stat().st_mtime if stamp.exists() else 0
        torn = [entry for entry in folder.glob("*-cache") if _is_torn(entry, checked)]
        with filelock.FileLock(folder / ".lockfile", timeout=1):  # JAX holds it while it writes.
            for entry in torn:
                if _is_torn(entry, checked):
                    entry.unlink()
        stamp.touch()
        os.utime(stamp, (now, now - 2))  # Some file systems round times to two seconds.


def _is_torn(entry: Path, checked: float) -> bool:
    # A cache with a size limit needs each entry's time of use, which JAX writes after the entry.
    has_time = entry.with_name(entry.name.removesuffix("cache") + "atime").exists()
    if not has_time and os.environ.get("JAX_COMPILATION_CACHE_MAX_SIZE") != "-1":
        return True
    return entry.stat().st_ctime >= checked and _is_unreadable(entry)


def _is_unreadable(entry: Path) -> bool:
    try:
        decompress_executable(entry.read_bytes())
    except Exception:  # Each of the compressors that JAX may use has its own error.
        return True
    return False
