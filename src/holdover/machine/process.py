"""Everything that Holdover changes for the whole process, and the start of JAX's backends."""

import ctypes
import json
import logging
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass

import jax

from holdover.machine import jax_internals
from holdover.runs.provenance import usable_cores

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h
# In bytes. The heap can fragment into a few copies of the scratch, so its size is capped. The cap
# lies above the 0.76 GB that a ResNet-18 needs for 32 images of 128x128.
LARGEST_KEPT = 2**30

_DETERMINISTIC = "--xla_gpu_deterministic_ops=true"
_CHANGES = "HOLDOVER_CHANGED_ENVIRONMENT"  # As JSON, {variable: [the user's value, ours]}.


def keep_freed_memory() -> bool:
    """Tells glibc to keep the memory that a compiled step frees, and says whether it could.

    XLA allocates a step's scratch memory anew on each call. glibc hands so large a block straight
    back to the kernel, and the next step pays a page fault for every 4 KB of it.

    Call this before JAX first uses a device.
    Threads that have already allocated keep their own arenas, which hold no block over 64 MB.
    It does nothing with another C library, or where the user has tuned malloc.
    """
    is_tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        f"MALLOC_{name}" in os.environ
        for name in ("ARENA_MAX", "MMAP_MAX_", "MMAP_THRESHOLD_", "TRIM_THRESHOLD_")
    )
    if is_tuned or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # An old glibc refuses the first setting, and the others are of no use without it.
    settings = (M_MMAP_THRESHOLD, LARGEST_KEPT), (M_TRIM_THRESHOLD, 2**31 - 1), (M_ARENA_MAX, 1)
    return all(mallopt(*setting) for setting in settings)


@dataclass
class Process:
    """What this process was set up with. XLA reads its environment only once."""

    threads: int
    usual_threads: int  # what a run gets that asks for no count
    deterministic: bool
    usually_deterministic: bool  # whether the user's own XLA_FLAGS ask for it
    has_sought_gpu: bool = True
    gpu_fault: str = ""  # JAX's reason for passing over a GPU


_process: Process | None = None


def set_up(*, gpu: bool, threads: int | None = None, deterministic: bool = False) -> Process:
    """Changes the whole process, and starts JAX. Call it before anything computes.

    The first call turns off the preallocation of GPU memory, sets XLA's threads and flags, tunes
    malloc, and makes dispatch on the CPU synchronous. If JAX has already started, it is too late.

    Args:
        gpu: Whether to look for a GPU. Until a call does, CUDA is not touched.
        threads: The size of XLA's pool of CPU threads, or None for the usual one.
        deterministic: Whether a GPU must repeat its bits.

    Returns:
        The settings in force, which after the first call may differ from those asked for.
    """
    global _process
    if _process is None:
        is_new = not jax_internals.backends_are_initialized()
        if is_new:
            _restore_users_environment()
        usual_threads, usually_deterministic = _threads(), _is_deterministic()
        if is_new:
            _change_environment(threads, deterministic)
            keep_freed_memory()
            # Handing a small call to another thread costs more than the call, at each agent step.
            jax.config.update("jax_cpu_enable_async_dispatch", False)
        process = Process(_threads(), usual_threads, _is_deterministic(), usually_deterministic)
        if is_new and not gpu:
            process.has_sought_gpu = False
        else:
            process.gpu_fault = _fault_of(jax.devices)
        if not jax_internals.backends_are_initialized():
            jax_internals.start_cpu_backend()
        _process = process
    elif gpu and not _process.has_sought_gpu:
        _process.has_sought_gpu = True
        _process.gpu_fault = _fault_of(jax_internals.add_gpu_backend)
    return _process


def set_deterministic(process: Process, wanted: bool) -> None:
    """Sets whether a GPU repeats its bits from now on, although XLA has read its flags."""
    wanted = wanted or process.usually_deterministic
    if wanted != process.deterministic:
        jax_internals.compile_with(xla_gpu_deterministic_ops=wanted)
        process.deterministic = wanted


def thread_count() -> int:
    """The size of XLA's pool of CPU threads."""
    return _process.threads if _process else _threads()


def _threads() -> int:
    return int(os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or len(usable_cores()))


def _is_deterministic() -> bool:
    flags = os.environ.get("XLA_FLAGS", "").split()
    ours = [flag for flag in flags if flag.startswith("--xla_gpu_deterministic_ops")]
    return bool(ours) and ours[-1].partition("=")[2].lower() in ("", "true", "1")


def _change_environment(threads: int | None, deterministic: bool) -> None:
    """XLA takes these settings only from the environment, which child processes inherit."""
    wanted = {}
    if "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ:  # JAX would take most of a GPU's memory.
        wanted["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if threads and threads != _threads():
        wanted["PJRT_NPROC"] = str(threads)
    if deterministic and not _is_deterministic():
        wanted["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_DETERMINISTIC}".strip()
    changes = {name: [os.environ.get(name), value] for name, value in wanted.items()}
    os.environ.update(wanted | {_CHANGES: json.dumps(changes)})


def _restore_users_environment() -> None:
    """Undoes what the set-up of a parent process chose for its own run."""
    for name, (users, parents) in json.loads(os.environ.pop(_CHANGES, "{}")).items():
        if os.environ.get(name) == parents:
            del os.environ[name]
            os.environ.update({} if users is None else {name: users})


def _fault_of(start: Callable[[], object]) -> str:
    """Starts backends, and gives in one line what JAX raised or logged about a GPU that failed."""
    faults: list[object] = []

    def collect(record: logging.LogRecord) -> bool:
        if is_fault := bool(record.exc_info) or "GPU may be present" in str(record.msg):
            faults.append(record.exc_info[1] if record.exc_info else record.getMessage())
        return not is_fault

    jax_internals.BACKEND_LOG.addFilter(collect)
    try:
        start()
    except Exception as error:  # A plugin may raise anything.
        faults.append(str(error) or f"it found none of JAX_PLATFORMS={os.getenv('JAX_PLATFORMS')}")
    finally:
        jax_internals.BACKEND_LOG.removeFilter(collect)
    return " ".join(str(next(iter(faults + jax_internals.backend_errors()), "")).split())
