"""A block's title and its numbers as text, for the tables that people read."""

import math

from holdover.comparison.notes import SHARED, UNFINISHED
from holdover.comparison.results import Result, ResultBlock
from holdover.runs.metrics import is_time

POOLED = 5  # This many columns describe a group alone, and the rest compare it with the baseline.


def title(block: ResultBlock, *, with_task: bool = True) -> str:
    measure = block.measure
    name = f"{measure.name} in seconds" if is_time(measure.unit) else measure.name
    if block.tasks:
        name = f"All tasks: scaled {measure.name}"
    elif block.task and with_task:
        name = f"{block.task}: {name}"
    return f"{name}, {measure.how}" + " (lower is better)" * (measure.higher_is_better is False)


def header(block: ResultBlock) -> list[str]:
    centre = "IQM" if block.results[0].statistic == "iqm" else "mean"
    pooled = ["group", centre, "95% interval", "runs", "ratio"]
    is_judged = bool(block.baseline) and len(block.results) > 1
    return pooled + ["difference", "95% interval", "P(better)", "verdict"] * is_judged


def rows(block: ResultBlock) -> list[list[str]]:
    """One row for each group, under the columns of `header`."""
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
            f"{result.group} {marks(result)}".rstrip(),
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

    columns = len(header(block))
    return [row(result)[:columns] for result in block.results]


def marks(result: Result) -> str:
    return UNFINISHED * bool(result.unfinished) + SHARED * bool(result.shared)


def bar_lengths(means: list[float | None]) -> list[float]:
    """From 0 to 1, and the longer the higher the mean, even if it is negative."""
    known = [mean for mean in means if mean is not None]
    low, high = min(known, default=0), max(known, default=0)
    floor = low - 0.1 * (high - low or 1) if low < 0 else 0
    return [0 if mean is None else (mean - floor) / (high - floor or 1) for mean in means]


def _times(ratio: float, decimals: int) -> str:
    return f"{ratio:.{decimals}f}x" if ratio < 1e4 else f"{ratio:.0e}x"


def _decimals(means: list[float]) -> int | None:
    """Three digits of the smallest mean, or four of a share. None if it takes an exponent."""
    sizes = [abs(mean) for mean in means] or [1.0]
    if min(sizes) < 1e-4 or min(sizes) >= 1e12:
        return None
    decimals = max(0, 2 - math.floor(math.log10(min(sizes))))
    return max(decimals, 4) if max(sizes) <= 1 else decimals
