"""Dividing one machine's cores and GPUs among the jobs that run side by side."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

_THREAD_POOLS = ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Share:
    cores: tuple[int, ...]
    cards: tuple[str, ...]

    def environment(self) -> dict[str, str]:
        return {
            **dict.fromkeys(_THREAD_POOLS, str(len(self.cores))),
            "CUDA_VISIBLE_DEVICES": ",".join(self.cards),
            **({} if self.cards else {"JAX_PLATFORMS": "cpu"}),
        }

    def take(self) -> None:
        """Call it before JAX starts: only threads that begin afterwards keep to these cores."""
        os.environ.update(self.environment())
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, self.cores)


def share_out(cores: Sequence[int], cards: Sequence[str], at_most: int) -> list[Share]:
    """Disjoint shares, all of one size so that the jobs' times and bits can be compared."""
    count = min(at_most, len(cores), len(cards) or len(cores))
    n, m = len(cores) // count, len(cards) // count
    return [Share(tuple(cores[i * n :][:n]), tuple(cards[i * m :][:m])) for i in range(count)]


def visible_cards() -> list[str]:
    """The GPUs that JAX can use here, as CUDA_VISIBLE_DEVICES names them."""
    count = _count_cards()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(card) for card in range(count)]


def _count_cards() -> int:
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
