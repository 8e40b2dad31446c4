"""`hydra/launcher=submitit_slurm` and `submitit_local`: a process for each job, which requeues.

It holds Slurm's own rules too, and is the only module that uses submitit's private names.
"""

import functools
import logging
import math
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import UncompletedJobError
from submitit.slurm.slurm import SlurmInfoWatcher

from holdover.core.signals import handling
from holdover.errors import Interrupted, RunError, UserError, blame
from holdover.sweeps.job import Allocation, Failure, JobRequest, run_job, set_up_worker
from holdover.sweeps.plan import SUBMITIT_FOLDER
from holdover.sweeps.supervisor import OnEnd, RunningJob, spawning, supervise

# sbatch accepts one option of each group. The first is the one for which we have a default.
_EXCLUSIVE = (("mem_gb", "mem", "mem_per_cpu", "mem_per_gpu"), ("cpus_per_task", "cpus_per_gpu"))
# A driver that is itself a Slurm job has these, and srun would apply them to our jobs.
_INHERITED = ("SLURM_MEM_PER_", "SLURM_CPUS_PER_", "SLURM_TRES_PER_", "SLURM_CPU_BIND")

# In any other state, such as SUSPENDED, CONFIGURING or REQUEUE_HOLD, a job may still run.
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
UNKNOWN = "UNKNOWN"
# A job counts as over only after this long: Slurm may still requeue it or be slow to list it,
# and a shared file system may be slow to show its result.
_SECONDS_ENDED, _SECONDS_UNKNOWN = 15, 60
_SHORTEST_POLL, _LONGEST_POLL = 2, 60

_log = logging.getLogger(__name__)

# Slurm pre-empts with SIGTERM and then a notice, but cancels with SIGTERM alone. A job waits this
# long to learn which of the two has happened.
_SECONDS_FOR_NOTICE = 2
_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize
_PATTERNS = {"slurm": r"[%\\\n]", "local": r"%[jtAa]"}  # what each would replace in a log's path


def without_conflicts(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The options, less each of our defaults that sbatch would refuse beside another option."""
    extra = {str(key).replace("-", "_") for key in options.get("additional_parameters", ())}
    kept = dict(options)
    for group in _EXCLUSIVE:
        given = [key for key in group if key in options or key in extra]
        ours = group[0]
        if len(given) > 1 and ours not in extra and options.get(ours) == defaults[ours]:
            del kept[given.pop(0)]
        if len(given) > 1:
            raise UserError(
                f"hydra.launcher: Slurm refuses {given[0]} beside {given[1]}; set one to null"
            )
    return kept


@contextmanager
def submitting() -> Iterator[None]:
    """Hides the driver's own Slurm allocation from the jobs that it submits in this block."""
    hidden = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith(_INHERITED)}
    try:
        yield
    finally:
        os.environ.update(hidden)


class JobStates:
    """The states of one array's jobs. It asks Slurm less often as the array gets older."""

    def __init__(self, array: str) -> None:
        self._array, self._submitted, self._polled = array, time.monotonic(), -math.inf
        self._states: dict[str, str] | None = None  # None while Slurm does not answer
        self._has_warned = False
        self._absent_since: dict[str, float] = {}

    def state(self, job: str) -> str:
        return (self._states or {}).get(job, UNKNOWN)

    def is_over(self, job: str) -> bool:
        """Whether Slurm has said for long enough that the job has ended, or has not known it."""
        now = time.monotonic()
        pause = min(max((now - self._submitted) / 4, _SHORTEST_POLL), _LONGEST_POLL)
        if now - self._polled > pause:
            self._states, self._polled = self._poll(), now
        state = self.state(job)
        if self._states is None or state not in (*_ENDED, UNKNOWN):
            self._absent_since.pop(job, None)
            return False
        absent = self._polled - self._absent_since.setdefault(job, self._polled)
        return absent >= (_SECONDS_UNKNOWN if state == UNKNOWN else _SECONDS_ENDED)

    def _poll(self) -> dict[str, str] | None:
        """The accounts remember ended jobs, but only the queue is sure to know a requeued one."""
        accounts = _ask("sacct", "-o", "JobID,State,NodeList", "--parsable2", "-j", self._array)
        queue = _ask("squeue", "-h", "--array", "--states=all", "-o", "%i|%T", "-j", self._array)
        if queue is None:
            if not self._has_warned:
                _log.warning("squeue does not answer, so no job counts as lost until it does")
            self._has_warned = True
            return None
        found = SlurmInfoWatcher().read_info(accounts or "")
        found |= SlurmInfoWatcher().read_info(f"JobID|State\n{queue}")
        # sacct adds words and marks to a state, as in "CANCELLED by 1000" or "CANCELLED+".
        return {
            job: row.get("State", "").partition(" ")[0].rstrip("+") for job, row in found.items()
        }


def _ask(*command: str) -> str | None:
    """A command's output, or None if it failed. A cluster need not have every command."""
    try:
        answer = subprocess.run(command, capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    is_forgotten = "Invalid job id" in answer.stderr  # squeue forgets a job soon after its end
    return answer.stdout if answer.returncode == 0 or is_forgotten else None


def make_executor(cluster: str, options: Mapping[str, Any], folder: Path) -> submitit.Executor:
    """Reads `options` as Hydra's plugin does: what is not common to all belongs to the cluster."""
    common = submitit.AutoExecutor._valid_parameters()
    named = {k if k in common else f"{cluster}_{k}": v for k, v in options.items()}
    named.pop(f"{cluster}_submitit_folder", None)
    # With -P, no file in the working folder can take a library's place.
    named.setdefault(f"{cluster}_python", f"{shlex.quote(sys.executable)} -P")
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


def run_on_slurm(
    options: Mapping[str, Any],
    is_secret: bool,
    sweep: Path,
    requests: Sequence[JobRequest],
    on_end: OnEnd,
) -> None:
    """If the options may hold a secret, only Slurm keeps a copy of the batch script."""
    folder = _work_folder(options, sweep)
    executor = make_executor("slurm", options, folder)

    @functools.cache
    def array(number: int) -> list[RunningJob]:
        part = requests[number * _LARGEST_ARRAY :][:_LARGEST_ARRAY]
        try:
            with blame("hydra.launcher: Slurm took no job", RunError), submitting():
                jobs = executor.map_array(_Requeueing(None, 1), part)
        finally:
            if is_secret and "submitit_folder" not in options:
                for script in folder.glob("*.sh"):
                    script.unlink()
        states = JobStates(jobs[0].job_id.partition("_")[0])
        return [_SlurmJob(job, states) for job in jobs]

    def start(index: int, _request: JobRequest) -> RunningJob:
        return array(index // _LARGEST_ARRAY)[index % _LARGEST_ARRAY]

    with _without_pickles_afterwards(folder, options):
        supervise(requests, [functools.partial(start, i) for i in range(len(requests))], on_end)


def run_locally(
    allocations: Sequence[Allocation],
    options: Mapping[str, Any],
    sweep: Path,
    requests: Sequence[JobRequest],
    on_end: OnEnd,
) -> None:
    folder = _work_folder(options, sweep)
    executor = make_executor("local", options, folder)
    at_once = min(len(allocations), len(requests))

    def start(allocation: Allocation, request: JobRequest) -> RunningJob:
        with spawning():
            return _LocalJob(executor.submit(_Requeueing(allocation, at_once), request))

    with _without_pickles_afterwards(folder, options):
        supervise(requests, [functools.partial(start, each) for each in allocations], on_end)


@contextmanager
def _without_pickles_afterwards(folder: Path, options: Mapping[str, Any]) -> Iterator[None]:
    """A job's pickle holds the user's objects with all their texts, and people share sweeps."""
    try:
        yield
    finally:
        for pickle in () if "submitit_folder" in options else folder.glob("*_submitted.pkl"):
            pickle.unlink(missing_ok=True)


def _work_folder(options: Mapping[str, Any], sweep: Path) -> Path:
    """A new folder each time, because submitit unpickles what it finds there."""
    if "submitit_folder" in options:
        return Path(options["submitit_folder"])
    parent = sweep / SUBMITIT_FOLDER
    parent.mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))


class _Requeueing(submitit.helpers.Checkpointable):
    """Runs a job, which saves on Slurm's notice before submitit requeues it."""

    def __init__(self, allocation: Allocation | None, at_once: int) -> None:
        self.allocation, self.at_once = allocation, at_once

    def __call__(self, request: JobRequest) -> Failure | None:
        notice, noticed, working = submitit.JobEnvironment._usr_sig(), False, True

        def on_notice(_signum: int, _frame: object) -> None:
            nonlocal noticed
            noticed = True
            signal.raise_signal(signal.SIGTERM)  # The training loop puts this off until it saves.

        def on_sigterm(signum: int, _frame: object) -> None:
            if working:
                raise Interrupted(signum)

        with handling(signal.SIGTERM, on_sigterm), handling(notice, on_notice) as requeue:
            try:
                set_up_worker(self.allocation)
                return run_job(request, self.at_once)
            except Interrupted:
                working = False
            time.sleep(0 if noticed else _SECONDS_FOR_NOTICE)
            if noticed:
                requeue(notice, None)
            sys.exit(128 + signal.SIGTERM)  # It leaves no result, as Slurm itself may requeue it.


def _failure(job: submitit.Job[Failure | None], state: str) -> Failure | None:
    # Without a result, submitit would wait for as long as it believes the job to be alive.
    if job.paths.result_pickle.exists():
        try:
            return job.result()
        except UncompletedJobError as error:
            if "timed-out too many times" in str(error):
                return Failure("it ran out of time too often; raise hydra.launcher.timeout_min")
    return Failure(f"its process ended early ({state}); see {job.paths.stdout.parent}")


class _SlurmJob:
    def __init__(self, job: submitit.Job[Failure | None], states: JobStates) -> None:
        self._job, self._states, self._cancelled = job, states, False

    def done(self) -> bool:
        job = self._job
        return (
            self._cancelled or job.paths.result_pickle.exists() or self._states.is_over(job.job_id)
        )

    def failure(self) -> Failure | None:
        with suppress(OSError):  # Listing a folder makes NFS forget that a file was missing.
            next(self._job.paths.folder.iterdir(), None)
        return _failure(self._job, self._states.state(self._job.job_id))

    def stop(self) -> None:
        self._job.cancel(check=False)
        self._cancelled = True


class _LocalJob:
    def __init__(self, job: submitit.Job[Failure | None]) -> None:
        self._job = job

    def done(self) -> bool:
        return self._job.done()

    def failure(self) -> Failure | None:
        return _failure(self._job, self._job.state)

    def stop(self) -> None:
        """The job's controller passes SIGTERM on, whereas `cancel` leaves one second to save."""
        with suppress(ProcessLookupError):
            os.kill(int(self._job.job_id), signal.SIGTERM)
