"""Slurm's own rules: which options exclude each other, and when a job has ended."""

import logging
import math
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from submitit.slurm.slurm import SlurmInfoWatcher

from holdover.errors import UserError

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
