"""What `hydra/launcher=submitit_slurm` and `submitit_local` share: a process for each job."""

import functools
import os
import re
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import JobPaths, cloudpickle_dump, pickle_load, temporary_save_path

from holdover.core.signals import handling, stopping_on_signals
from holdover.errors import Interrupted, UserError, blame
from holdover.sweeps import slurm
from holdover.sweeps.job import Allocation, Failure, JobRequest, run_job, set_up_worker
from holdover.sweeps.plan import SUBMITIT_FOLDER
from holdover.sweeps.supervisor import OnEnd, RunningJob, spawning, supervise

# The local executor pre-empts with SIGTERM and then a notice, but stops a job with SIGTERM alone.
# A job waits this long to learn which of the two has happened.
_SECONDS_FOR_NOTICE = 2
_PATTERNS = {"slurm": r"[%\\\n]", "local": r"%[jtAa]"}  # what each would replace in a log's path
_UNNAMED_PICKLE = "[0-9a-f]" * 32 + ".pkl"  # submitit renames it once the job has an id.
_NOTICE = submitit.JobEnvironment._usr_sig()  # It comes before the time limit.
_STOPS = {signal.SIGTERM.value, _NOTICE.value}
# Python may take many seconds to start from a shared disk. With this, a signal waits until then.
_HOLDING_SIGNALS = (
    f"import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, {_STOPS}); "
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


def make_executor(cluster: str, options: Mapping[str, Any], folder: Path) -> submitit.Executor:
    """Reads `options` as Hydra's plugin does: what is not common to all belongs to the cluster."""
    common = submitit.AutoExecutor._valid_parameters()
    named = {k if k in common else f"{cluster}_{k}": v for k, v in options.items()}
    named.pop(f"{cluster}_submitit_folder", None)
    # With -P, no file in the working folder can take a library's place.
    holding = ["-I", "-c", _HOLDING_SIGNALS] if cluster == "slurm" else []
    named.setdefault(f"{cluster}_python", shlex.join([sys.executable, *holding, "-P"]))
    fixed = {k: named.pop(k) for k in list(named) if k.endswith(("_max_num_timeout", "_python"))}
    executor = submitit.AutoExecutor(folder, cluster, **fixed)
    executor.update_parameters(**named)
    return executor


def check_executor(cluster: str, options: Mapping[str, Any], sweep: Path) -> None:
    """Refuses options that submitit does not take, and a folder where it would lose its files."""
    with tempfile.TemporaryDirectory() as scratch, blame("hydra.launcher"):
        make_executor(cluster, options, Path(scratch))
    found = re.search(_PATTERNS[cluster], str(sweep))
    if found and "submitit_folder" not in options:
        raise UserError(
            f"run_dir: submitit would read the {found[0]!r} in {sweep} as a pattern; "
            "choose another folder, or set hydra.launcher.submitit_folder"
        )


def work_folder(options: Mapping[str, Any], sweep: Path) -> Path:
    """A new folder each time, because what is found there is unpickled."""
    parent = sweep / SUBMITIT_FOLDER
    if "submitit_folder" in options:
        parent = JobPaths.get_first_id_independent_folder(options["submitit_folder"])
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))


def remove_pickles(sweep: Path, *folders: Path) -> None:
    """A job's pickle holds the user's objects with all their texts, and people share sweeps."""
    remove_strays(sweep, *folders)
    for folder in _with_earlier(sweep, folders):
        for pickle in folder.glob("*_submitted.pkl"):
            pickle.unlink(missing_ok=True)


def remove_strays(sweep: Path, *folders: Path) -> None:
    """Removes the pickles and batch scripts of a driver that was killed while it submitted."""
    for folder in _with_earlier(sweep, folders):
        if pickles := list(folder.glob(_UNNAMED_PICKLE)):
            for path in (*folder.glob("*.sh"), *pickles):
                path.unlink(missing_ok=True)


def _with_earlier(sweep: Path, folders: Sequence[Path]) -> set[Path]:
    return {*folders, *(x for x in (sweep / SUBMITIT_FOLDER).glob("*") if not x.is_symlink())}


def failure_of(paths: JobPaths, state: str) -> Failure | None:
    """Why a job that has ended in this state did not finish."""
    if paths.result_pickle.exists():
        outcome, result = pickle_load(paths.result_pickle)
        if outcome == "success":
            return result
        if "timed-out too many times" in result:
            return Failure("it ran out of time too often; raise hydra.launcher.timeout_min")
    log = next((each for each in (paths.stderr, paths.stdout) if each.exists()), paths.folder)
    advice = "raise hydra.launcher.mem_gb" if state == "OUT_OF_MEMORY" else f"see {log}"
    why = f"its process ended early ({state}); {advice}"
    return Failure(why, "machine" if state in slurm.TAKEN_AWAY else "other")


class Requeueing(submitit.helpers.Checkpointable):
    """Runs a job. If it is pre-empted or out of time, it saves and queues itself again.

    In a job of several processes, the first does that, and only its result is read.
    """

    def __init__(self, allocation: Allocation | None = None, at_once: int = 1) -> None:
        self.allocation, self.at_once = allocation, at_once

    def __call__(self, request: JobRequest) -> Failure | None:
        job, noticed = submitit.JobEnvironment(), False

        def on_notice(_signum: int, _frame: object) -> None:
            nonlocal noticed
            noticed = True
            signal.raise_signal(signal.SIGTERM)  # The training loop puts this off until it saves.

        with handling(_NOTICE, on_notice) as next_slice:
            with suppress(Interrupted):
                with stopping_on_signals():
                    set_up_worker(self.allocation)
                    _leave_a_result_if_stuck(job.paths)
                    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
                    failure = run_job(request, self.at_once)
                if job.global_rank == 0:
                    job.paths.submitted_pickle.unlink(missing_ok=True)
                return failure
            if job.global_rank > 0:  # If it exited with an error, Slurm might kill the first.
                return Failure("it was stopped")
            if job.cluster == "slurm":
                # Slurm's commands inherit this, and so outlive the SIGTERM that it sends again.
                signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
                entry = (slurm.queue(job.raw_job_id) or {}).get(job.job_id)
                if entry and entry.is_preempted:  # This fails if Slurm has requeued it already.
                    slurm.ask("scontrol", "requeue", job.job_id)
                elif _is_out_of_time(entry, noticed):
                    next_slice(_NOTICE, None)
            else:
                time.sleep(0 if noticed else _SECONDS_FOR_NOTICE)
                if noticed:
                    next_slice(_NOTICE, None)
            sys.exit(128 + signal.SIGTERM)  # It leaves no result, as it may run again.


def _leave_a_result_if_stuck(paths: JobPaths) -> None:
    """Without one, a job that hangs on a dead peer would seem to have crashed by itself."""
    from holdover.core.team import before_forced_exit  # This imports JAX.

    def leave(error: BaseException) -> None:
        if not isinstance(error, Interrupted):  # A job that was stopped may run again.
            with temporary_save_path(paths.result_pickle) as path:
                cloudpickle_dump(("success", Failure.of(error)), path)

    before_forced_exit.append(leave)


def _is_out_of_time(entry: slurm.Entry | None, noticed: bool) -> bool:
    """A job that was cancelled after its notice is no longer running, and must not come back."""
    if entry is None or entry.state == "RUNNING":
        return noticed
    return entry.is_out_of_time


def run_locally(
    allocations: Sequence[Allocation],
    options: Mapping[str, Any],
    sweep: Path,
    requests: Sequence[JobRequest],
    on_end: OnEnd,
) -> None:
    folder = work_folder(options, sweep)
    executor = make_executor("local", options, folder)
    at_once = min(len(allocations), len(requests))

    def start(allocation: Allocation, request: JobRequest) -> RunningJob:
        with spawning():
            return _LocalJob(executor.submit(Requeueing(allocation, at_once), request))

    try:
        supervise(requests, [functools.partial(start, each) for each in allocations], on_end)
    finally:
        remove_pickles(sweep, folder)


class _LocalJob:
    def __init__(self, job: submitit.Job[Failure | None]) -> None:
        self._job = job

    def done(self) -> bool:
        return self._job.done()

    def failure(self) -> Failure | None:
        return failure_of(self._job.paths, self._job.state)

    def stop(self) -> None:
        """The job's controller passes SIGTERM on, whereas `cancel` leaves one second to save."""
        with suppress(ProcessLookupError):
            os.kill(int(self._job.job_id), signal.SIGTERM)
