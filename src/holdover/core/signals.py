"""Ctrl-C and SIGTERM, put off until the state can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from holdover.errors import Interrupted


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that gains each signal as it arrives. A second Ctrl-C raises at once."""
    received: list[int] = []

    def note(signum: int, _frame: object) -> None:
        if signum == signal.SIGINT and signal.SIGINT in received:
            raise Interrupted(signum)
        received.append(signum)

    on_main_thread = threading.current_thread() is threading.main_thread()
    signums = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {signum: signal.signal(signum, note) for signum in signums}
    try:
        yield received
    finally:
        for signum, handler in previous.items():
            signal.signal(signum, signal.SIG_DFL if handler is None else handler)
