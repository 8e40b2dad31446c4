"""One panel of a figure: the groups' curves on one task, over all tasks, or as a profile."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from holdover.comparison import curves
from holdover.comparison.curves import Band
from holdover.comparison.groups import Group
from holdover.comparison.results import ResultBlock
from holdover.comparison.scale import Scale
from holdover.comparison.statistics import Array
from holdover.runs.metrics import is_time

_AXIS_LABELS = {
    "env_steps": "environment steps",
    "step": "optimiser updates",
    "epoch": "epochs",
    "total_time": "wall time (s)",
}
_FEW_POINTS = 12  # Shorter curves get a marker at each point.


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
        singles = [[c for run in runs if len(c := curves.curve(run, name, axis))] for runs in cells]
        self._dress(panel, axis)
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
        self._dress(panel, axis)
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

    def _dress(self, panel: Axes, axis: str) -> None:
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
