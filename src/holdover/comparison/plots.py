"""The figure of a comparison: its panels of curves and profiles, its legend and its caption."""

import importlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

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
from holdover.comparison.options import Scale
from holdover.comparison.results import ResultBlock
from holdover.comparison.run_log import step_axis
from holdover.comparison.statistics import FEWEST_FOR_IQM, Array
from holdover.errors import UserError, suggest
from holdover.report import markup
from holdover.report.lettering import inches, wrapped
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
_KEY_WIDTH = 0.7  # in inches: a legend's sample of a line, and the gaps around it
_DPI_IN_A_NOTEBOOK = 90


def style(index: int) -> dict[str, Any]:
    dashes = ("-", "--", ":", "-.")
    return {"color": colormaps["tab10"](index % 10), "linestyle": dashes[index // 10 % 4]}


class Span(NamedTuple):
    """The heights that a panel must show, and whether a diverged run lies beyond them."""

    low: float
    high: float
    is_cut: bool


@dataclass(frozen=True)
class Painter:
    """Draws the groups into panels, each group always in its own style."""

    groups: list[Group]
    iqm: bool
    band: Band
    log: bool
    remarks: dict[str, None] = field(default_factory=dict)  # for the caption, on what it has drawn

    def task(
        self, panel: Axes, name: str, higher: bool, task: str | None, axis: str
    ) -> Span | None:
        """Draws one value on one task."""
        cells = [group.by_task.get(task, []) for group in self.groups]
        singles = [list(filter(len, (curves.curve(r, name, axis) for r in runs))) for runs in cells]
        pooled = [curves.pooled(runs, name, axis, iqm=self.iqm, band=self.band) for runs in cells]
        self._label_axes(panel, axis)
        if (is_time(name) or is_time(axis)) and any(run.shared for runs in cells for run in runs):
            self.remarks["Times were taken while other jobs shared the machine."] = None
        return self._curves(panel, pooled, singles, higher)

    def all_tasks(self, panel: Axes, block: ResultBlock, scale: Scale, axis: str) -> Span | None:
        """The scaled score over all tasks, with its 95% interval."""
        name, pooled = block.measure.source, []
        for group in self.groups:
            by_task = {task: group.by_task.get(task, []) for task in block.tasks}
            pooled.append(curves.pooled_over_tasks(by_task, name, axis, scale, iqm=self.iqm))
        singles = [[points[:, :2]] if len(points) else [] for points in pooled]
        self._label_axes(panel, axis)
        return self._curves(panel, pooled, singles, block.measure.higher_is_better is not False)

    def _curves(
        self, panel: Axes, pooled: list[Array], singles: list[list[Array]], higher: bool
    ) -> Span | None:
        """Each group's line, with its whole band or else with the single curves that it pools."""
        values = [[points[:, 1] for points in each] for each in singles if each]
        if not values:
            return None
        everything = np.concatenate([each for group in values for each in group])
        low, high = everything.min(), everything.max()
        if self.log:
            _use_log_scale(panel, everything)
        else:
            low, high = curves.usual_range(values, higher)
        heights = [low, high]
        for index, (points, each) in enumerate(zip(pooled, singles, strict=True)):
            if not len(points):
                continue
            x, centre, *_ = points.T
            marker = "o" * (len(x) < _FEW_POINTS)
            panel.plot(x, centre, marker=marker, markersize=3.5, **style(index))
            why = self._why_no_band(panel, points, each, low, high)
            if why:
                self.remarks[why] = None
            if why or self.band == "runs":
                for single in each if len(each) > 1 else ():
                    marker = "." * (len(single) == 1)
                    panel.plot(*single.T, linewidth=0.7, alpha=0.5, marker=marker, **style(index))
            elif self.band != "none":
                _shade(panel, points, style(index)["color"])
                heights += list(points[:, 2:].flat)
        is_cut = low > everything.min() or high < everything.max()
        return Span(np.nanmin(heights), np.nanmax(heights), bool(is_cut))

    def _why_no_band(
        self, panel: Axes, points: Array, singles: list[Array], low: float, high: float
    ) -> str | None:
        """The caption's sentence, if the band would leave the axes or flatten the other curves."""
        if any(each[:, 1].min() < low or each[:, 1].max() > high for each in singles):
            return "A run that diverged leaves the frame, and its group shows each run."
        if self.band in ("runs", "none"):
            return None
        # The interval of two runs would be 13 times as wide as the gap between them.
        if self.band == "ci" and len(singles) == 2:
            return "A group of two shows both runs in place of a band."
        if panel.get_yscale() == "log" and (points[:, 2] <= 0).any():
            return "A group whose band would reach zero on the logarithmic axis shows each run."
        return None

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


def _shade(panel: Axes, points: Array, color: Any) -> None:
    x, _, low, high = points.T
    if len(x) == 1:
        panel.vlines(x, low, high, color=color, alpha=0.5)
    else:
        panel.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)


def _lighten(panel: Axes) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)


def _use_log_scale(panel: Axes, values: Array) -> None:
    """Zero and negative values get a symmetric logarithm, so that they are not lost."""
    if values.min() > 0:
        panel.set_yscale("log")
    elif values.any():
        panel.set_yscale("symlog", linthresh=float(np.quantile(np.abs(values[values != 0]), 0.05)))


def _frame(panels: Sequence[Axes], spans: Sequence[Span | None]) -> None:
    """Gives the panels one y axis, which holds every band and leaves out what has diverged."""
    for panel in panels[1:]:
        panel.sharey(panels[0])
    drawn = [span for span in spans if span]
    if any(span.is_cut for span in drawn):
        low, high = min(span.low for span in drawn), max(span.high for span in drawn)
        margin = 0.05 * (high - low or abs(high) or 1)
        panels[0].set_ylim(low - margin, high + margin)
    else:
        panels[0].autoscale(axis="y")


class CaptionedFigure(Figure):
    """A figure whose `caption` is not drawn into it, since a paper sets its captions itself."""

    caption = ""

    def _repr_png_(self) -> bytes:
        """Shows in a notebook without pyplot, which would keep every figure alive."""
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=_DPI_IN_A_NOTEBOOK)
        return picture.getvalue()

    def _ipython_display_(self) -> None:
        display = importlib.import_module("IPython.display").display
        display({"image/png": self._repr_png_(), "text/plain": repr(self)}, raw=True)
        caption = markup.block(markup.lines(self.caption))
        display({"text/html": caption, "text/plain": self.caption}, raw=True)


def draw(
    painter: Painter,
    blocks: list[ResultBlock],
    values: Mapping[str, tuple[str, bool]],
    scale: Scale | None,
    against: str | None,
) -> CaptionedFigure:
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
    figure = CaptionedFigure(dpi=120, layout="constrained")
    legend_lines = _add_legend(figure, groups, width)
    row_height = 3.1 if tasks == [None] else 2.7
    figure.set_size_inches(width, row_height * sum(heights) + 0.3 + 0.2 * legend_lines)
    grid = figure.add_gridspec(sum(heights), across)
    for index, (name, (label, higher)) in enumerate(values.items()):
        first = sum(heights[:index]) * across
        panels = [figure.add_subplot(grid[first + at]) for at in range(counts[index])]
        for number, task in enumerate(tasks):
            own = panels[number * len(axes) :][: len(axes)]
            pairs = zip(own, axes, strict=True)
            _frame(own, [painter.task(panel, name, higher, task, axis) for panel, axis in pairs])
            for panel in own:
                is_first = panels.index(panel) % across == 0
                _name(panel, task or "", f"{label}{' (s)' * is_time(name)}" * is_first)
        if overall and scale and name == overall.measure.source:
            _frame(panels[-2:-1], [painter.all_tasks(panels[-2], overall, scale, axes[0])])
            _name(panels[-2], "All tasks", f"scaled {label}")
            painter.profile(panels[-1], overall)
            panels[-1].set_title("Performance profile", fontsize=10)
    figure.caption = _caption(painter, bool(overall))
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
    panel.set_title(wrapped(title, 2.6, 10), fontsize=10, parse_math=False)
    panel.set_ylabel(wrapped(y_label, 2.1, 10), fontsize=10, parse_math=False)


def _add_legend(figure: Figure, groups: list[Group], width: float) -> int:
    """Returns the number of lines in the legend's longest column."""
    labels = [wrapped(_label(group), min(width - _KEY_WIDTH, 6), 9) for group in groups]
    widest = max(inches(label, 9) for label in labels)
    across = max(1, min(len(groups), int(width / (widest + _KEY_WIDTH))))
    handles = [Line2D([], [], **style(index)) for index in range(len(groups))]
    legend = figure.legend(
        handles, labels, loc="outside upper center", ncols=across, frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    lines = [label.count("\n") + 1 for label in labels]
    return int(max(map(sum, np.array_split(lines, across))))


def _label(group: Group) -> str:
    sizes = sorted({len(runs) for runs in group.by_task.values()})
    count = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
    return f"{group.label} (n={count})"


def _caption(painter: Painter, has_overall: bool) -> str:
    groups = painter.groups
    cells = [runs for group in groups for runs in group.by_task.values()]
    has_two_bands = has_overall and painter.band not in ("ci", "none", "runs")
    has_too_few = painter.iqm and painter.band == "ci" and min(map(len, cells)) < FEWEST_FOR_IQM
    is_long = any(len(run.rows) > POINTS for cell in cells for run in cell)
    unfinished = [group.label for group in groups if not all(r.finished for r in group.runs)]
    sentences = {
        f"{'IQM' if painter.iqm else 'Mean'} over each group's runs{BANDS[painter.band]}.": True,
        "Over all tasks, the band is a 95% interval.": has_two_bands,
        f"The IQM of fewer than {FEWEST_FOR_IQM} runs has no band.": has_too_few,
        **dict.fromkeys(painter.remarks, True),
        f"Long curves are averaged down to {POINTS} points.": is_long,
        f"There are unfinished runs in {'; '.join(unfinished)}.": bool(unfinished),
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)
