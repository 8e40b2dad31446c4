"""A run's learning curves as one picture."""

from collections.abc import Sequence
from pathlib import Path

from holdover.runs.files import replacing
from holdover.runs.folder import Row

_COLUMNS = 3


def draw_curves(rows: Sequence[Row], main_metrics: Sequence[str], path: Path) -> None:
    from matplotlib.figure import Figure  # half a second that need not delay the first epoch
    from matplotlib.ticker import MaxNLocator

    logged = dict.fromkeys(name for row in rows for name in row)
    wanted = [*main_metrics, *(name for name in logged if name.endswith("_loss")), "q_mean", "lr"]
    names = [n for n in dict.fromkeys(wanted) if n in logged and not n.startswith("test_")]
    columns, lines = min(len(names), _COLUMNS), -(-len(names) // _COLUMNS)
    figure = Figure(figsize=(3.6 * columns, 2.7 * lines), layout="constrained")
    for number, name in enumerate(names, start=1):
        points = [(row["epoch"], row[name]) for row in rows if name in row]
        axes = figure.add_subplot(lines, columns, number, title=name, xlabel="epoch")
        axes.plot(*zip(*points, strict=True), marker="o" if len(points) <= 30 else None, ms=4)
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    with replacing(path) as draft:
        figure.savefig(draft, dpi=100)
