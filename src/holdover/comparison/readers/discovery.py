"""Finds the runs under some paths, and reads each with the reader of its format."""

import logging
import re
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from holdover.comparison.readers import events, monitors, own
from holdover.comparison.readers.long_table import read_long_table
from holdover.comparison.readers.naming import shorten_names
from holdover.comparison.readers.progress import read_progress
from holdover.comparison.run_log import RunLog, buckets
from holdover.errors import UserError
from holdover.formats.order import natural
from holdover.runs.folder import RunFolder

_log = logging.getLogger(__name__)

_PROGRESS = ("progress.txt", "progress.csv")
_TRAINING_LOGS = ("metrics.csv", "results.csv")
_TABLE_SUFFIXES = (".csv", ".tsv", ".log")
_EXPECTED = "a run, a sweep, another tool's log, or a CSV with a seed column"


def read_runs(paths: Iterable[Path], keys: Collection[str] = ()) -> list[RunLog]:
    """Each run once, in the order of `paths`. One that cannot be read costs only a warning.

    Args:
        paths: Runs, logs, and folders that hold them at any depth.
        keys: Columns of a long table that hold settings although they hold numbers.
    """
    sweeps: set[Path] = set()
    sources = list(dict.fromkeys(source for path in paths for source in _sources(path, sweeps)))
    runs: list[RunLog] = []
    faults: list[UserError] = []
    for same_run in buckets(sources, _run_of):
        try:
            runs += _read(same_run, keys)
        except OSError as error:
            faults.append(UserError(f"{same_run[0]} cannot be read: {error.strerror}"))
        except UserError as error:
            faults.append(error)
    if not any(run.rows for run in runs):
        raise faults[0] if faults else UserError(f"{sources[0]} has logged nothing yet")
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


def _sources(path: Path, sweeps: set[Path]) -> list[Path]:
    """Run folders and log files. Adds the sweeps that it passes to `sweeps`."""
    path = path.expanduser()
    if path.is_file():
        file = path.resolve()
        folder = RunFolder(file.parent)
        return [folder.path if folder.is_run() and file == folder.log else file]
    if not path.is_dir():
        raise UserError(f"{path} does not exist; name {_EXPECTED}")
    root = path.resolve()
    # A link to a folder above would lead through all else that lies there.
    sources = list(_walk(root, set(root.parents), sweeps))
    tables = [source for source in sources if _is_long_table(source)]
    if len(tables) < len(sources):  # A table that lies among logs usually sums them up.
        _warn_left_out("a table of runs that lies among logs, unless you name it", tables)
        return [source for source in sources if source not in tables]
    if not sources:
        is_sweep = root in sweeps
        advice = "no job of the sweep has started" if is_sweep else f"name {_EXPECTED}"
        raise UserError(f"{path} holds no runs; {advice}")
    return sources


def _walk(folder: Path, seen: set[Path], sweeps: set[Path]) -> Iterator[Path]:
    if folder in seen:  # Links can form a loop.
        return
    seen.add(folder)
    try:
        if RunFolder(folder).is_run():
            yield folder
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


def _logs(files: list[Path]) -> list[Path]:
    """A tool may log one run in several forms: takes the first form that the folder has."""
    progress = [file for file in files if file.name.lower() in _PROGRESS]
    return (
        [file for file in progress if file.stat().st_size][:1]
        or [file for file in files if monitors.is_episode_log(file)]
        or [file for file in files if _is_training_log(file)]
        or [file for file in files if events.is_event_file(file)]
        or [file for file in files if file.suffix.lower() in _TABLE_SUFFIXES and _has_seeds(file)]
        or progress[:1]
    )


def _headers(file: Path) -> list[list[bytes]]:
    """The cells of the first lines that have several, as bare ASCII letters in lower case."""
    with file.open("rb") as stream:
        lines = stream.read(8192).lower().splitlines()[:40]
    rows = (re.split(rb"[,;\t|]", line) for line in lines)
    return [[re.sub(rb"[^a-z\d]", b"", cell) for cell in row] for row in rows if len(row) > 1]


def _has_seeds(file: Path) -> bool:
    return any(b"seed" in cells for cells in _headers(file))


def _is_training_log(file: Path) -> bool:
    """Keras's log may have any name, so it is known by its columns."""
    if file.suffix.lower() not in _TABLE_SUFFIXES or _has_seeds(file):
        return False
    is_named = file.name.lower() in _TRAINING_LOGS
    return any(
        {b"epoch", b"step"} & set(cells) and (is_named or any(b"loss" in cell for cell in cells))
        for cells in _headers(file)
    )


def _is_long_table(source: Path) -> bool:
    is_other = monitors.is_episode_log(source) or events.is_event_file(source)
    is_candidate = not is_other and source.name.lower() not in _PROGRESS and source.is_file()
    return is_candidate and _has_seeds(source)


def _run_of(source: Path) -> Hashable:
    if monitors.is_episode_log(source):
        return source.parent, monitors.run_prefix(source)
    return (events.run_folder(source), None) if events.is_event_file(source) else source


def _read(sources: list[Path], keys: Collection[str]) -> list[RunLog]:
    first = sources[0]
    if first.is_dir():
        return [own.read_own(first)]
    if monitors.is_episode_log(first):
        return [monitors.read_episodes(sources)]
    if events.is_event_file(first):
        return [events.read_events(sources)]
    return read_long_table(first, keys) if _is_long_table(first) else [read_progress(first)]


def _without_lone_table_name(runs: list[RunLog]) -> list[RunLog]:
    """The name of a long table tells its runs apart only from those of another table."""
    in_tables = {run for run in runs if run.foreign and run.path.parent.is_file()}
    if len(names := {run.settings["name"] for run in in_tables}) != 1:
        return runs
    (name,) = names

    def unnamed(run: RunLog) -> RunLog:
        others = {key: value for key, value in run.settings.items() if key != "name"}
        has_choices = Path(name).is_absolute() and others.keys() - {"seed", "data.fold"}
        return replace(run, settings=others) if has_choices else run

    return [unnamed(run) if run in in_tables else run for run in runs]
