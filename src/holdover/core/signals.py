"""Ctrl-C and SIGTERM, put off until the state can be saved."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from holdover.errors import Interrupted

# For this many seconds a repeat counts as the same signal. GNU's `timeout` sends SIGTERM twice.
_ECHO_SECONDS = {int(signal.SIGINT): 0.0, int(signal.SIGTERM): 0.1}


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
        if signum in received and now - first_at[signum] >= _ECHO_SECONDS[signum]:
            raise Interrupted(signum)
        first_at.setdefault(signum, now)
        received.append(signum)

    on_main_thread = threading.current_thread() is threading.main_thread()
    signums = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {signum: signal.signal(signum, note) for signum in signums}
    try:
        yield received
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, signal.SIG_DFL if handler is None else handler)
