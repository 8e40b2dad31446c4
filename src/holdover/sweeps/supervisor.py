"""The loop that hands jobs to other processes, watches them and stops them."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from holdover.core.signals import deferred_signals, handling
from holdover.errors import Interrupted
from holdover.report.progress import say
from holdover.sweeps.job import Failure, JobRequest

_POLL_SECONDS = 0.2

OnEnd = Callable[[JobRequest, Failure | None], None]  # gets a job that ends, and why it failed
Launch = Callable[[Sequence[JobRequest], OnEnd], None]  # runs jobs until all have ended


class RunningJob(Protocol):
    def done(self) -> bool: ...

    def failure(self) -> Failure | None:
        """Why it failed, once it is done."""

    def stop(self) -> None:
        """Asks it to save and end. The supervisor asks again until it is done."""


Slot = Callable[[JobRequest], RunningJob]  # starts a job, and holds one job at a time


def supervise(
    requests: Sequence[JobRequest],
    slots: Sequence[Slot],
    on_end: OnEnd,
    poll: float = _POLL_SECONDS,
) -> None:
    """Keeps every slot busy. A signal makes the running jobs save, and then raises Interrupted."""
    waiting = deque(requests)
    busy: dict[int, tuple[JobRequest, RunningJob]] = {}
    with deferred_signals() as signals:
        try:
            while (waiting or busy) and not signals:
                for index, slot in enumerate(slots):
                    if waiting and index not in busy:
                        request = waiting.popleft()
                        busy[index] = request, slot(request)
                time.sleep(poll)
                for index, (request, running) in list(busy.items()):
                    if running.done() and not signals:
                        del busy[index]
                        on_end(request, running.failure())
        finally:
            _stop([running for _, running in busy.values()])
    if signals:
        raise Interrupted(signals[0])


def _stop(jobs: list[RunningJob]) -> None:
    if jobs:
        say("Asking the jobs to save and stop.")
    while jobs := [running for running in jobs if not running.done()]:
        for running in jobs:
            running.stop()
        time.sleep(_POLL_SECONDS)


@contextmanager
def spawning() -> Iterator[None]:
    """Prepares the processes that start in this block.

    They ignore Ctrl-C until they are able to save, and they do not import from the working
    folder, where a stray file could take a library's place.
    """
    was_set = "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    try:
        with handling(signal.SIGINT, signal.SIG_IGN):
            yield
    finally:
        if not was_set:
            del os.environ["PYTHONSAFEPATH"]
