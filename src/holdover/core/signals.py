"""Ctrl-C and SIGTERM: put off until a run's state can be saved, and never lost in a sweep."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from holdover.errors import Interrupted

# For this many seconds a repeat counts as the same signal. GNU's `timeout` sends SIGTERM twice.
_ECHO_SECONDS = {int(signal.SIGINT): 0.0, int(signal.SIGTERM): 0.1}
_SECONDS_TO_RESEND = 0.2


def bear_repeats() -> None:
    """For a sweep's worker, which gets SIGTERM again and again. Its driver ends it if it hangs."""
    _ECHO_SECONDS[signal.SIGTERM] = math.inf


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that gains each signal as it arrives. A repeated one raises at once."""
    received: list[int] = []
    first_at: dict[int, float] = {}

    def note(signum: int, _frame: object) -> None:
        now = time.monotonic()
        # The caller may add another process's signals to the list, and those repeat nothing here.
        if signum in first_at and now - first_at[signum] >= _ECHO_SECONDS[signum]:
            raise Interrupted(signum)
        first_at.setdefault(signum, now)
        received.append(signum)

    with handling(signal.SIGINT, note), handling(signal.SIGTERM, note):
        yield received


@contextmanager
def handling(signum: int, handler: Any) -> Iterator[Any]:
    """Installs a signal handler for the block, and yields the one that it has replaced."""
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield None
        return
    previous = signal.signal(signum, handler)
    try:
        yield previous
    finally:
        signal.signal(signum, signal.SIG_DFL if previous is None else previous)


@contextmanager
def stopping_on_signals() -> Iterator[Callable[[], None]]:
    """Makes Ctrl-C and SIGTERM raise Interrupted. Yields a function that raises it if one has come.

    Python drops what is raised inside a finaliser or a callback of the garbage collector, of which
    JAX has one. So a signal that lands there is sent again.
    """
    received: list[int] = []
    timers: list[threading.Timer] = []

    def check() -> None:
        if received:
            raise Interrupted(received[0])

    def interrupt(signum: int, _frame: object) -> None:
        received.append(signum)
        check()

    def send_again(dropped: Any) -> None:
        if isinstance(dropped.exc_value, Interrupted):
            timers.append(threading.Timer(_SECONDS_TO_RESEND, signal.raise_signal, received[:1]))
            timers[-1].start()
        else:
            hook(dropped)

    hook, sys.unraisablehook = sys.unraisablehook, send_again
    with handling(signal.SIGINT, interrupt), handling(signal.SIGTERM, interrupt):
        try:
            yield check
            check()
        finally:
            sys.unraisablehook = hook
            for timer in timers:
                timer.cancel()
