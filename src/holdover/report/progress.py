"""Progress on standard error: a bar with an ETA on a terminal, plain lines anywhere else."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from holdover.errors import printable

# There is one console, so that a line printed while a bar is showing lands above the bar.
_console = Console(
    stderr="ipykernel" not in sys.modules,  # A notebook paints standard error red.
    force_jupyter=False,
    markup=False,
    highlight=False,
    emoji=False,
)


def say(line: str) -> None:
    _console.print("\n".join(map(printable, line.split("\n"))), soft_wrap=True)


@contextmanager
def progress_bar(label: str, total: float, done: int = 0) -> Iterator[Callable[[float], None]]:
    """Yields a function that moves the bar on by an amount. Shows nothing off a terminal."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("ETA"),
        TimeRemainingColumn(),
        console=_console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=120,
    )
    task = bar.add_task(label, total=total, completed=done)
    # A notebook's kernel sets FORCE_COLOR, for which rich would take it for a terminal.
    if _console.is_interactive and _console.file.isatty():
        with bar:
            yield lambda amount: bar.advance(task, amount)
    else:
        yield lambda amount: None


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{seconds / 60:.1f} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
