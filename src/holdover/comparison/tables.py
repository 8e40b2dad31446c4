"""Results as text: for a terminal, for Markdown, and for other programs."""

import csv
import io
import json
import re
from dataclasses import asdict, astuple, fields
from itertools import zip_longest
from typing import NamedTuple

from rich.bar import Bar
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from holdover.comparison import cells
from holdover.comparison.notes import finding
from holdover.comparison.results import Result, ResultBlock

_BAR_WIDTH, _LEAST_BAR, _LEAST_LABEL = 20, 6, 20
_GAP = 2
_BAR = cells.POOLED  # The bar's column follows those that describe a group alone.


class _Layout(NamedTuple):
    parts: list[range]  # the columns that follow the label, for each table of a block
    sizes: list[int]  # of each column, the label and the bar included
    width: int


def as_table(blocks: list[ResultBlock], notes: list[str], width: int) -> str:
    """A table for each block, with bars. Labels wrap to fit `width`, and numbers never do."""
    grids = [[cells.header(block), *cells.rows(block)] for block in blocks]
    layout = _layout([row for grid in grids for row in grid], width)
    text = io.StringIO()
    console = Console(
        file=text,
        width=layout.width,
        color_system=None,
        force_jupyter=False,
        markup=False,
        emoji=False,
        highlight=False,
    )
    for block, (header, *rows) in zip(blocks, grids, strict=True):
        console.print(cells.title(block))
        bars = [Bar(1, 0, end) for end in cells.bar_lengths([r.mean for r in block.results])]
        headings = [*header[:_BAR], "", *header[_BAR:]]
        lines: list[list[str | Bar]] = [
            [*row[:_BAR], bar, *row[_BAR:]] for row, bar in zip(rows, bars, strict=True)
        ]
        for part in layout.parts:
            columns = [column for column in part if column < len(headings)]
            table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False)
            table.add_column(headings[0], width=layout.sizes[0], overflow="fold")
            for column in columns:
                table.add_column(headings[column], width=layout.sizes[column], justify="right")
            for line in lines:
                table.add_row(line[0], *(line[column] for column in columns))
            if columns:
                console.print(table)
        if sentence := finding(block):
            console.print(sentence)
        console.print()
    console.print(*notes, sep="\n")
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines()) + "\n"


def as_markdown(blocks: list[ResultBlock], notes: list[str]) -> str:
    def line(row: list[str]) -> str:
        return f"| {' | '.join(map(_escape, row))} |"

    paragraphs = []
    for block in blocks:
        header = cells.header(block)
        rule = "|---|" + "--:|" * (len(header) - 1)
        paragraphs.append(f"**{_escape(cells.title(block))}**")
        paragraphs.append("\n".join([line(header), rule, *map(line, cells.rows(block))]))
        paragraphs.append(_escape(finding(block) or ""))
    return "\n\n".join(filter(None, paragraphs + [_escape(note) for note in notes])) + "\n"


def as_csv(results: list[Result]) -> str:
    def inert(cell: object) -> object:
        """A spreadsheet would run a name that starts like a formula."""
        formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if formula else cell

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in fields(Result))
    writer.writerows(map(inert, astuple(result)) for result in results)
    return text.getvalue()


def as_json(results: list[Result]) -> str:
    return json.dumps([asdict(result) for result in results], indent=2) + "\n"


def _layout(rows: list[list[str]], width: int) -> _Layout:
    """Where the differences do not fit beside the means, they get a table of their own below."""
    sizes = [max(map(cell_len, column)) for column in zip_longest(*rows, fillvalue="")]
    sizes.insert(_BAR, _LEAST_BAR)
    label = sizes[0]

    def taken(part: range) -> int:
        return sum(sizes[column] + _GAP for column in part)

    parts = [range(1, len(sizes))]
    if min(label, _LEAST_LABEL) + taken(parts[0]) > width:
        parts = [range(1, _BAR + 1), range(_BAR + 1, len(sizes))]
    sizes[0] = min(label, max(width - max(map(taken, parts)), _LEAST_LABEL))
    sizes[_BAR] = min(_BAR_WIDTH, _LEAST_BAR + max(width - sizes[0] - taken(parts[0]), 0))
    return _Layout(parts, sizes, max(width, sizes[0] + max(map(taken, parts))))


def _escape(text: str) -> str:
    """An underscore inside a word is not emphasis, and stays readable as it is."""
    return re.sub(r"[\\|*~`<\[$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
