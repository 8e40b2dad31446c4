"""What a run shows while it trains: its log, TensorBoard events, progress and learning curves."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.summary import scalar

from holdover.report.curves import curves_html, draw_curves
from holdover.report.pictures import as_image
from holdover.report.progress import duration, progress_bar, say, show_below_bars
from holdover.runs.files import remove_folder, replacing
from holdover.runs.folder import Row, RunFolder

_SECONDS_BETWEEN_PICTURES = 60


class Events:
    """Writes in the caller's thread: SummaryWriter hangs when a full disk kills its thread."""

    def __init__(self, folder: Path) -> None:
        """Empties the folder, so that a resumed run shows each epoch once."""
        remove_folder(folder)
        folder.mkdir()
        self._writer = EventsWriter(str(folder / "events"))

    def add(self, row: Row) -> None:
        for name, value in row.items():
            summary = scalar(name, value)
            self._writer.write_event(
                Event(wall_time=time.time(), step=int(row["step"]), summary=summary)
            )
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class Reporter:
    def __init__(
        self,
        folder: RunFolder,
        rows: list[Row],
        epochs: int,
        events: Events,
        move_bar: Callable[[float], None],
    ) -> None:
        self._folder, self.rows, self._epochs = folder, rows, epochs
        self.path, self._events, self._move_bar = folder.path, events, move_bar
        self._main_metrics = folder.info()["main_metrics"]
        own = folder.config().get("metrics") or {}
        self._on_the_line = {*self._main_metrics, *own, *(f"val_{name}" for name in own)}
        self._drawn = time.monotonic()
        for row in rows:
            events.add(row)

    def advance(self) -> None:
        self._move_bar(1)

    def log(self, row: Row) -> None:
        self._folder.append_row(row)
        self.rows.append(row)
        self._events.add(row)
        line, rows = self._scores(row), self.rows[:]
        if not show_below_bars(line, lambda: curves_html(rows, self._main_metrics)):
            say(f"{line}  {self._times(row)}")
        if time.monotonic() - self._drawn > _SECONDS_BETWEEN_PICTURES:
            self.draw()

    def show(self, name: str, picture: np.ndarray, epoch: int) -> None:
        """Keeps each epoch's picture in a folder, and the latest beside it."""
        name = re.sub(r"\W", "_", name)
        for path in (f"{name}/epoch-{epoch:04}.png", f"{name}.png"):
            with replacing(self._folder.path / path) as draft:
                as_image(picture).save(draft)

    def draw(self) -> None:
        if self.rows:
            draw_curves(self.rows, self._main_metrics, self._folder.curves)
        self._drawn = time.monotonic()

    def _scores(self, row: Row) -> str:
        chosen = self._on_the_line
        shown = [n for n in row if n in chosen or n.startswith("fresh_") or n.endswith("_loss")]
        epoch = f"epoch {row['epoch']:>{len(str(self._epochs))}}/{self._epochs}"
        return "  ".join([epoch, *(f"{name} {row[name]:.4g}" for name in shown)])

    def _times(self, row: Row) -> str:
        seconds = sum(r["epoch_time"] + r["eval_time"] for r in self.rows) / len(self.rows)
        left = self._epochs - row["epoch"]
        taken = duration(row["epoch_time"] + row["eval_time"])
        return f"{taken}  ETA {duration(left * seconds)}" if left else taken


@contextmanager
def reporting(
    folder: RunFolder, rows: list[Row], epochs: int, iterations_per_epoch: int, iterations_done: int
) -> Iterator[Reporter]:
    total = epochs * iterations_per_epoch
    with (
        closing(Events(folder.events)) as events,
        progress_bar("training", total, iterations_done, in_a_notebook=True) as move_bar,
    ):
        reporter = Reporter(folder, rows, epochs, events, move_bar)
        try:
            yield reporter
        except BaseException:
            with suppress(OSError):
                reporter.draw()
            raise
        reporter.draw()
