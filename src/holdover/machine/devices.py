"""Choosing the device that a run computes on, and its precision there."""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import jax

from holdover.core.modules import count_parameters
from holdover.core.task import State
from holdover.errors import NO_GPU, UserError
from holdover.machine.process import Process, set_deterministic, set_up
from holdover.machine.process import thread_count as thread_count
from holdover.runs.provenance import cpu_fact

Device = Any  # jax.Device, which is not usable as an annotation in every supported release
DeviceName = Literal["auto", "cpu", "gpu"]
MatmulPrecision = Literal["default", "highest"]

_log = logging.getLogger(__name__)

Precision = Literal["fp32", "bf16", "auto"]

_CPU_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}  # The last is Arm's.
_AMPERE = 8.0


def choose_device(
    name: DeviceName,
    *,
    threads: int | None = None,
    deterministic: bool = False,
    strict: bool = True,
) -> Device:
    """Sets up the whole process, if this is its first use of JAX, and gives the device.

    Args:
        name: "auto" takes a GPU if one works, and warns with JAX's reason if one does not.
        threads: The size of XLA's pool of CPU threads, or None for the usual one.
        deterministic: Whether a GPU must repeat its bits.
        strict: Whether the settings must hold even if the process has started with others. They
            matter to training, and hardly to the use of a trained model.
    """
    process = set_up(gpu=name != "cpu", threads=threads, deterministic=deterministic)
    gpus = [] if name == "cpu" else _devices("gpu")
    if name == "gpu" and not gpus:
        raise UserError(f"{NO_GPU}; JAX says: {process.gpu_fault}" if process.gpu_fault else NO_GPU)
    if not (found := gpus or _devices("cpu")):
        raise UserError("device: JAX has already started without the CPU; unset JAX_PLATFORMS")
    if name == "auto" and not gpus and process.gpu_fault:
        _warn_once(f"device: using the CPU, since JAX says: {process.gpu_fault}")
    if strict:
        _check_threads(process, threads)
    if strict and gpus:
        set_deterministic(process, deterministic)
    return found[0]


@contextmanager
def computing(
    name: DeviceName,
    *,
    threads: int | None = None,
    deterministic: bool = False,
    matmul_precision: MatmulPrecision = "default",
    strict: bool = True,
) -> Iterator[Device]:
    """Makes the chosen device the default one within the block.

    Args:
        name: As for `choose_device`, as are `threads`, `deterministic` and `strict`.
        matmul_precision: "highest" multiplies float32 in full. "default" leaves it to JAX, which
            on a recent NVIDIA GPU rounds the factors to TF32.
    """
    device = choose_device(name, threads=threads, deterministic=deterministic, strict=strict)
    before = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    # JAX's own context manager would not reach the other threads of a task.
    if matmul_precision != "default":
        jax.config.update("jax_default_matmul_precision", matmul_precision)
    try:
        with jax.default_device(device):
            yield device
    finally:
        if matmul_precision != "default":
            jax.config.update("jax_default_matmul_precision", before)


def matmul_precision() -> str:
    """The precision in force, which JAX_DEFAULT_MATMUL_PRECISION may have chosen."""
    return jax.config.jax_default_matmul_precision or "default"  # type: ignore[attr-defined]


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


def check_fits(shapes: State) -> None:
    """Refuses a state that could not be trained on the default device, before any is allocated."""
    device = siblings()[0]
    # The gradients take as much again as the parameters.
    model = _bytes((shapes.model, shapes.trainer, shapes.model.get("params")))
    replay, memory = _bytes(shapes.replay), memory_bytes(device)
    if not memory or model + replay <= memory:
        return
    has = f"and the {describe(device)} has {memory / 1e9:,.1f} GB"
    if replay > model:
        raise UserError(
            f"replay.capacity: the replay and the model take {(model + replay) / 1e9:,.1f} GB, "
            f"{has}; lower it"
        )
    count = count_parameters(shapes.model.get("params"))
    raise UserError(
        f"the model is too large: training its {count:,} parameters takes "
        f"{(model + replay) / 1e9:,.1f} GB, {has}; make its layers narrower or fewer"
    )


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)


def _devices(platform: str) -> list[Device]:
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:
        return []


def _check_threads(process: Process, threads: int | None) -> None:
    if (threads := threads or process.usual_threads) != process.threads:
        _log.warning(
            "threads: the run asks for %d and JAX has already started with %d, which can change "
            "its speed and its last bits; use a new process to avoid that",
            threads,
            process.threads,
        )


def has_bf16(device: Device) -> bool:
    if device.platform == "cpu":
        return not _CPU_FLAGS.isdisjoint(cpu_fact("flags", "Features").split())
    return float(device.compute_capability) >= _AMPERE


def warn_if_slower(precision: Precision, device: Device) -> None:
    if precision == "bf16" and not has_bf16(device):
        _log.warning(
            "precision=bf16 will be slower than fp32, because this %s reports no bfloat16 "
            "instructions; precision=auto uses them only where they exist",
            device.platform.upper(),
        )
