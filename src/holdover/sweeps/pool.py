"""`hydra/launcher=joblib`: workers that live for the whole sweep, and so keep their compiled code.

Each worker is a pool of its own, since a pool ends all of its workers when one of them dies.
This is the only module that uses joblib, whose private `_processes` it needs to signal a worker.
"""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, Self

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from holdover.errors import Interrupted
from holdover.sweeps.job import Allocation, Failure, JobRequest, run_job, set_up_worker
from holdover.sweeps.plan import log_of
from holdover.sweeps.supervisor import Launch, OnEnd, spawning, supervise


@contextmanager
def worker_pool(allocations: Sequence[Allocation]) -> Iterator[Launch]:
    """One worker for each allocation. A worker starts with its first job."""
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(_Worker(each))) for each in allocations]

        def launch(requests: Sequence[JobRequest], on_end: OnEnd) -> None:
            at_once = min(len(workers), len(requests))
            slots = [partial(worker.start, at_once) for worker in workers]
            supervise(requests, slots, on_end, poll=0.01)  # Asking is free, and a job may be short.

        yield launch


class _Worker:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._pool: Any = None
        self._future: Any = None

    def start(self, at_once: int, request: JobRequest) -> Self:
        self._pool = self._pool or ProcessPoolExecutor(
            max_workers=1,
            env=self._allocation.environment() | {"TERM": "dumb"},  # a log needs no progress bars
            initializer=_initialize,
            initargs=(self._allocation, os.getpid()),
        )
        self._log = log_of(request.path)
        try:
            with spawning():
                self._future = self._pool.submit(_work, request, at_once)
        except BrokenProcessPool:  # The worker died between two jobs.
            self.close()
            return self.start(at_once, request)
        return self

    def done(self) -> bool:
        return self._future.done()

    def failure(self) -> Failure | None:
        if (error := self._future.exception()) is None:
            return self._future.result()
        self.close()
        how = re.search(r"(?:SIG[A-Z]+|EXIT)\(-?\d+\)", str(error))
        why = f"its process died of {how[0] if how else repr(error)}; see {self._log.name}"
        return Failure.of(error)._replace(why=why)

    def stop(self) -> None:
        self._signal(signal.SIGTERM)

    def close(self) -> None:
        if self._pool is not None:
            if self._future and not self.done():  # A second Ctrl-C has said not to wait.
                self._signal(signal.SIGKILL)
            self._pool.shutdown()
        self._pool = None

    def _signal(self, signum: int) -> None:
        for pid in list(self._pool._processes):
            with suppress(ProcessLookupError):
                os.kill(pid, signum)


def _initialize(allocation: Allocation, driver: int) -> None:
    set_up_worker(allocation)
    threading.Thread(target=_end_with, args=(driver,), daemon=True).start()


def _end_with(driver: int) -> None:
    """If the driver is killed, saves and ends, so that the run is free to be resumed."""
    while True:
        time.sleep(1)
        if os.getppid() != driver:
            os.kill(os.getpid(), signal.SIGTERM)


def _work(request: JobRequest, at_once: int) -> Failure | None:
    request.path.parent.mkdir(parents=True, exist_ok=True)
    with log_of(request.path).open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    try:
        return run_job(request, at_once)
    except Interrupted as stop:
        return Failure.of(stop)
    finally:
        sys.stdout.flush()
