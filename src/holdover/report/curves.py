"""A run's learning curves as one picture."""

from collections.abc import Sequence
from pathlib import Path

from holdover.errors import printable
from holdover.runs.files import replacing
from holdover.runs.folder import Row
from holdover.runs.metrics import is_time

_COLUMNS, _MOST_PANELS = 3, 24
_COUNTERS = ("epoch", "step", "env_steps")


def draw_curves(rows: Sequence[Row], main_metrics: Sequence[str], path: Path) -> None:
    from matplotlib.figure import Figure  # A late import does not delay the first epoch.
    from matplotlib.ticker import MaxNLocator

    logged = dict.fromkeys(name for row in rows for name in row)
    last = [name for name in logged if name == "lr"]
    ordered = dict.fromkeys([*main_metrics, *(name for name in logged if name != "lr"), *last])
    names = [name for name in ordered if name in logged and _is_a_curve(name)][:_MOST_PANELS]
    if not names:
        return
    columns, lines = min(len(names), _COLUMNS), -(-len(names) // _COLUMNS)
    figure = Figure(figsize=(3.6 * columns, 2.7 * lines))
    # The margins are fixed, because a layout engine would draw the whole figure twice more.
    edges = {"left": 0.25 / columns, "right": 1 - 0.03 / columns}
    edges |= {"bottom": 0.19 / lines, "top": 1 - 0.12 / lines}
    figure.subplots_adjust(**edges, wspace=0.36, hspace=0.48)
    for number, name in enumerate(names, start=1):
        points = [(row["epoch"], row[name]) for row in rows if name in row]
        axes = figure.add_subplot(lines, columns, number, xlabel="epoch")
        axes.set_title(printable(name), y=1, parse_math=False)
        axes.plot(*zip(*points, strict=True), marker="o" if len(points) <= 30 else None, ms=4)
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(nbins=5, steps=[1, 2, 2.5, 5, 10]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=100)


def _is_a_curve(name: str) -> bool:
    return not (name in _COUNTERS or is_time(name) or name.startswith(("test_", "fresh_")))
