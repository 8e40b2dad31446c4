"""Where a run came from: what must match before two runs count as seeds of one experiment."""

import functools
import os
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = (
    "holdover",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "hydra-core",
    "numpy",
    "gymnasium",
    "gymnasium-robotics",
    "mujoco",
)


def provenance(*, device: str, threads: int, jobs: int) -> dict[str, Any]:
    return {
        "versions": dict(versions()),
        "commit": _commit(Path.cwd()),
        "device": device,
        "cpu": cpu_model(),
        "threads": threads,
        "jobs": jobs,
    }


@functools.cache  # A process keeps what it has imported, whatever is installed later.
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


@functools.cache
def cpu_model() -> str:
    return cpu_fact("model name") or platform.processor() or platform.machine()


def cpu_fact(*names: str) -> str:
    """What Linux says of the first core under one of these names. It is empty elsewhere."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(names):
                return line.partition(":")[2].strip()
    return ""


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@functools.cache
def _commit(folder: Path) -> str | None:
    """The commit of the folder's repository, marked if it has uncommitted changes.

    It is read once: a process keeps the code that it has imported, whatever is edited later.
    """
    only_the_hash = ("--always", "--abbrev=40", "--exclude=*")
    command = ["git", "-C", str(folder), "describe", "--dirty", *only_the_hash]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
