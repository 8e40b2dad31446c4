"""Aligned plain text, which survives a pipe and a narrow terminal."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence

from holdover.errors import printable

_NUMBER_OR_BLANK = re.compile(r"[-+]?[\d.,]*(e[-+]?\d+)?%?")
_BLOCK_SECONDS = 0.5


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
