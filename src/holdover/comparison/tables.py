"""Results as text: for a terminal, for Markdown, and for other programs."""

import csv
import io
import json
import math
import re
from dataclasses import asdict, astuple, dataclass, fields

from rich.bar import Bar
from rich.console import Console
from rich.table import Table

from holdover.comparison.measures import REDUCTIONS, Measure, Result
from holdover.runs.metrics import is_time, lower_is_better

UNFINISHED, SHARED = "*", "~"
_BAR_WIDTH = 20


@dataclass(frozen=True)
class Section:
    measure: Measure
    results: list[Result]

    @property
    def title(self) -> str:
        name, reduce, unit = self.measure.name, self.measure.reduce, self.measure.unit
        title = f"{name} in seconds" if is_time(unit) else name
        if reduce == "reach":
            return f"{title}, over the runs that got there (lower is better)"
        title = f"{title}, {REDUCTIONS[reduce]}"
        return f"{title} (lower is better)" if lower_is_better(name) else title

    @property
    def header(self) -> list[str]:
        centre = "IQM" if any(result.statistic == "iqm" for result in self.results) else "mean"
        return ["group", centre, "95% interval", "runs", "ratio"]

    def cells(self) -> list[list[str]]:
        decimals = _decimals([result.mean for result in self.results if result.mean])

        ratios = [result.ratio for result in self.results if result.ratio is not None]
        close = 0 < max((abs(ratio - 1) for ratio in ratios), default=0) < 0.05

        def number(value: float | None) -> str:
            if value is None:
                return "-"
            return f"{value:.2e}" if decimals is None else f"{value:z,.{decimals}f}"

        def row(result: Result) -> list[str]:
            total = f" of {result.runs + result.left_out}" if result.left_out else ""
            marks = UNFINISHED * bool(result.unfinished) + SHARED * bool(result.shared)
            return [
                f"{result.group} {marks}".rstrip(),
                number(result.mean),
                "-" if result.low is None else f"{number(result.low)} to {number(result.high)}",
                f"{result.runs}{total}",
                "-" if result.ratio is None else f"{result.ratio:.{3 if close else 2}f}x",
            ]

        return [row(result) for result in self.results]


def as_table(sections: list[Section], notes: list[str], width: int) -> str:
    """A table a value, with bars from zero. Labels wrap to fit; numbers never do."""
    cells = [section.cells() for section in sections]
    rows = [row for section in cells for row in section] + [sections[0].header]
    label, *numbers = (max(map(len, column)) for column in zip(*rows, strict=True))
    room = width - sum(numbers) - 2 * (len(numbers) + 1)
    bar = min(_BAR_WIDTH, max(room - label, _BAR_WIDTH // 3))
    label = min(label, max(room - bar, _BAR_WIDTH))
    text = io.StringIO()
    console = Console(
        file=text,
        width=max(width, width - room + label + bar),
        color_system=None,
        force_jupyter=False,
        markup=False,
        emoji=False,
    )
    for section, section_rows in zip(sections, cells, strict=True):
        table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False)
        table.add_column(section.header[0], width=label, overflow="fold")
        for heading, size in zip(section.header[1:], numbers, strict=True):
            table.add_column(heading, width=size, justify="right")
        table.add_column(width=bar)
        means = [result.mean or 0.0 for result in section.results]
        left, right = min(0, *means), max(0, *means)
        for row, mean in zip(section_rows, means, strict=True):
            table.add_row(*row, Bar(right - left or 1, min(mean, 0) - left, max(mean, 0) - left))
        console.print(section.title, table, "", sep="\n")
    console.print(*notes, sep="\n")
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines()) + "\n"


def as_markdown(sections: list[Section], notes: list[str]) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(map(_escape, cells))} |"

    blocks = []
    for section in sections:
        rule = "|---|" + "--:|" * (len(section.header) - 1)
        blocks.append(f"**{_escape(section.title)}**")
        blocks.append("\n".join([line(section.header), rule, *map(line, section.cells())]))
    return "\n\n".join(blocks + [_escape(note) for note in notes]) + "\n"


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


def _decimals(means: list[float]) -> int | None:
    """Three digits of the smallest mean, or four of a share; None where it takes an exponent."""
    sizes = [abs(mean) for mean in means] or [1.0]
    if min(sizes) < 1e-4 or max(sizes) >= 1e12:
        return None
    decimals = max(0, 2 - math.floor(math.log10(min(sizes))))
    return max(decimals, 4) if max(sizes) <= 1 else decimals


def _escape(text: str) -> str:
    """An underscore inside a word is not emphasis, and stays readable as it is."""
    return re.sub(r"[\\|*~`<\[$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
