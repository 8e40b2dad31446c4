"""Finds the runs under some paths, and reads each with the reader of its format."""

import logging
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from holdover.comparison.options import Reading
from holdover.comparison.readers import events, monitors, own
from holdover.comparison.readers.long_table import is_heading, lists_runs, read_long_table
from holdover.comparison.readers.naming import check_versions, shorten_names
from holdover.comparison.readers.progress import read_progress
from holdover.comparison.run_log import RunLog, buckets
from holdover.errors import UserError
from holdover.formats.order import natural
from holdover.formats.tables import fold, read_table
from holdover.runs.folder import RunFolder

_log = logging.getLogger(__name__)

_EXPECTED = "a run, a sweep, another tool's log, or a CSV with a seed column"
# A tool may log one run in several forms. Of those that a folder has, the first is read.
_FORMS = ("progress", "episodes", "log", "events", "table", "empty")
_UNTOLD = Reading()


class _Source(NamedTuple):
    path: Path
    form: str


def read_runs(paths: Iterable[Path], reading: Reading = _UNTOLD) -> list[RunLog]:
    """Each run once, in the order of `paths`, which are runs, logs or folders that hold them."""
    sweeps: set[Path] = set()
    sources = list(dict.fromkeys(source for path in paths for source in _sources(path, sweeps)))
    is_lone_table = sum(source.form == "table" for source in sources) == 1
    runs: list[RunLog] = []
    faults: list[UserError] = []
    for same in buckets(sources, _read_together):
        try:
            runs += _read([each.path for each in same], same[0].form, reading, is_lone_table)
        except (OSError, UserError) as error:
            faults.append(UserError(str(error)))
            if same[0].form != "run":  # Only a job of our own is known to be one seed among others.
                raise faults[-1] from error
    if not any(run.rows for run in runs):
        raise faults[0] if faults else UserError(f"{sources[0].path} has logged nothing yet")
    for fault in faults:
        _log.warning("a run was left out: %s", fault)
    # Leaving out a job that failed at once would flatter its group.
    empty = [run.path for run in runs if not run.rows and not run.failed]
    _warn_left_out("with nothing logged yet", empty)
    for sweep in sorted(sweeps):
        _warn_left_out("not started, or without their run.json", own.unstarted_jobs(sweep))
    above = {run.path.parent for run in runs if not run.foreign}
    sweeps |= {f for parent in above for f in (parent, parent.parent) if (f / own.PLAN).is_file()}
    logged = {source.path.parent for source in sources if source.form in ("progress", "log")}
    runs = [run for run in runs if (run.rows or run.failed) and run.path not in logged]
    check_versions(runs)
    return shorten_names(own.with_sweep_facts(runs, sweeps))


def _warn_left_out(why: str, paths: list[Path]) -> None:
    if paths:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        _log.warning("left out, %s: %s%s", why, paths[0], more)


def _sources(path: Path, sweeps: set[Path]) -> list[_Source]:
    """Run folders and log files. Adds the sweeps that it passes to `sweeps`."""
    if path.is_file():
        file, folder = path.resolve(), RunFolder(path.resolve().parent)
        if folder.is_run() and file == folder.log:
            return [_Source(folder.path, "run")]
        return [_Source(file, _form(file, is_named=True) or "log")]
    if not path.is_dir():
        raise UserError(f"{path} does not exist; name {_EXPECTED}")
    root = path.resolve()
    # The parents count as seen, so that a link to one of them cannot pull in everything below it.
    sources = list(_walk(root, set(root.parents), sweeps))
    if not sources:
        advice = "no job of the sweep has started" if root in sweeps else f"name {_EXPECTED}"
        raise UserError(f"{path} holds no runs; {advice}")
    logs = [source for source in sources if source.form != "table"]
    if logs:  # A table that lies among logs usually sums them up.
        tables = [source.path for source in sources if source.form == "table"]
        _warn_left_out("a table of runs that lies among logs, unless you name it", tables)
    return logs or sources


def _walk(folder: Path, seen: set[Path], sweeps: set[Path]) -> Iterator[_Source]:
    if folder in seen:  # Links can form a loop.
        return
    seen.add(folder)
    try:
        if RunFolder(folder).is_run():
            yield _Source(folder, "run")
            return
        entries = sorted(folder.iterdir(), key=lambda entry: natural(entry.name))
        visible = [entry for entry in entries if not entry.name.startswith(".")]
        files, folders = [e for e in visible if e.is_file()], [e for e in visible if e.is_dir()]
        if RunFolder(folder).log in files and folder / "config.yaml" in files:
            _log.warning("%s was left out: it has lost its run.json", folder)
            return
        logs = [_Source(file, _form(file)) for file in files]
    except OSError as error:
        _log.warning("%s was left out: %s", folder, error.strerror)
        return
    if folder / own.PLAN in files:
        sweeps.add(folder)
    first = next((form for form in _FORMS if any(log.form == form for log in logs)), None)
    yield from [log for log in logs if log.form == first][: 1 if first == "progress" else None]
    for inner in folders:
        yield from _walk(inner.resolve(), seen, sweeps)


def _form(file: Path, is_named: bool = False) -> str:
    """A long table and a log of Keras may have any name, so they are known by their columns."""
    name = file.name.lower()
    if name in ("progress.txt", "progress.csv"):
        return "progress" if file.stat().st_size else "empty"
    if name.endswith(monitors.ENDINGS):
        return "episodes"
    if "tfevents" in name and not name.endswith(".profile-empty"):
        return "events"
    if not is_named and not name.endswith((".csv", ".tsv", ".log")):
        return ""
    is_usual = name in ("metrics.csv", "results.csv")
    try:
        headings = set(map(fold, read_table(file, is_heading, first_lines=100).headings))
    except UserError:
        return "log" if is_usual else ""  # Its reader will then say what is wrong.
    if any(map(lists_runs, headings)) and len(headings) > 1:
        return "table"
    is_log = is_usual or "walltime" in headings or any("loss" in heading for heading in headings)
    return "log" if is_log and headings & {"epoch", "step"} else ""


def _read_together(source: _Source) -> Hashable:
    """Which event files make a run shows only in their content, so they all go to one reader."""
    if source.form == "episodes":
        return source.path.parent, monitors.run_prefix(source.path)
    return source.form if source.form == "events" else source


def _read(paths: list[Path], form: str, reading: Reading, is_lone_table: bool) -> list[RunLog]:
    if form == "events":
        return events.read_events(paths, reading)
    if form == "table":
        return read_long_table(paths[0], reading, is_lone_table)
    if form == "episodes":
        return [monitors.read_episodes(paths)]
    return [own.read_own(paths[0]) if form == "run" else read_progress(paths[0], reading)]
