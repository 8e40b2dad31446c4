"""`hydra/launcher=submitit_slurm` and `submitit_local`: a process for each job, which requeues."""

import functools
import os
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
from submitit.core.utils import FailedJobError, UncompletedJobError

from holdover.errors import Interrupted, RunError, blame
from holdover.sweeps.job import Order, attempt
from holdover.sweeps.shares import Share
from holdover.sweeps.slots import Ended, Running, handling, spawning, supervise

_SECONDS_FOR_NOTICE = 2  # a pre-emption is SIGTERM and then the notice; a cancellation has none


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


def run_on_slurm(
    orders: Sequence[Order], options: Mapping[str, Any], sweep: Path, ended: Ended
) -> None:
    executor = make_executor("slurm", options, _work_folder(options, sweep))

    @functools.cache
    def array() -> dict[Path, Running]:
        with blame("hydra.launcher: Slurm took no job", RunError):
            jobs = executor.map_array(_Requeued(None, 1), orders)
        return {order.path: _Submitted(job) for order, job in zip(orders, jobs, strict=True)}

    supervise(orders, [lambda order: array()[order.path]] * len(orders), ended)


def run_locally(
    orders: Sequence[Order],
    shares: Sequence[Share],
    options: Mapping[str, Any],
    sweep: Path,
    ended: Ended,
) -> None:
    executor = make_executor("local", options, _work_folder(options, sweep))

    def begin(share: Share, order: Order) -> Running:
        with spawning():
            return _Local(executor.submit(_Requeued(share, len(shares)), order))

    supervise(orders, [functools.partial(begin, share) for share in shares], ended)


def _work_folder(options: Mapping[str, Any], sweep: Path) -> Path:
    """A new one each time, because submitit unpickles what it finds there."""
    if "submitit_folder" in options:
        return Path(options["submitit_folder"])
    (sweep / ".submitit").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=sweep / ".submitit"))


class _Requeued(submitit.helpers.Checkpointable):
    """On notice, submitit would requeue and exit at once. This lets the run save first."""

    def __init__(self, share: Share | None, jobs: int) -> None:
        self.share, self.jobs = share, jobs

    def __call__(self, order: Order) -> str | None:
        if self.share:
            self.share.take()
        notice, noticed, working = submitit.JobEnvironment._usr_sig(), False, True

        def on_notice(_signum: int, _frame: object) -> None:
            nonlocal noticed
            noticed = True
            signal.raise_signal(signal.SIGTERM)  # which the training loop puts off until it saves

        def on_sigterm(signum: int, _frame: object) -> None:
            if working:
                raise Interrupted(signum)

        with handling(signal.SIGTERM, on_sigterm), handling(notice, on_notice) as requeue:
            try:
                return attempt(order, self.jobs)
            except Interrupted:
                working = False
            time.sleep(0 if noticed else _SECONDS_FOR_NOTICE)
            if noticed:
                requeue(notice, None)
            sys.exit(128 + signal.SIGTERM)  # with no result, for Slurm itself may requeue it


class _Submitted:
    def __init__(self, job: submitit.Job[str | None]) -> None:
        self._job, self._cancelled = job, False

    def done(self) -> bool:
        return self._cancelled or self._job.done()

    def cause(self) -> str | None:
        try:
            return self._job.result()
        except (FailedJobError, UncompletedJobError) as error:
            if "timed-out too many times" in str(error):
                return "it ran out of time too often; raise hydra.launcher.timeout_min"
            return self._lost()

    def stop(self) -> None:
        self._job.cancel(check=False)
        self._cancelled = True

    def _lost(self) -> str:
        return f"its process ended early ({self._job.state}); see {self._job.paths.stdout.parent}"


class _Local(_Submitted):
    def cause(self) -> str | None:
        # On one machine, a result that is not there will not come.
        return super().cause() if self._job.paths.result_pickle.exists() else self._lost()

    def stop(self) -> None:
        """The job's controller passes SIGTERM on, whereas `cancel` leaves one second to save."""
        with suppress(ProcessLookupError):
            os.kill(int(self._job.job_id), signal.SIGTERM)
