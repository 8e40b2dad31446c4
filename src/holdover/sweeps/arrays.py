"""`hydra/launcher=submitit_slurm`: submits jobs in arrays, and watches them.

The jobs need no driver. A later one finds them in Slurm's queue, which names each job's batch
script, and beside that script is the list of the array's runs. So it believes no job id and opens
no pickle that a shared sweep might bring along.
"""

import json
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from submitit.core.utils import JobPaths

from holdover.core.signals import deferred_signals
from holdover.errors import Interrupted, RunError, blame
from holdover.report.progress import say
from holdover.runs.folder import RunFolder
from holdover.sweeps import slurm
from holdover.sweeps.cluster import (
    Requeueing,
    failure_of,
    make_executor,
    remove_pickles,
    remove_strays,
    work_folder,
)
from holdover.sweeps.job import JobRequest
from holdover.sweeps.plan import has_finished
from holdover.sweeps.supervisor import OnEnd

_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize
_POLL_SECONDS = 0.5
_SECONDS_IN_SILENCE, _MINUTES_TO_END = 10, 5  # for a job that should be leaving the queue
_RUNS = "holdover-runs.json"

Jobs = dict[Path, JobPaths]  # by the folder of the run that each trains


def run_on_slurm(
    options: Mapping[str, Any],
    is_secret: bool,
    sweep: Path,
    requests: Sequence[JobRequest],
    on_end: OnEnd,
) -> None:
    """Submits the jobs that Slurm does not have yet, and waits for all.

    Only Ctrl-C and SIGTERM cancel them. After an error here, as when the terminal is gone, they
    go on. If the options may hold a secret, only Slurm keeps a copy of the batch script.
    """
    waiting = {request.path: request for request in requests}
    jobs = {run: job for run, job in _queued(sweep).items() if run in waiting}
    if jobs:
        say(f"Slurm still has {len(jobs)} of them from an earlier command.")
    for request in requests:  # One may have finished just before the look at the queue.
        run = RunFolder(request.path, request.trust)
        if request.path not in jobs and has_finished(run, request.config):
            on_end(waiting.pop(request.path), None)
    new = [request for run, request in waiting.items() if run not in jobs]
    with deferred_signals() as signals:
        while new and not signals:
            jobs |= _submit(new[:_LARGEST_ARRAY], options, is_secret, sweep)
            del new[:_LARGEST_ARRAY]
        folders, states = {job.folder for job in jobs.values()}, slurm.JobStates()
        while jobs and not signals:
            time.sleep(_POLL_SECONDS)
            # Listing a folder also makes NFS forget that a file was missing.
            results = {path for folder in folders for path in folder.glob("*_result.pkl")}
            for path, job in list(jobs.items()):
                if job.result_pickle in results or states.is_over(str(job.job_id)):
                    failure = failure_of(jobs.pop(path), states.state(str(job.job_id)))
                    on_end(waiting[path], failure)
        _cancel(jobs.values())
    remove_pickles(sweep, *folders)
    if signals:
        raise Interrupted(signals[0])


def withdraw(sweep: Path) -> None:
    """Makes the jobs that Slurm still has for this folder save and end."""
    jobs = _queued(sweep).values()
    _cancel(jobs)
    remove_pickles(sweep, *{job.folder for job in jobs})


def _submit(
    requests: Sequence[JobRequest], options: Mapping[str, Any], is_secret: bool, sweep: Path
) -> Jobs:
    folder = work_folder(options, sweep)
    (folder / _RUNS).write_text(json.dumps([str(request.path) for request in requests]))
    try:
        with blame("hydra.launcher: Slurm took no job", RunError), slurm.submitting():
            array = make_executor("slurm", options, folder).map_array(Requeueing(), requests)
    except RunError:
        shutil.rmtree(folder)
        raise
    finally:
        for script in folder.glob("*.sh") if is_secret else ():
            script.unlink()
    return {request.path: job.paths for request, job in zip(requests, array, strict=True)}


def _queued(sweep: Path) -> Jobs:
    """The jobs that may still train in this folder. It clears away those that never could.

    One that is COMPLETING may have been cancelled or requeued, which shows only afterwards.
    """
    wait = _Wait()
    while True:
        queue = slurm.queue()
        if queue is None:
            raise RunError("squeue does not answer, so it is unknown which jobs Slurm has already")
        lists = {folder: _runs_in(folder) for folder in {x.script.parent for x in queue.values()}}
        lists = {key: runs for key, runs in lists.items() if runs and runs[0].is_relative_to(sweep)}
        jobs, orphans = {}, []
        for name, entry in queue.items():
            job = JobPaths(entry.script.parent, name)
            if entry.script.parent not in lists or entry.state in slurm.ENDED:
                continue
            if job.submitted_pickle.exists():
                jobs[lists[entry.script.parent][int(name.partition("_")[2] or 0)]] = job
            elif not job.result_pickle.exists():  # Its driver was killed just as it submitted.
                orphans.append(name)
        if orphans:  # Without a pickle they touch no run, so nothing need wait for their end.
            slurm.ask("scancel", *orphans)
        remove_strays(sweep, *lists)
        names = [str(job.job_id) for job in jobs.values()]
        if not (completing := [name for name in names if queue[name].state == "COMPLETING"]):
            return jobs
        wait.pause(completing, "COMPLETING")


def _runs_in(folder: Path) -> list[Path]:
    """There are none beside another program's script, and `srun` lists a mere command."""
    with suppress(OSError):
        if folder.is_absolute():
            return list(map(Path, json.loads((folder / _RUNS).read_text())))
    return []


def _cancel(jobs: Collection[JobPaths]) -> None:
    """It asks until they have left the queue, since one may be queueing itself again just now."""
    names = [str(job.job_id) for job in jobs]
    if names:
        say("Asking the jobs to save and stop.")
    wait, why = _Wait(), "cancelled"
    while names:
        slurm.ask("scancel", *names)
        wait.pause(names, why)
        queue = slurm.queue()
        why = "squeue does not answer" if queue is None else "cancelled"
        if queue is not None:
            names = [x for x in names if x in queue and queue[x].state not in slurm.ENDED]


class _Wait:
    """A wait for jobs to end, which names them if it is long, and gives up in the end."""

    def __init__(self) -> None:
        self._began, self._has_spoken = time.monotonic(), False

    def pause(self, names: Sequence[str], why: str) -> None:
        seconds = time.monotonic() - self._began
        which = f"job {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1)
        if seconds > 60 * _MINUTES_TO_END:
            raise RunError(
                f"Slurm's {which} did not end in {_MINUTES_TO_END} minutes ({why}); "
                "look at `squeue`, and resume once no job of this sweep is ending"
            )
        if seconds > _SECONDS_IN_SILENCE and not self._has_spoken:
            say(f"Waiting up to {_MINUTES_TO_END} minutes for Slurm's {which} to end ({why}).")
            self._has_spoken = True
        time.sleep(2)
