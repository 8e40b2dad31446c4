"""Results as LaTeX tables for a paper. They need the package booktabs."""

import re
import unicodedata

from holdover.comparison import cells
from holdover.comparison.notes import finding
from holdover.comparison.results import ResultBlock
from holdover.comparison.run_log import buckets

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


def as_latex(blocks: list[ResultBlock], notes: list[str]) -> str:
    """One tabular for each value. With --per, it has a row a task and a column a group."""
    tables = []
    for same in buckets(blocks, lambda block: block.measure.name):
        has_tasks = same[0].task is not None
        is_uneven = len({block.measure.how for block in same}) > 1  # The tasks' budgets differ.
        titles = [cells.title(b, with_task=is_uneven) for b in (same if is_uneven else same[:1])]
        comments = [*titles, *filter(None, map(finding, same))]
        if has_tasks:
            comments.append("Brackets hold 95% intervals; up is better and down is worse.")
        table = _tasks_by_groups(same) if has_tasks else _groups(same[0])
        tables.append("\n".join([*map(_comment, comments), *table]))
    return "\n\n".join(filter(None, [*tables, "\n".join(map(_comment, notes))])) + "\n"


def escape(text: str) -> str:
    """The text as LaTeX prints it, with no command and no dash ligature in it."""
    return re.sub(
        "[\u03b1-\u03c9ΓΔΘΛΞΠΣΦΨΩ]", _greek, re.sub("-(?=-)", "-{}", text.translate(_SPECIAL))
    )


def _greek(letter: re.Match[str]) -> str:
    """pdfLaTeX has Greek letters only as mathematics, where omicron is the Latin o."""
    name = unicodedata.name(letter[0]).split()[-1].lower().replace("lamda", "lambda")
    return "o" if name == "omicron" else f"$\\{name.title() if letter[0].isupper() else name}$"


def _groups(block: ResultBlock) -> list[str]:
    rows = [[escape(label), *map(_number, rest)] for label, *rest in cells.rows(block)]
    return _tabular([escape(heading) for heading in cells.header(block)], [rows])


def _tasks_by_groups(blocks: list[ResultBlock]) -> list[str]:
    labels = list(dict.fromkeys(result.group for block in blocks for result in block.results))

    def row(block: ResultBlock) -> list[str]:
        found = dict.fromkeys(labels, "--")
        for result, (_, mean, interval, *_) in zip(block.results, cells.rows(block), strict=True):
            spread = f" {{\\scriptsize {_number(interval)}}}" if result.low is not None else ""
            marks = _ARROWS.get(result.verdict or "", "") + escape(cells.marks(result))
            found[result.group] = _number(mean) + marks + spread
        overall = f"All tasks (scaled {cells.header(block)[1]})"
        return [escape(overall if block.tasks else str(block.task)), *found.values()]

    bodies = [list(map(row, same)) for same in buckets(blocks, lambda block: bool(block.tasks))]
    return _tabular([escape(blocks[0].measure.name), *map(escape, labels)], bodies)


def _tabular(header: list[str], bodies: list[list[list[str]]]) -> list[str]:
    lines = [f"\\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", _line(header)]
    for rows in bodies:
        lines += [r"\midrule", *map(_line, rows)]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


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
