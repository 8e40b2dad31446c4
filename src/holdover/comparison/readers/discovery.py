"""Finds the runs under some paths, and reads each with the reader of its format."""

import logging
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from holdover.comparison.options import Reading
from holdover.comparison.readers import events, monitors, own
from holdover.comparison.readers.long_table import is_heading, read_long_table
from holdover.comparison.readers.naming import shorten_names
from holdover.comparison.readers.progress import read_progress
from holdover.comparison.run_log import RunLog, buckets
from holdover.errors import UserError
from holdover.formats.order import natural
from holdover.formats.tables import fold, read_table
from holdover.runs.folder import RunFolder

_log = logging.getLogger(__name__)

_PROGRESS = ("progress.txt", "progress.csv")
_TRAINING_LOGS = ("metrics.csv", "results.csv")
_TABLE_SUFFIXES = (".csv", ".tsv", ".log")
_EXPECTED = "a run, a sweep, another tool's log, or a CSV with a seed column"
_HEAD = 100  # This many lines of a table tell what it is.

_Form = Literal["run", "progress", "episodes", "events", "table"]


class _Source(NamedTuple):
    path: Path
    form: _Form


def read_runs(paths: Iterable[Path], keys: Collection[str] | Reading = ()) -> list[RunLog]:
    """Each run once, in the order of `paths`. One that cannot be read costs only a warning.

    Args:
        paths: Runs, logs, and folders that hold them at any depth.
        keys: Columns of a long table that hold settings although they hold numbers.
    """
    if isinstance(keys, Reading):
        keys = [*keys.by, *filter(None, [keys.per])]
    sweeps: set[Path] = set()
    sources = list(dict.fromkeys(source for path in paths for source in _sources(path, sweeps)))
    runs: list[RunLog] = []
    faults: list[UserError] = []
    for same_run in buckets(sources, _run_of):
        try:
            runs += _read(same_run, keys)
        except OSError as error:
            faults.append(UserError(f"{same_run[0].path} cannot be read: {error.strerror}"))
        except UserError as error:
            faults.append(error)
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
    runs = [run for run in runs if run.rows or run.failed]
    return shorten_names(_without_lone_table_name(own.with_sweep_facts(runs, sweeps)))


def _warn_left_out(why: str, paths: list[Path]) -> None:
    if paths:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        _log.warning("left out, %s: %s%s", why, paths[0], more)


def _sources(path: Path, sweeps: set[Path]) -> list[_Source]:
    """Run folders and log files. Adds the sweeps that it passes to `sweeps`."""
    path = path.expanduser()
    if path.is_file():
        file = path.resolve()
        folder = RunFolder(file.parent)
        if folder.is_run() and file == folder.log:
            return [_Source(folder.path, "run")]
        return [_Source(file, _form_by_name(file) or _form_by_headings(file) or "progress")]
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
        logs = _logs(files)
    except OSError as error:
        _log.warning("%s was left out: %s", folder, error.strerror)
        return
    if folder / own.PLAN in files:
        sweeps.add(folder)
    yield from logs
    for inner in folders:
        yield from _walk(inner.resolve(), seen, sweeps)


def _logs(files: list[Path]) -> list[_Source]:
    """A tool may log one run in several forms: takes the first form that the folder has."""
    named = [_Source(file, form) for file in files if (form := _form_by_name(file))]

    def of(form: _Form, sources: list[_Source]) -> list[_Source]:
        return [source for source in sources if source.form == form]

    progress = of("progress", named)
    if found := [log for log in progress if log.path.stat().st_size][:1] or of("episodes", named):
        return found
    others = (f for f in files if f.suffix.lower() in _TABLE_SUFFIXES and not _form_by_name(f))
    tables = [_Source(file, form) for file in others if (form := _form_by_headings(file))]
    return of("progress", tables) or of("events", named) or of("table", tables) or progress[:1]


def _form_by_name(file: Path) -> _Form | None:
    if file.name.lower() in _PROGRESS:
        return "progress"
    if monitors.is_episode_log(file):
        return "episodes"
    return "events" if events.is_event_file(file) else None


def _form_by_headings(file: Path) -> _Form | None:
    """A long table and a log of Keras may have any name, so they are known by their columns."""
    is_named = file.name.lower() in _TRAINING_LOGS
    try:
        table = read_table(file, is_heading, first_lines=_HEAD)
    except UserError:
        return "progress" if is_named else None  # Its reader will then say what is wrong.
    headings = set(map(fold, table.headings))
    if "seed" in headings and len(headings) > 1:
        return "table"
    is_log = is_named or any("loss" in heading for heading in headings)
    return "progress" if is_log and headings & {"epoch", "step"} else None


def _run_of(source: _Source) -> Hashable:
    """What the files of one run have in common."""
    if source.form == "episodes":
        return source.path.parent, monitors.run_prefix(source.path)
    return events.run_folder(source.path) if source.form == "events" else source


def _read(sources: list[_Source], keys: Collection[str]) -> list[RunLog]:
    paths = [source.path for source in sources]
    match sources[0].form:
        case "run":
            return [own.read_own(paths[0])]
        case "progress":
            return [read_progress(paths[0])]
        case "episodes":
            return [monitors.read_episodes(paths)]
        case "events":
            return [events.read_events(paths)]
        case "table":
            return read_long_table(paths[0], keys)


def _without_lone_table_name(runs: list[RunLog]) -> list[RunLog]:
    """Drops a long table's file name from the labels, unless several tables are compared."""
    in_tables = {run for run in runs if run.foreign and run.path.parent.is_file()}
    if len(names := {run.settings["name"] for run in in_tables}) != 1:
        return runs
    (name,) = names

    def unnamed(run: RunLog) -> RunLog:
        others = {key: value for key, value in run.settings.items() if key != "name"}
        has_choices = Path(name).is_absolute() and others.keys() - {"seed", "data.fold"}
        return replace(run, settings=others) if has_choices else run

    return [unnamed(run) if run in in_tables else run for run in runs]
