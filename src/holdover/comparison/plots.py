"""Curves with 95% bands, against steps and against time."""

import io
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import NDArray

from holdover.comparison.groups import Group
from holdover.comparison.run import Run, step_axis
from holdover.comparison.statistics import estimate
from holdover.comparison.tables import SHARED, UNFINISHED
from holdover.errors import UserError, suggest
from holdover.runs.metrics import is_time

Array = NDArray[np.float64]

_POINTS = 60  # longer curves are averaged down to this many
_AXIS_LABELS = {
    "env_steps": "environment steps",
    "step": "optimiser updates",
    "epoch": "epochs",
    "total_time": "wall time (s)",
}


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Shows in a notebook without pyplot, which would keep every figure alive."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def draw(groups: list[Group], names: Sequence[str], against: str | None, *, iqm: bool) -> Figure:
    """A row of panels for each value: against steps, time, or both."""
    runs = [run for group in groups for run in group.runs]
    kinds = {"steps": step_axis(runs)}
    if any("total_time" in run.names for run in runs):
        kinds["time"] = "total_time"
    if against is not None and against not in kinds:
        raise UserError(f"cannot plot these runs against {against}; {suggest(against, kinds)}")
    columns = [kinds[against]] if against else list(kinds.values())
    width = 2 + 4.5 * len(columns)
    labels = [_label(group) for group in groups]
    across = max(1, min(len(groups), int(width * 13) // (max(map(len, labels)) + 8)))
    height = 3.1 * len(names) + 0.5 + 0.22 * -(-len(groups) // across)
    figure = _Figure(figsize=(width, height), dpi=120, layout="constrained")
    panels = figure.subplots(len(names), len(columns), squeeze=False, sharey="row")
    for row, name in zip(panels, names, strict=True):
        for panel, axis in zip(row, columns, strict=True):
            for index, group in enumerate(groups):
                _draw_group(panel, group.runs, name, axis, iqm, _style(index))
            _dress(panel, axis)
        _frame(row[0], runs, name)
        row[0].set_ylabel(f"{name} (s)" if is_time(name) else name, parse_math=False)
    handles = [Line2D([], [], **_style(index)) for index in range(len(groups))]
    legend = figure.legend(
        handles, labels, loc="outside upper center", ncols=across, frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.supxlabel(
        textwrap.fill(_caption(groups, iqm), int(width * 16)), fontsize=8, color="0.35"
    )
    return figure


def save(figure: Figure, path: Path) -> None:
    formats = figure.canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise UserError(f"--plot {path}: end the name in .png, .svg or .pdf")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    except OSError as error:
        raise UserError(f"--plot {path}: {error.strerror}; choose another file") from error


def band(runs: list[Run], name: str, axis: str, *, iqm: bool = False) -> Array:
    """Rows of (x, mean, low, high). Runs log at different x, so each is interpolated."""
    curves = {run: curve for run in runs if len(curve := _curve(run, name, axis))}
    if not curves:
        return np.empty((0, 4))
    # Finished runs set the range, so that one which stopped early does not cut the others short.
    leading = [curve for run, curve in curves.items() if run.finished]
    leading = leading or [max(curves.values(), key=len)]
    start, end = max(c[0, 0] for c in leading), min(c[-1, 0] for c in leading)
    if start >= end:  # such as a value that is logged once
        x, y = np.transpose([curve[-1] for curve in leading])
        return np.array([[x.mean(), *estimate(list(y), iqm=iqm)]], dtype=float)
    grid = np.unique(max(leading, key=len)[:, 0].clip(start, end))
    table = np.array(
        [np.interp(grid, c[:, 0], c[:, 1], left=np.nan, right=np.nan) for c in curves.values()]
    )
    pooled = [estimate(list(column[~np.isnan(column)]), iqm=iqm) for column in table.T]
    return np.column_stack([grid, np.array(pooled, dtype=float)])


def _curve(run: Run, name: str, axis: str) -> Array:
    pairs = [
        (x, row[name])
        for x, row in zip(run.along(axis), run.rows, strict=True)
        if name in row and x is not None
    ]
    points = np.array(pairs, dtype=float).reshape(-1, 2)
    points = points[np.isfinite(points).all(axis=1)]
    points = points[points[:, 0].argsort(kind="stable")]
    if len(points) <= _POINTS:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, _POINTS)])


def _draw_group(
    panel: Axes, runs: list[Run], name: str, axis: str, iqm: bool, style: dict[str, Any]
) -> None:
    if not len(points := band(runs, name, axis, iqm=iqm)):
        return
    x, mean, low, high = points.T
    panel.plot(x, mean, marker="o" if len(x) < 12 else "", markersize=3.5, **style)
    if len(x) == 1:
        panel.vlines(x, low, high, color=style["color"], alpha=0.5)
    elif len(runs) == 2:  # their band would be 13 times as wide as the gap between them
        for run in runs:
            panel.plot(*_curve(run, name, axis).T, linewidth=0.7, alpha=0.5, **style)
    else:
        panel.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _style(index: int) -> dict[str, Any]:
    dashes = ("-", "--", ":", "-.")
    return {"color": colormaps["tab10"](index % 10), "linestyle": dashes[index // 10 % 4]}


def _dress(panel: Axes, axis: str) -> None:
    panel.set_xlabel(_AXIS_LABELS[axis])
    panel.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=not is_time(axis)))
    if not is_time(axis):
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)


def _frame(panel: Axes, runs: list[Run], name: str) -> None:
    """Bands over a few seeds can dwarf the curves: shows no more than the runs themselves span."""
    curves = [_curve(run, name, step_axis([run]))[:, 1] for run in runs]
    values = np.concatenate(curves)
    if max(map(len, curves)) > 1 and (margin := 0.1 * np.ptp(values)):
        bottom, top = panel.get_ylim()
        panel.set_ylim(max(bottom, values.min() - margin), min(top, values.max() + margin))


def _label(group: Group) -> str:
    marks = UNFINISHED * any(not run.finished for run in group.runs)
    marks += SHARED * any(run.shared for run in group.runs)
    return textwrap.fill(f"{group.label} (n={len(group.runs)}) {marks}".rstrip(), 75)


def _caption(groups: list[Group], iqm: bool) -> str:
    runs = [run for group in groups for run in group.runs]
    parts = [f"{'IQM' if iqm else 'Mean'} over runs, with a 95% interval."]
    if any(len(group.runs) == 2 for group in groups):
        parts.append("A group of two shows both runs in place of a band.")
    if any(len(run.rows) > _POINTS for run in runs):
        parts.append(f"Long curves are averaged down to {_POINTS} points.")
    if any(not run.finished for run in runs):
        parts.append(f"{UNFINISHED} Has unfinished runs.")
    if any(run.shared for run in runs):
        parts.append(f"{SHARED} Timed on a shared machine.")
    return " ".join(parts)
