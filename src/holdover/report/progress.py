"""Progress: a bar with an ETA on a terminal and in a notebook, and plain lines anywhere else."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from time import monotonic

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from holdover.errors import printable
from holdover.report import markup
from holdover.report.notebook import is_notebook

# There is one console, so that a line printed while a bar is showing lands above the bar.
_console = Console(
    stderr="ipykernel" not in sys.modules,  # A notebook paints standard error red.
    force_jupyter=False,
    markup=False,
    highlight=False,
    emoji=False,
)
_quiet = ContextVar("quiet", default=False)
_SECONDS_BETWEEN_FRAMES = 0.5

# A bar that opens while another is showing, as a job's does in a sweep, becomes a row below it.
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeElapsedColumn(),
    TextColumn("ETA"),
    TimeRemainingColumn(),
    console=_console,
    transient=True,
    redirect_stdout=False,
    refresh_per_second=1 / _SECONDS_BETWEEN_FRAMES,
    speed_estimate_period=3600,
)
_in_notebook: list["_NotebookBars"] = []


def say(line: str) -> None:
    if not _quiet.get():
        _console.print("\n".join(map(printable, line.split("\n"))), soft_wrap=True)


@contextmanager
def quiet_in_a_notebook() -> Iterator[None]:
    """Says nothing in the block while a notebook shows bars, which the lines would scroll away.

    What the block has put below the bars goes when it ends.
    """
    token = _quiet.set(bool(_in_notebook))
    try:
        yield
    finally:
        _quiet.reset(token)
        show_below_bars("", str)


@contextmanager
def progress_bar(
    label: str, total: float, done: int = 0, *, in_a_notebook: bool = False
) -> Iterator[Callable[[float], None]]:
    """Yields a function that moves the bar on by an amount. It shows on a terminal."""
    is_first, task = not _bars.tasks, _bars.add_task(label, total=total, completed=done)

    def move(amount: float) -> None:
        _bars.advance(task, amount)
        for bars in _in_notebook:
            bars.refresh()

    with ExitStack() as stack:
        stack.callback(_bars.remove_task, task)
        # A notebook's kernel sets FORCE_COLOR, for which rich would take it for a terminal.
        if is_first and _console.is_interactive and _console.file.isatty():
            stack.enter_context(_bars)
        elif is_first and in_a_notebook and is_notebook():
            _in_notebook.append(_NotebookBars())
            stack.callback(lambda: _in_notebook.pop().close())
        yield move


def show_below_bars(line: str, picture: Callable[[], str]) -> bool:
    """Puts a line and some HTML below a notebook's bars, and returns whether there are any.

    `picture` is called only if a frame is due before the next one takes its place.
    """
    for bars in _in_notebook:
        bars.line, bars.picture = line, functools.cache(picture)
    return bool(_in_notebook)


class _NotebookBars:
    """Plain HTML that is updated in place, because rich's own bars need ipywidgets there."""

    def __init__(self) -> None:
        self.line = ""
        self.picture: Callable[[], str] = str
        display = importlib.import_module("IPython.display").display
        self._output = display(self._frame(_bars.tasks), raw=True, display_id=True)
        self._shown = monotonic()

    def refresh(self) -> None:
        if monotonic() - self._shown >= _SECONDS_BETWEEN_FRAMES:
            self._output.update(self._frame(_bars.tasks), raw=True)
            self._shown = monotonic()

    def close(self) -> None:
        """The bars go, and what is below them stays."""
        self._output.update(self._frame([]), raw=True)

    def _frame(self, tasks: list[Task]) -> dict[str, str]:
        texts, rows = [], []
        for task in tasks:
            left = "" if task.time_remaining is None else f", ETA {duration(task.time_remaining)}"
            texts.append(f"{task.description} {task.percentage:.0f}%{left}")
            rows.append(markup.bar(task.completed, task.total, texts[-1]))
        if self.line:
            texts.append(printable(self.line))
            rows += [markup.lines(self.line), self.picture()]
        return {"text/plain": "\n".join(texts), "text/html": markup.block(*rows)}


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{seconds / 60:.1f} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
