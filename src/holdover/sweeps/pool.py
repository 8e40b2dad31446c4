"""`hydra/launcher=joblib`: workers that live for the whole sweep, and so keep their compiled code.

Each is a pool of its own, since a pool ends all of its workers when one of them dies.
"""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from holdover.errors import Interrupted
from holdover.sweeps.job import Order, attempt
from holdover.sweeps.shares import Share
from holdover.sweeps.slots import Ended, spawning, supervise


def run_in_pool(orders: Sequence[Order], shares: Sequence[Share], ended: Ended) -> None:
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(_Worker(share, len(shares)))) for share in shares]
        supervise(orders, [worker.begin for worker in workers], ended)


class _Worker:
    def __init__(self, share: Share, jobs: int) -> None:
        self._share, self._jobs = share, jobs
        self._pool: Any = None
        self._future: Any = None

    def begin(self, order: Order) -> "_Worker":
        self._pool = self._pool or ProcessPoolExecutor(
            max_workers=1,
            env=self._share.environment() | {"TERM": "dumb"},  # no progress bars in a log
            initializer=_settle,
            initargs=(self._share, os.getpid()),
        )
        self._log = order.path.with_name(f"{order.path.name}.log")
        try:
            with spawning():
                self._future = self._pool.submit(_work, order, self._jobs, self._log)
        except BrokenProcessPool:  # it died between two jobs
            self.close()
            return self.begin(order)
        return self

    def done(self) -> bool:
        return self._future.done()

    def cause(self) -> str | None:
        if (error := self._future.exception()) is None:
            return self._future.result()
        self.close()
        how = re.search(r"(?:SIG[A-Z]+|EXIT)\(-?\d+\)", str(error))
        return f"its process died of {how[0] if how else repr(error)}; see {self._log.name}"

    def stop(self) -> None:
        self._signal(signal.SIGTERM)

    def close(self) -> None:
        if self._pool is not None:
            if self._future and not self.done():  # a second Ctrl-C has said not to wait
                self._signal(signal.SIGKILL)
            self._pool.shutdown()
        self._pool = None

    def _signal(self, signum: int) -> None:
        for pid in list(self._pool._processes):
            with suppress(ProcessLookupError):
                os.kill(pid, signum)


def _settle(share: Share, driver: int) -> None:
    share.take()
    threading.Thread(target=_end_with, args=(driver,), daemon=True).start()


def _end_with(driver: int) -> None:
    """If the driver is killed, saves and ends, so that the run is free to be resumed."""
    while True:
        time.sleep(1)
        if os.getppid() != driver:
            os.kill(os.getpid(), signal.SIGTERM)


def _work(order: Order, jobs: int, log: Path) -> str | None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    try:
        return attempt(order, jobs)
    except Interrupted as stop:
        return str(stop)
    finally:
        sys.stdout.flush()
