"""What a worker does. JAX is imported late, after the worker has taken its part of the machine."""

import functools
import gc
import importlib.util
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import sleep
from typing import Any, Literal, NamedTuple, Self

from holdover.errors import Diverged, RunError, UserError, blame, is_of_the_machine
from holdover.report.progress import quiet_in_a_notebook, say
from holdover.report.summary import without_summaries
from holdover.runs.folder import RunFolder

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


class Failure(NamedTuple):
    """Why a job did not finish. A divergence says much about its settings, the machine nothing.

    The machine is to blame for a full disk, a lost peer, and a job that Slurm has taken away.
    """

    why: str
    kind: Literal["divergence", "machine", "other"] = "other"

    @classmethod
    def of(cls, error: BaseException) -> Self:
        why = " ".join(str(error).split())
        if is_of_the_machine(error):
            return cls(why, "machine")
        return cls(why, "divergence" if isinstance(error, Diverged) else "other")


@dataclass(frozen=True)
class JobRequest:
    """All that it takes to finish one job, in any process and from any state of its folder."""

    path: Path
    config: dict[str, Any]  # with which the run starts
    amendments: list[str]  # with which a run that has started resumes
    config_dir: Path | None
    trust: bool
    changed_code: bool = False
    callbacks: Sequence[Callable[..., None]] = ()
    objects: Mapping[str, Any] | bytes = field(default_factory=dict)  # packed for another process


def set_up_worker(allocation: Allocation | None) -> None:
    """Prepares a new process. It keeps compiled code for its own CPU, and not for the driver's."""
    if allocation:
        allocation.apply()
    from holdover.core.signals import bear_repeats
    from holdover.data.files import cache_folder
    from holdover.machine.compiled_code import keep_compiled_code

    bear_repeats()
    keep_compiled_code(cache_folder())


def run_job(request: JobRequest, at_once: int = 1) -> Failure | None:
    """Starts or resumes the job, as one of `at_once` on this machine. Returns why it failed."""
    try:
        with without_summaries(), quiet_in_a_notebook(), blame("training stopped", RunError):
            _train(request, at_once)
    except (UserError, RunError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            traceback.print_exc()
        return Failure.of(error)
    except SystemExit as error:
        return Failure(f"the job called sys.exit({error.code!r})")
    finally:
        gc.collect()  # Cycles of few objects may hold a job's arrays, and Python is slow to notice.
        _freeze_once()
    return None


@functools.cache
def _freeze_once() -> None:
    """What outlives the first job is nearly all modules and compiled code.

    Going through that after each job would take half as long as a short run's training.
    """
    gc.freeze()


def thaw() -> None:
    """Lets Python collect all of this process's objects again, once it runs no more jobs."""
    _freeze_once.cache_clear()
    gc.unfreeze()


def _train(request: JobRequest, at_once: int) -> None:
    """Starts or resumes the run. It waits for any job of a killed driver that still trains it."""
    from holdover.api.resuming import resume_run
    from holdover.api.training import Recorded, start_run
    from holdover.sweeps.choices import unpacked

    run = RunFolder(request.path)
    objects = unpacked(request.objects) if isinstance(request.objects, bytes) else request.objects
    common: dict[str, Any] = {"objects": objects, "jobs": at_once, "callbacks": request.callbacks}
    if not run.is_run():
        entries = request.config | {"run_dir": str(run.path)}
        if objects:  # An earlier job may have changed a value that they read.
            entries = Recorded.of(entries, objects).config
        try:
            start_run(entries, config_dir=request.config_dir, **common)
            return
        except UserError:
            was_taken = _is_locked(run) or (run.is_run() and run.info()["status"] != "failed")
            # The processes of a distributed run could not agree on this, and might wait for ever.
            if not was_taken or entries.get("distributed"):
                raise
    if _is_locked(run):
        say(f"Waiting for the process that is still writing {run.path}")
    while _is_locked(run):
        sleep(1)
    common |= {"trust": request.trust, "changed_code": request.changed_code}
    resume_run(run.path, request.amendments, **common)


def _is_locked(run: RunFolder) -> bool:
    return run.path.is_dir() and run.is_locked()
