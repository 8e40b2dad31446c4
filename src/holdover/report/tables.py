"""Aligned plain text, which survives a pipe and a narrow terminal."""

from collections.abc import Iterable, Sequence

from holdover.errors import printable


def table(rows: Iterable[Sequence[object]], align: str) -> str:
    """`align` has one of `<` and `>` for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True)).rstrip()
        for row in cells
    )
