"""The loop that hands jobs to other processes, watches them and stops them."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from holdover.core.signals import deferred_signals
from holdover.errors import Interrupted
from holdover.report.progress import say
from holdover.sweeps.job import Order

_POLL_SECONDS = 0.2

Ended = Callable[[Order, str | None], None]  # is told of each job, and why it failed


class Running(Protocol):
    def done(self) -> bool: ...

    def cause(self) -> str | None:
        """Why it failed, once it is done."""

    def stop(self) -> None:
        """Asks it to save and end. Called again until it is done."""


Slot = Callable[[Order], Running]  # holds one job at a time


def supervise(orders: Sequence[Order], slots: Sequence[Slot], ended: Ended) -> None:
    waiting = deque(orders)
    busy: dict[int, tuple[Order, Running]] = {}
    with deferred_signals() as signals:
        try:
            while (waiting or busy) and not signals:
                for index, slot in enumerate(slots):
                    if waiting and index not in busy:
                        order = waiting.popleft()
                        busy[index] = order, slot(order)
                time.sleep(_POLL_SECONDS)
                for index, (order, running) in list(busy.items()):
                    if running.done() and not signals:
                        del busy[index]
                        ended(order, running.cause())
        finally:
            _stop([running for _, running in busy.values()])
    if signals:
        raise Interrupted(signals[0])


@contextmanager
def handling(signum: int, handler: Any) -> Iterator[Any]:
    """Yields the handler that it has replaced."""
    previous = signal.signal(signum, handler)
    try:
        yield previous
    finally:
        signal.signal(signum, previous)


def interrupt(signum: int, _frame: object) -> None:
    raise Interrupted(signum)


def _stop(jobs: list[Running]) -> None:
    if jobs:
        say("Asking the jobs to save and stop.")
    while jobs := [running for running in jobs if not running.done()]:
        for running in jobs:
            running.stop()
        time.sleep(_POLL_SECONDS)


@contextmanager
def spawning() -> Iterator[None]:
    """A process that starts in this block leaves Ctrl-C to the driver until it can save.

    Nor does `python -m` let a file in the working folder take a library's place in it.
    """
    was_set = "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    try:
        with handling(signal.SIGINT, signal.SIG_IGN):
            yield
    finally:
        if not was_set:
            del os.environ["PYTHONSAFEPATH"]
