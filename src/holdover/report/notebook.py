"""Whether a notebook is running this code, and what its stop button does to training."""

import signal
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from holdover.errors import Interrupted

P = ParamSpec("P")
Folder = TypeVar("Folder")

_stops: list[Interrupted] = []  # what has stopped training in the cell that is running


def is_notebook() -> bool:
    return "ipykernel" in sys.modules and hasattr(_shell(), "kernel")


def interruptible(train: Callable[P, Folder]) -> Callable[P, Folder]:
    """In a notebook, makes an interrupted `train` return the folder that it has saved.

    The cell goes on, so that `run = ...` is assigned. The user still means to stop, so a loop in
    that cell trains nothing more, and the cells that are queued behind it do not run.
    """

    def call(*arguments: P.args, **named: P.kwargs) -> Folder:
        if _stops:
            raise KeyboardInterrupt("this cell was interrupted, so it trains nothing more")
        try:
            return train(*arguments, **named)
        except Interrupted as stop:
            if not (is_notebook() and stop.signum == signal.SIGINT and stop.saved):
                raise
            _stops.append(Interrupted(stop.signum))  # Its traceback would hold on to the arrays.
            _shell().events.register("post_run_cell", _end_cell)
            return stop.saved

    return call


def _end_cell(result: Any) -> None:
    """A kernel drops its queue after a cell whose result holds an error."""
    _shell().events.unregister("post_run_cell", _end_cell)
    if result is not None and result.success:
        result.error_in_exec = _stops[0]
    _stops.clear()


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython()
