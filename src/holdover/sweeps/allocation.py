"""Dividing one machine's cores and GPUs among the jobs that run side by side."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

_THREAD_POOLS = ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Allocation:
    """The cores and GPUs that one worker has to itself."""

    cores: tuple[int, ...]
    gpus: tuple[str, ...]

    def environment(self) -> dict[str, str]:
        return {
            **dict.fromkeys(_THREAD_POOLS, str(len(self.cores))),
            "CUDA_VISIBLE_DEVICES": ",".join(self.gpus),
            **({} if self.gpus else {"JAX_PLATFORMS": "cpu"}),
        }

    def apply(self) -> None:
        """Call it before JAX starts: only threads that begin afterwards keep to these cores."""
        os.environ.update(self.environment())
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, self.cores)


def allocate(cores: Sequence[int], gpus: Sequence[str], at_most: int) -> list[Allocation]:
    """Disjoint allocations, all of one size so that the jobs' times and bits can be compared."""
    count = min(at_most, len(cores), len(gpus) or len(cores))
    n, m = len(cores) // count, len(gpus) // count
    return [Allocation(tuple(cores[i * n :][:n]), tuple(gpus[i * m :][:m])) for i in range(count)]


def visible_gpus() -> list[str]:
    """The GPUs that JAX can use here, as CUDA_VISIBLE_DEVICES names them."""
    count = _count_gpus()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(gpu) for gpu in range(count)]


def _count_gpus() -> int:
    """Asks in another process, because a process that has seen a GPU holds memory on it."""
    if importlib.util.find_spec("jax_plugins") is None:
        return 0
    answer = subprocess.run(
        [sys.executable, "-P", "-c", "import jax; print(jax.device_count('gpu'))"],
        env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        capture_output=True,
        text=True,
    )
    return 0 if answer.returncode else int(answer.stdout.split()[-1])
