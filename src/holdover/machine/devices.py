"""Choosing the device, and the process-wide settings on which exact results depend."""

import functools
import logging
import os
from typing import Any, Literal

import jax
from jax._src.xla_bridge import backends_are_initialized

from holdover.errors import NO_GPU, UserError
from holdover.machine.allocator import keep_freed_memory
from holdover.runs.provenance import usable_cores

Device = Any  # jax.Device, which is not usable as an annotation in every supported release
DeviceName = Literal["auto", "cpu", "gpu"]

_DETERMINISTIC = "--xla_gpu_deterministic_ops=true"
_log = logging.getLogger(__name__)


def choose_device(name: DeviceName, *, deterministic: bool = False) -> Device:
    if not backends_are_initialized():
        # Or JAX takes most of a GPU's memory on sight, even for a run on the CPU.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        keep_freed_memory()
        # Handing a small call to another thread costs more than the call, at each step of an agent.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        if deterministic:
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_DETERMINISTIC}"
    gpus = [] if name == "cpu" else _gpus()
    if name == "gpu" and not gpus:
        raise UserError(NO_GPU)
    if gpus and deterministic and _DETERMINISTIC not in os.environ.get("XLA_FLAGS", ""):
        raise UserError(
            f"deterministic: JAX has already started; set XLA_FLAGS={_DETERMINISTIC} and restart"
        )
    return (gpus or jax.devices("cpu"))[0]


def siblings() -> list[Device]:
    """All of this machine's devices of the same kind as the default one."""
    (default,) = jax.device_put(0).devices()
    return jax.local_devices(backend=default.platform)


def describe(device: Device, count: int = 1) -> str:
    name = "cpu" if device.platform == "cpu" else f"gpu ({device.device_kind})"
    return name if count == 1 else f"{count} x {name}"


def memory_bytes(device: Device) -> int | None:
    """How much memory arrays on `device` can take, or None where the system does not say."""
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return int(limit)
    if device.platform == "cpu" and hasattr(os, "sysconf"):  # Windows has no sysconf.
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return None


def thread_count() -> int:
    """The size of XLA's pool of CPU threads."""
    return int(os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or len(usable_cores()))


def use_threads(threads: int | None) -> None:
    """For the whole process, and only before JAX starts. The order of a sum can follow it."""
    usual = _threads_at_first()
    threads = threads or usual
    if thread_count() == threads:
        return
    if backends_are_initialized():
        _log.warning(
            "threads: the run asks for %d and JAX has already started with %d, which can change "
            "its speed and its last bits; use a new process to avoid that",
            threads,
            thread_count(),
        )
    else:
        os.environ["PJRT_NPROC"] = str(threads)


@functools.cache
def _threads_at_first() -> int:
    """What a run gets that asks for no count, and not what an earlier run has asked for."""
    return thread_count()


def _gpus() -> list[Device]:
    try:
        return jax.devices("gpu")
    except RuntimeError:
        return []
