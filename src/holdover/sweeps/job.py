"""What a worker does. JAX is imported late, after the worker has taken its part of the machine."""

import errno
import gc
import os
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from time import sleep
from typing import Any, Literal, NamedTuple, Self

from holdover.errors import Diverged, RunError, UserError, blame
from holdover.report.progress import say
from holdover.report.summary import without_summaries
from holdover.runs.folder import RunFolder
from holdover.sweeps.allocation import Allocation

_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.ESTALE)


class Failure(NamedTuple):
    """Why a job did not finish. A divergence says much about its settings, and a disk nothing."""

    why: str
    kind: Literal["divergence", "disk", "other"] = "other"

    @classmethod
    def of(cls, error: BaseException) -> Self:
        why = " ".join(str(error).split())
        cause: BaseException | None = error
        while cause and getattr(cause, "errno", None) not in _OF_THE_DISK:
            cause = cause.__cause__
        if cause:
            return cls(why, "disk")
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
        with without_summaries(), blame("training stopped", RunError):
            _train(request, at_once)
    except (UserError, RunError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            traceback.print_exc()
        return Failure.of(error)
    except SystemExit as error:
        return Failure(f"the job called sys.exit({error.code!r})")
    finally:
        # A job's plots are cycles of few objects and many bytes, which Python is slow to collect.
        gc.collect()
    return None


def _train(request: JobRequest, at_once: int) -> None:
    """Starts or resumes the run. It waits for any job of a killed driver that still trains it."""
    from holdover.api.resuming import resume_run
    from holdover.api.training import start_run

    run = RunFolder(request.path)
    common: dict[str, Any] = {"objects": {}, "jobs": at_once, "callbacks": request.callbacks}
    if not run.is_run():
        entries = request.config | {"run_dir": str(run.path)}
        try:
            start_run(entries, config_dir=request.config_dir, **common)
            return
        except UserError:
            was_taken = _is_locked(run) or (run.is_run() and run.info()["status"] != "failed")
            if not was_taken:
                raise
    if _is_locked(run):
        say(f"Waiting for the process that is still writing {run.path}")
    while _is_locked(run):
        sleep(1)
    common |= {"trust": request.trust, "changed_code": request.changed_code}
    resume_run(run.path, request.amendments, **common)


def _is_locked(run: RunFolder) -> bool:
    try:
        with run.lock() if run.path.is_dir() else nullcontext():
            return False
    except UserError as error:
        return isinstance(error.__cause__, TimeoutError)
