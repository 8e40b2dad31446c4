"""Results as text: for a terminal, Markdown, HTML, LaTeX with booktabs, and other programs."""

import csv
import io
import json
import math
import re
import unicodedata
from dataclasses import asdict, astuple, fields
from itertools import zip_longest
from typing import NamedTuple

from rich.bar import Bar
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from holdover.comparison.notes import SHARED, UNFINISHED, finding
from holdover.comparison.results import Result, ResultBlock
from holdover.comparison.run_log import group_by
from holdover.report import markup
from holdover.runs.metrics import is_time

_BAR_WIDTH, _LEAST_BAR, _LEAST_LABEL = 20, 6, 20
_GAP = 2
_BAR = 5  # The bar's column follows those that describe a group alone.

_SPECIAL = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        # At the start of a row, these would be read as an argument of the line break before it.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)
_ARROWS = {"better": r"$^\uparrow$", "worse": r"$^\downarrow$"}


class _Layout(NamedTuple):
    parts: list[range]  # the columns that follow the label, for each table of a block
    sizes: list[int]  # of each column, the label and the bar included
    width: int


def as_table(blocks: list[ResultBlock], notes: list[str], width: int) -> str:
    """A table for each block, with bars. Labels wrap to fit `width`, and numbers never do."""
    grids = [[_headings(block), *_cells(block)] for block in blocks]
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
        console.print(_title(block))
        bars = [Bar(1, 0, end) for end in _bar_lengths([r.mean for r in block.results])]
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
        return f"| {' | '.join(map(_escape_markdown, row))} |"

    paragraphs = []
    for block in blocks:
        header = _headings(block)
        rule = "|---|" + "--:|" * (len(header) - 1)
        paragraphs.append(f"**{_escape_markdown(_title(block))}**")
        paragraphs.append("\n".join([line(header), rule, *map(line, _cells(block))]))
        paragraphs.append(_escape_markdown(finding(block) or ""))
    return "\n\n".join(filter(None, paragraphs + [_escape_markdown(note) for note in notes])) + "\n"


def as_html(blocks: list[ResultBlock], notes: list[str]) -> str:
    pieces = []
    for block in blocks:
        header = _headings(block)
        pieces += [
            markup.heading(_title(block)),
            markup.table(header, _cells(block), "<".ljust(len(header), ">")),
            markup.lines(*filter(None, [finding(block)])),
        ]
    return "".join([*pieces, markup.lines(*notes)])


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


def _escape_markdown(text: str) -> str:
    """An underscore inside a word is not emphasis, and stays readable as it is."""
    return re.sub(r"[\\|*~`<\[$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def as_latex(blocks: list[ResultBlock], notes: list[str]) -> str:
    """One tabular for each value. With --per, it has a row a task and a column a group."""
    tables = []
    for same in group_by(blocks, lambda block: block.measure.name):
        has_tasks = same[0].task is not None
        is_uneven = len({block.measure.how for block in same}) > 1  # The tasks' budgets differ.
        titles = [_title(b, with_task=is_uneven) for b in (same if is_uneven else same[:1])]
        comments = [*titles, *filter(None, map(finding, same))]
        table = _tasks_by_groups(same) if has_tasks else _groups(same[0])
        tables.append("\n".join([*map(_comment, comments), *table]))
    return "\n\n".join(filter(None, [*tables, "\n".join(map(_comment, notes))])) + "\n"


def _escape_latex(text: str) -> str:
    """The text as LaTeX prints it, with no command and no dash ligature in it."""
    return re.sub(
        "[\u03b1-\u03c9ΓΔΘΛΞΠΣΦΨΩ]", _greek, re.sub("-(?=-)", "-{}", text.translate(_SPECIAL))
    )


def _greek(letter: re.Match[str]) -> str:
    """pdfLaTeX has Greek letters only as mathematics, where omicron is the Latin o."""
    name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
    return "o" if name == "omicron" else f"$\\{name.title() if letter[0].isupper() else name}$"


def _groups(block: ResultBlock) -> list[str]:
    rows = [[_escape_latex(label), *map(_number, rest)] for label, *rest in _cells(block)]
    return _tabular(list(map(_escape_latex, _headings(block))), [rows], _method([block]))


def _tasks_by_groups(blocks: list[ResultBlock]) -> list[str]:
    labels = list(dict.fromkeys(result.group for block in blocks for result in block.results))

    def row(block: ResultBlock) -> list[str]:
        found = dict.fromkeys(labels, "--")
        for result, (_, mean, interval, *_) in zip(block.results, _cells(block), strict=True):
            spread = f" {{\\scriptsize {_number(interval)}}}" if result.low is not None else ""
            marks = _ARROWS.get(result.verdict or "", "") + _escape_latex(_marks(result))
            found[result.group] = _number(mean) + marks + spread
        overall = f"All tasks (scaled {_headings(block)[1]})"
        return [_escape_latex(overall if block.tasks else str(block.task)), *found.values()]

    bodies = [list(map(row, same)) for same in group_by(blocks, lambda block: bool(block.tasks))]
    header = list(map(_escape_latex, [blocks[0].measure.name, *labels]))
    return _tabular(header, bodies, _method(blocks))


def _tabular(header: list[str], bodies: list[list[list[str]]], notes: list[str]) -> list[str]:
    lines = [f"\\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", _line(header)]
    for rows in bodies:
        lines += [r"\midrule", *map(_line, rows)]
    below = [
        _line([rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {note}}}"]) for note in notes
    ]
    return [*lines, r"\bottomrule", *below, r"\end{tabular}"]


def _method(blocks: list[ResultBlock]) -> list[str]:
    """The lines below a table. A paper's reader sees no comment, so they say what a number is."""
    results = [result for block in blocks for result in block.results]
    by_task = [result for block in blocks if not block.tasks for result in block.results]
    low, high = min(r.runs for r in by_task), max(r.runs for r in by_task)
    count = f"{low} to {high}" if low < high else str(low)
    unit = "run" if any(block.folds or block.measure.is_speed for block in blocks) else "seed"
    centre = "IQM" if results[0].statistic == "iqm" else "Mean"
    has_tasks = blocks[0].task is not None
    pooled = f"{centre} over {count} {unit}{'s' * (high > 1)}{' a task' * has_tasks}"
    titles = dict.fromkeys(_title(block, with_task=False) for block in blocks if not block.tasks)
    title = (
        next(iter(titles))
        if len(titles) == 1
        else f"{blocks[0].measure.name}, at each task's own budget"
    )
    has_interval = any(result.low is not None for result in results)
    notes = {
        _escape_latex(f"{title}."): True,
        pooled + r", with 95\% intervals in brackets" * has_interval + ".": True,
        r"$\uparrow$ Better and $\downarrow$ worse than the baseline.": has_tasks
        and any(result.verdict in _ARROWS for result in results),
        _escape_latex(f"{UNFINISHED} Has unfinished runs."): any(r.unfinished for r in results),
        _escape_latex(f"{SHARED} Timed on a shared machine."): any(r.shared for r in results),
    }
    return [note for note, applies in notes.items() if applies]


def _line(row: list[str]) -> str:
    return " & ".join(row) + r" \\"


def _number(cell: str) -> str:
    """One of our own cells, with a proper minus, times sign and interval."""
    if cell == "-":
        return "--"
    low, to, high = cell.replace("x", r"$\times$").replace("-", "$-$").partition(" to ")
    return f"[{low}, {high}]" if to else low


def _comment(text: str) -> str:
    return f"% {' '.join(text.split())}"


def _title(block: ResultBlock, *, with_task: bool = True) -> str:
    measure = block.measure
    name = f"{measure.name} in seconds" if is_time(measure.unit) else measure.name
    if block.tasks:
        name = f"All tasks: scaled {measure.name}"
    elif block.task and with_task:
        name = f"{block.task}: {name}"
    return f"{name}, {measure.how}" + " (lower is better)" * (measure.higher_is_better is False)


def _headings(block: ResultBlock) -> list[str]:
    centre = "IQM" if block.results[0].statistic == "iqm" else "mean"
    pooled = ["group", centre, "95% interval", "runs", "ratio"]
    is_judged = bool(block.baseline) and len(block.results) > 1
    return pooled + ["difference", "95% interval", "P(better)", "verdict"] * is_judged


def _cells(block: ResultBlock) -> list[list[str]]:
    """One row for each group, under the columns of `_headings`."""
    decimals = _decimals([result.mean for result in block.results if result.mean])
    if block.tasks and decimals is not None:  # Papers give scaled scores three decimals.
        decimals = max(decimals, 3)
    ratios = [result.ratio for result in block.results if result.ratio is not None]
    are_close = 0 < max((abs(ratio - 1) for ratio in ratios), default=0) < 0.05

    def number(value: float | None, sign: str = "") -> str:
        if value is None:
            return "-"
        is_long = decimals is None or abs(value) >= 1e12
        return f"{value:{sign}.2e}" if is_long else f"{value:{sign}z,.{decimals}f}"

    def interval(low: float | None, high: float | None) -> str:
        return "-" if low is None else f"{number(low)} to {number(high)}"

    def row(result: Result) -> list[str]:
        total = f" of {result.runs + result.left_out}" if result.left_out else ""
        pooled = [
            f"{result.group} {_marks(result)}".rstrip(),
            number(result.mean),
            interval(result.low, result.high),
            f"{result.runs}{total}",
            "-" if result.ratio is None else _times(result.ratio, 3 if are_close else 2),
        ]
        if result.group == block.baseline:
            return [*pooled, "", "", "", "baseline"]
        return [
            *pooled,
            number(result.difference, "+"),
            interval(result.difference_low, result.difference_high),
            "-" if result.probability_better is None else f"{result.probability_better:.2f}",
            result.verdict or "none",
        ]

    columns = len(_headings(block))
    return [row(result)[:columns] for result in block.results]


def _marks(result: Result) -> str:
    return UNFINISHED * bool(result.unfinished) + SHARED * bool(result.shared)


def _bar_lengths(means: list[float | None]) -> list[float]:
    """From 0 to 1. Negative means get no bars, which would make any gap between them look vast."""
    known = [mean or 0 for mean in means]
    return [mean / max(known) if min(known) >= 0 and mean else 0 for mean in known]


def _times(ratio: float, decimals: int) -> str:
    return f"{ratio:.{decimals}f}x" if ratio < 1e4 else f"{ratio:.0e}x"


def _decimals(means: list[float]) -> int | None:
    """Three digits of the smallest mean, or four of a share. None if it takes an exponent."""
    sizes = [abs(mean) for mean in means] or [1.0]
    if min(sizes) < 1e-4 or min(sizes) >= 1e12:
        return None
    decimals = max(0, 2 - math.floor(math.log10(min(sizes))))
    return max(decimals, 4) if max(sizes) <= 1 else decimals
