"""The file of --scale: for each task, the scores that count as 0 and as 1."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from holdover.errors import UserError, printable, suggest
from holdover.formats.tables import fold, read_table


@dataclass(frozen=True)
class Scale:
    bounds: dict[str, tuple[float, float]]  # (low, high) by task

    def __call__(self, task: str, score: float) -> float:
        low, high = self.bounds[task]
        return (score - low) / (high - low)

    @property
    def reverses(self) -> bool:
        """Whether `high` lies below `low`, as it may for an error."""
        return any(high < low for low, high in self.bounds.values())


def read_scale(path: Path, per: str, tasks: Collection[str]) -> Scale:
    """Reads a table with the columns `low`, `high`, and one that names the task.

    Args:
        path: The file.
        per: The key of --per, which may be the heading of the tasks' column.
        tasks: Those that need a row. Other rows are ignored.
    """
    table = read_table(path, lambda cell: fold(cell) in ("low", "high", fold(per)), key="--scale")
    folded = [fold(heading) for heading in table.headings]
    if folded.count("low") != 1 or folded.count("high") != 1 or len(folded) < 3:
        raise UserError(f"--scale: {path} needs the columns {per}, low and high")
    wanted = {_plain(task): task for task in tasks}
    candidates = [at for at, name in enumerate(folded) if name not in ("low", "high")]
    column = max(candidates, key=lambda at: sum(_plain(r.cell(at)) in wanted for r in table.rows))
    headings = [table.headings[folded.index(name)] for name in ("low", "high")]
    bounds: dict[str, tuple[float, float]] = {}
    for row, numbers in zip(table.rows, table.numbers(headings), strict=True):
        if task := wanted.get(_plain(row.cell(column))):
            low, high = (numbers.get(heading, math.nan) for heading in headings)
            where = f"--scale: {path}, line {row.line}: {task}"
            if not math.isfinite(high - low) or high == low:
                raise UserError(f"{where} needs two different numbers as low and high")
            if bounds.setdefault(task, (low, high)) != (low, high):
                raise UserError(f"{where} has an earlier row with other numbers; delete one")
    if missing := [task for task in tasks if task not in bounds]:
        listed = [row.cell(column) for row in table.rows if _plain(row.cell(column)) not in wanted]
        hint = suggest(missing[0], listed) if listed else "add one"
        raise UserError(f"--scale: {path} has no row for {missing[0]}; {hint}")
    if len({high > low for low, high in bounds.values()}) > 1:
        raise UserError(f"--scale: in {path}, high lies above low for some tasks but not for all")
    return Scale(bounds)


def _plain(task: str) -> str:
    return " ".join(printable(task).casefold().split())
