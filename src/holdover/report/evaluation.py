"""What `holdover eval` prints and writes, for any task."""

import logging
import shutil
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from holdover.errors import UserError
from holdover.formats.tables import write_csv
from holdover.report.outputs import check_outputs, writing
from holdover.report.progress import say
from holdover.report.summary import typed
from holdover.report.tables import table
from holdover.runs.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_log = logging.getLogger(__name__)


def as_text(results: Mapping[str, Any], details: str = "") -> str:
    """The figures with their `intervals`, then any `note`, then the details."""
    intervals = results.get("intervals", {})
    rows = [
        (name, shown(value), shown_interval(intervals.get(name)))
        for name, value in results.items()
        if name != "note" and not isinstance(value, dict | list)
    ]
    parts = table(rows, "<><"), textwrap.fill(results.get("note") or "", 100), details
    return "\n\n".join(filter(None, parts))


def shown(value: object) -> object:
    """A figure as a table shows it. None stands for one that the data does not define."""
    if isinstance(value, float):
        return f"{value:.3e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"
    return "-" if value is None else value


def shown_interval(interval: Sequence[float] | None) -> str:
    return f"({shown(interval[0])} to {shown(interval[1])})" if interval else ""


def save_pictures(pictures: Iterable[tuple[str, "Figure"]], folder: Path, ending: str) -> str:
    """Writes each picture as KIND-ENDING.png, and returns the lines that say where they are."""
    lines = []
    for kind, figure in pictures:
        path = folder / f"{kind}-{ending}.png"
        figure.draw_without_rendering()  # Square axes need two rounds to fit their labels.
        try:
            with replacing(path) as draft:
                figure.savefig(draft, dpi=110)
        except OSError as error:  # A read-only run can still be scored.
            _log.warning("cannot write %s: %s", path, error.strerror)
            break
        lines.append(f"  {typed(path)}")
    return "\n".join(["Pictures:", *lines]) if lines else ""


class PredictionsFile:
    """A CSV file that takes the columns of one set of predictions after another."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._header: list[str] = []

    def add(self, columns: Mapping[str, Sequence[object]]) -> None:
        if not self._header:
            self._header = list(columns)
            write_csv(self._file, [self._header])
        if list(columns) != self._header:
            raise UserError(
                "--predictions: these runs have different classes or targets, which one table "
                "cannot hold; write a file for each run"
            )
        write_csv(self._file, zip(*columns.values(), strict=True))


@contextmanager
def predictions_file(
    name: str | Path | None, inputs: Iterable[object] = (), option: str = "--predictions"
) -> Iterator[PredictionsFile | None]:
    """The file of `--predictions`, if one is named. It appears whole when the block ends.

    It is refused at once if it is one of the `inputs`, such as the table of labels.
    """
    if name is None:
        yield None
        return
    path = Path(name).expanduser()
    check_outputs([path], option, (".csv",), inputs)
    # Scoring may take hours, and a kill in that time leaves nothing of a file without a name.
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as rows:
        yield PredictionsFile(rows)
        rows.seek(0)
        with writing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            shutil.copyfileobj(rows, file)
    say(f"Wrote the {option.removeprefix('--')} to {typed(path)}.")
