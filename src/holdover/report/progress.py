"""What the terminal shows: progress on standard error, and tables of aligned plain text."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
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

_NUMBER_OR_BLANK = re.compile(r"[-+]?[\d.,]*(e[-+]?\d+)?%?")
_BLOCK_SECONDS = 0.5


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


def table(rows: Iterable[Sequence[object]], align: str) -> str:
    """`align` has one of `<` and `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(_line(row, align, widths) for row in cells)


def streamed_table(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """The text of a table, in blocks of lines as its rows arrive.

    A column is as wide as its widest cell so far, and is aligned right if it ends in a number.
    """
    widths: list[int] = []
    for block in _blocks([printable(cell) for cell in row] for row in rows):
        columns = list(zip(*block, strict=True))
        before = widths or [0] * len(columns)
        widths = [max(w, *map(len, column)) for w, column in zip(before, columns, strict=True)]
        align = "".join(">" if _NUMBER_OR_BLANK.fullmatch(cell) else "<" for cell in block[-1])
        yield "".join(_line(row, align, widths) + "\n" for row in block)


def _blocks(rows: Iterable[list[str]]) -> Iterator[list[list[str]]]:
    """Groups the rows that arrive close together. Those before an error are still given."""
    block: list[list[str]] = []
    due = None
    try:
        for row in rows:
            block.append(row)
            due = due or time.monotonic() + _BLOCK_SECONDS
            if time.monotonic() >= due:
                yield block
                block, due = [], time.monotonic() + _BLOCK_SECONDS
    except Exception:
        if block:
            yield block
        raise
    if block:
        yield block


def _line(row: Sequence[str], align: str, widths: Sequence[int]) -> str:
    return "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True)).rstrip()
