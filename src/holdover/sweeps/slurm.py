"""Slurm's commands and its rules. Only the queue is asked, since a cluster may keep no accounts."""

import logging
import math
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from holdover.errors import UserError

# sbatch accepts one option of each group. The first is the one for which we have a default.
_EXCLUSIVE = (("mem_gb", "mem", "mem_per_cpu", "mem_per_gpu"), ("cpus_per_task", "cpus_per_gpu"))
# A driver that is itself a Slurm job has these, and they would be taken for its jobs' own.
_INHERITED = ("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_EXECUTOR", "SUBMITIT_FOLDER")
_TO_REACH_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_FILTERS = ("SQUEUE_", "SCANCEL_")  # A user's defaults for these commands could hide a job.

UNKNOWN = "UNKNOWN"
# The ends for which a job is not to blame, and then all ends. In any other state, such as
# SUSPENDED, CONFIGURING or REQUEUE_HOLD, a job may still run.
TAKEN_AWAY = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "NODE_FAIL", "PREEMPTED", UNKNOWN)
ENDED = (*TAKEN_AWAY, "COMPLETED", "FAILED", "OUT_OF_MEMORY", "TIMEOUT")
# A job counts as over only after this long: Slurm may still requeue it or be slow to list it,
# and a shared file system may be slow to show its result.
_SECONDS_ENDED, _SECONDS_UNKNOWN = 15, 60
_SHORTEST_POLL, _LONGEST_POLL = 2, 60
_FIELDS = "JobArrayID:|,State:|,Reason:|,PreemptTime:|,Command:"

_log = logging.getLogger(__name__)


class Entry(NamedTuple):
    """A job in the queue, which lists it for a few minutes after its end too."""

    state: str
    is_out_of_time: bool
    is_preempted: bool
    script: Path


def queue(job: str | None = None) -> dict[str, Entry] | None:
    """One job, or all of this user's, by id. It is None if Slurm does not answer."""
    which = f"--jobs={job}" if job else f"--user={os.getuid()}"
    everything = "--all", "--array", "--states=all"
    answer = ask("squeue", "--noheader", *everything, which, f"--Format={_FIELDS}")
    if answer is None:
        return None
    rows = (line.split("|", 4) for line in answer.splitlines() if line.count("|") >= 4)
    return {
        name: Entry(state, reason == "TimeLimit", preempted not in ("N/A", "None"), Path(script))
        for name, state, reason, preempted, script in rows
    }


def ask(*command: str) -> str | None:
    """The output of one of Slurm's commands, or None if it failed."""
    env = {key: value for key, value in os.environ.items() if not key.startswith(_FILTERS)}
    # In a session of its own, it does not get the Ctrl-C that is meant for the sweep.
    answer = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=env, start_new_session=True
    )
    return None if answer.returncode else answer.stdout


class JobStates:
    """The states of the user's jobs. It asks Slurm less often the longer it has watched."""

    def __init__(self) -> None:
        self._began, self._polled = time.monotonic(), -math.inf
        self._queue: dict[str, Entry] | None = {}
        self._last_seen: dict[str, str] = {}
        self._absent_since: dict[str, float] = {}

    def state(self, job: str) -> str:
        """It remembers how a job has ended when the queue has forgotten it."""
        if self._queue and job in self._queue:
            self._last_seen[job] = self._queue[job].state
        elif self._last_seen.get(job) not in ENDED:
            return UNKNOWN
        return self._last_seen[job]

    def is_over(self, job: str) -> bool:
        """Whether Slurm has said for long enough that the job has ended, or has not known it."""
        now = time.monotonic()
        pause = min(max((now - self._began) / 4, _SHORTEST_POLL), _LONGEST_POLL)
        if now - self._polled > pause:
            before, self._queue, self._polled = self._queue, queue(), now
            if self._queue is None and before is not None:
                _log.warning("squeue does not answer, so no job counts as lost until it does")
        state = self.state(job)
        if self._queue is None or state not in ENDED:
            self._absent_since.pop(job, None)
            return False
        absent = self._polled - self._absent_since.setdefault(job, self._polled)
        return absent >= (_SECONDS_UNKNOWN if state == UNKNOWN else _SECONDS_ENDED)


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
    keys = [key for key in os.environ if key.startswith(_INHERITED) and key not in _TO_REACH_SLURM]
    hidden = {key: os.environ.pop(key) for key in keys}
    try:
        yield
    finally:
        os.environ.update(hidden)
