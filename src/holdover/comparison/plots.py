"""The figure of a comparison: its panels, legend and caption."""

import io
import textwrap
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from holdover.comparison.curves import POINTS
from holdover.comparison.groups import Group, tasks_of
from holdover.comparison.notes import SHARED, UNFINISHED
from holdover.comparison.panels import Painter, style
from holdover.comparison.results import ResultBlock
from holdover.comparison.run_log import step_axis
from holdover.comparison.scale import Scale
from holdover.comparison.statistics import FEWEST_FOR_IQM
from holdover.errors import UserError, suggest
from holdover.report.outputs import check_outputs, writing
from holdover.runs.metrics import is_time

BANDS = {
    "ci": ", with a 95% interval",
    "std": ", plus and minus one standard deviation",
    "sem": ", plus and minus one standard error",
    "range": ", with the lowest and the highest run",
    "runs": ", with each run as a thin line",
    "none": "",
}
_MOST_PANELS = 200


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
