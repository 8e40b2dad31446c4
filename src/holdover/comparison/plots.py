"""The figure of a comparison: its panels of curves and profiles, its legend and its caption."""

import io
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from holdover.comparison import curves
from holdover.comparison.curves import POINTS, Band
from holdover.comparison.groups import Group, tasks_of
from holdover.comparison.notes import SHARED, UNFINISHED
from holdover.comparison.options import Scale
from holdover.comparison.results import ResultBlock
from holdover.comparison.run_log import step_axis
from holdover.comparison.statistics import FEWEST_FOR_IQM, Array
from holdover.errors import UserError, suggest
from holdover.report.outputs import check_outputs, writing
from holdover.runs.metrics import is_time

_AXIS_LABELS = {
    "env_steps": "environment steps",
    "step": "optimiser updates",
    "epoch": "epochs",
    "total_time": "wall time (s)",
}
_FEW_POINTS = 12  # Shorter curves get a marker at each point.

BANDS = {
    "ci": ", with a 95% interval",
    "std": ", plus and minus one standard deviation",
    "sem": ", plus and minus one standard error",
    "range": ", with the lowest and the highest run",
    "runs": ", with each run as a thin line",
    "none": "",
}
_MOST_PANELS = 200


def style(index: int) -> dict[str, Any]:
    dashes = ("-", "--", ":", "-.")
    return {"color": colormaps["tab10"](index % 10), "linestyle": dashes[index // 10 % 4]}


@dataclass(frozen=True)
class Painter:
    """Draws the groups into panels, each group always in its own style."""

    groups: list[Group]
    iqm: bool
    band: Band
    log: bool

    def task(self, panel: Axes, name: str, higher: bool, task: str | None, axis: str) -> bool:
        """Draws one value on one task, and returns whether a diverged run leaves the frame."""
        cells = [group.by_task.get(task, []) for group in self.groups]
        singles = [list(filter(len, (curves.curve(r, name, axis) for r in runs))) for runs in cells]
        self._label_axes(panel, axis)
        if not any(singles):
            return False
        values = [[points[:, 1] for points in each] for each in singles if each]
        everything = np.concatenate([each for group in values for each in group])
        low, high = everything.min(), everything.max()
        if not self.log:
            low, high = curves.usual_range(values, higher)
        for index, (runs, each) in enumerate(zip(cells, singles, strict=True)):
            points = curves.pooled(runs, name, axis, iqm=self.iqm, band=self.band)
            has_diverged = any(c[:, 1].min() < low or c[:, 1].max() > high for c in each)
            # The interval of two runs would be 13 times as wide as the gap between them.
            is_pair = self.band == "ci" and len(each) == 2 and len(points) > 1
            shows_runs = len(each) > 1 and (self.band == "runs" or has_diverged or is_pair)
            self._line(panel, points, index, with_band=not shows_runs)
            for single in each if shows_runs else ():
                marker = "." * (len(single) == 1)
                panel.plot(*single.T, linewidth=0.7, alpha=0.5, marker=marker, **style(index))
        is_cut = low > everything.min() or high < everything.max()
        if self.log:
            _use_log_scale(panel, everything)
        if is_cut or any(len(each) > 1 for group in values for each in group):
            _frame(panel, low, high)
        return bool(is_cut)

    def all_tasks(self, panel: Axes, block: ResultBlock, scale: Scale, axis: str) -> None:
        """The scaled score over all tasks, with its 95% interval."""
        name, drawn = block.measure.source, []
        for index, group in enumerate(self.groups):
            by_task = {task: group.by_task.get(task, []) for task in block.tasks}
            points = curves.pooled_over_tasks(by_task, name, axis, scale, iqm=self.iqm)
            self._line(panel, points, index, with_band=True)
            drawn += [[points[:, 1]]] * bool(len(points))
        self._label_axes(panel, axis)
        if drawn:
            everything = np.concatenate([each for (each,) in drawn])
            low, high = curves.usual_range(drawn, block.measure.higher_is_better is not False)
            if self.log:
                _use_log_scale(panel, everything)
            elif low > everything.min() or high < everything.max():
                _frame(panel, low, high)

    def profile(self, panel: Axes, block: ResultBlock) -> None:
        """For each threshold, the share of runs whose scaled score lies above it."""
        samples = enumerate(block.samples.get(group.label, []) for group in self.groups)
        strata = {index: tasks for index, tasks in samples if tasks and all(tasks)}
        if strata:
            runs_alone = [
                [np.array([s]) for task in each for s in task.values()] for each in strata.values()
            ]
            low, high = curves.usual_range(runs_alone, block.measure.higher_is_better is not False)
            margin = 0.03 * (high - low) or 0.1
            thresholds = np.linspace(min(0, low - margin), high + margin, 400)
            for index, tasks in strata.items():
                shares = curves.profile(tasks, thresholds)
                panel.step(thresholds, shares, where="post", **style(index))
        panel.set(ylim=(-0.02, 1.02), xlabel="scaled score τ", ylabel="share of runs above τ")
        _lighten(panel)

    def _line(self, panel: Axes, points: Array, index: int, *, with_band: bool) -> None:
        if not len(points):
            return
        x, centre, low, high = points.T
        panel.plot(x, centre, marker="o" * (len(x) < _FEW_POINTS), markersize=3.5, **style(index))
        if with_band and self.band not in ("none", "runs"):
            color = style(index)["color"]
            if len(x) == 1:
                panel.vlines(x, low, high, color=color, alpha=0.5)
            else:
                panel.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)

    def _label_axes(self, panel: Axes, axis: str) -> None:
        # Only in Holdover's own logs is a step known to be an update.
        is_vague = axis == "step" and any(run.foreign for g in self.groups for run in g.runs)
        panel.set_xlabel("steps" if is_vague else _AXIS_LABELS[axis])
        panel.xaxis.set_major_locator(
            MaxNLocator(6, steps=[1, 2, 5, 10], integer=not is_time(axis))
        )
        if not is_time(axis):
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        _lighten(panel)


def _lighten(panel: Axes) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)


def _use_log_scale(panel: Axes, values: Array) -> None:
    """Zero and negative values get a symmetric logarithm, so that they are not lost."""
    if values.min() > 0:
        panel.set_yscale("log")
    elif values.any():
        panel.set_yscale("symlog", linthresh=float(np.quantile(np.abs(values[values != 0]), 0.05)))


def _frame(panel: Axes, low: float, high: float) -> None:
    """Limits the y axis to what the runs span, since bands over a few seeds can dwarf that."""
    to_screen = panel.yaxis.get_transform()
    start, end = to_screen.transform(np.array([low, high]))
    margin = 0.1 * (end - start or abs(end) or 1)
    lowest, highest = to_screen.inverted().transform(np.array([start - margin, end + margin]))
    bottom, top = panel.get_ylim()
    panel.set_ylim(max(bottom, lowest), min(top, highest))


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Shows in a notebook without pyplot, which would keep every figure alive."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def draw(
    painter: Painter,
    blocks: list[ResultBlock],
    values: Mapping[str, tuple[str, bool]],
    scale: Scale | None,
    against: str | None,
) -> Figure:
    """A row of panels for each value or, with tasks, a panel for each value and task.

    Args:
        painter: The groups, and how to draw them.
        blocks: The tables, of which the one over all tasks gets two panels.
        values: For each logged name, its label and whether higher is better.
        scale: That of the block over all tasks.
        against: "steps" or "time". By default it is both, or steps alone if there are tasks.
    """
    groups, tasks = painter.groups, tasks_of(painter.groups)
    axes = _axes(groups, against or ("steps" if tasks != [None] else None))
    overall = next((block for block in blocks if block.tasks), None)
    count = len(tasks) * len(axes) + 2 * bool(overall)
    if count * len(values) > _MOST_PANELS:
        raise UserError(f"a figure holds {_MOST_PANELS} panels; --select fewer tasks or values")
    across = count if count <= 4 else 3 if count in (5, 6, 9) else 4 if count <= 16 else 6
    width = 2 + 4.5 * across if tasks == [None] else 1 + 3.3 * across
    counts = [count - 2 * bool(overall and name != overall.measure.source) for name in values]
    heights = [-(-each // across) for each in counts]
    figure = _Figure(dpi=120, layout="constrained")
    legend_rows = _add_legend(figure, groups, width)
    row_height = 3.1 if tasks == [None] else 2.7
    figure.set_size_inches(width, row_height * sum(heights) + 0.5 + 0.22 * legend_rows)
    grid = figure.add_gridspec(sum(heights), across)
    is_cut = False
    for index, (name, (label, higher)) in enumerate(values.items()):
        first = sum(heights[:index]) * across
        panels = [figure.add_subplot(grid[first + at]) for at in range(counts[index])]
        places = [(task, axis) for task in tasks for axis in axes]
        for at, (panel, (task, axis)) in enumerate(zip(panels, places, strict=False)):
            is_cut |= painter.task(panel, name, higher, task, axis)
            unit = " (s)" * is_time(name)
            _name(panel, task or "", f"{label}{unit}" if at % across == 0 else "")
        if len(axes) == 2:
            panels[1].sharey(panels[0])
        if overall and scale and name == overall.measure.source:
            painter.all_tasks(panels[-2], overall, scale, axes[0])
            _name(panels[-2], "All tasks", f"scaled {label}")
            painter.profile(panels[-1], overall)
            panels[-1].set_title("Performance profile", fontsize=10)
    caption = textwrap.fill(_caption(painter, is_cut, bool(overall)), int(width * 16))
    figure.supxlabel(caption, fontsize=8, color="0.35")
    return figure


def check_plot(path: Path) -> None:
    """Refuses a `path` that cannot be written. Call it before the runs are read."""
    others = (f".{kind}" for kind in FigureCanvasBase.get_supported_filetypes())
    check_outputs([path], "--plot", (".png", ".svg", ".pdf", *others))


def save(figure: Figure, path: Path) -> None:
    check_plot(path)
    with writing(path) as draft:
        figure.savefig(draft)


def _axes(groups: list[Group], against: str | None) -> list[str]:
    runs = [run for group in groups for run in group.runs]
    kinds = {"steps": step_axis(runs)}
    if any("total_time" in run.names for run in runs):
        kinds["time"] = "total_time"
    if against is not None and against not in kinds:
        raise UserError(f"cannot plot these runs against {against}; {suggest(against, kinds)}")
    return [kinds[against]] if against else list(kinds.values())


def _name(panel: Axes, title: str, y_label: str) -> None:
    """A user's names stay text, even between dollar signs."""
    panel.set_title(textwrap.fill(title, 38), fontsize=10, parse_math=False)
    panel.set_ylabel(y_label, parse_math=False)


def _add_legend(figure: Figure, groups: list[Group], width: float) -> int:
    """Returns the number of rows that the legend takes."""
    labels = [_label(group) for group in groups]
    across = max(1, min(len(groups), int(width * 13) // (max(map(len, labels)) + 8)))
    handles = [Line2D([], [], **style(index)) for index in range(len(groups))]
    legend = figure.legend(
        handles, labels, loc="outside upper center", ncols=across, frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return -(-len(groups) // across)


def _label(group: Group) -> str:
    marks = UNFINISHED * any(not run.finished for run in group.runs)
    marks += SHARED * any(run.shared for run in group.runs)
    sizes = sorted({len(runs) for runs in group.by_task.values()})
    count = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
    return textwrap.fill(f"{group.label} (n={count}) {marks}".rstrip(), 75)


def _caption(painter: Painter, is_cut: bool, has_overall: bool) -> str:
    cells = [runs for group in painter.groups for runs in group.by_task.values()]
    runs = [run for cell in cells for run in cell]
    has_two_bands = has_overall and painter.band not in ("ci", "none", "runs")
    has_pair = painter.band == "ci" and any(len(cell) == 2 for cell in cells)
    has_too_few = painter.iqm and painter.band == "ci" and min(map(len, cells)) < FEWEST_FOR_IQM
    sentences = {
        f"{'IQM' if painter.iqm else 'Mean'} over runs{BANDS[painter.band]}.": True,
        "Over all tasks, the band is a 95% interval.": has_two_bands,
        f"The IQM of fewer than {FEWEST_FOR_IQM} runs has no band.": has_too_few,
        "A group of two shows both runs in place of a band.": has_pair,
        "A run that diverged leaves the frame, and its group shows each run.": is_cut,
        f"Long curves are averaged down to {POINTS} points.": any(
            len(run.rows) > POINTS for run in runs
        ),
        f"{UNFINISHED} Has unfinished runs.": any(not run.finished for run in runs),
        f"{SHARED} Timed on a shared machine.": any(run.shared for run in runs),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)
