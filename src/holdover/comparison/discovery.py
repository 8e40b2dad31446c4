"""Finds the runs under some paths and reads them."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from holdover.comparison.foreign import monitor_prefix, read_monitors, read_progress
from holdover.comparison.run import Run, Settings, buckets, flatten
from holdover.errors import UserError
from holdover.runs.folder import Row, RunFolder

_log = logging.getLogger(__name__)

_NUMBERS = {int, float}
_PROGRESS = ("progress.txt", "progress.csv")
_EXPECTED = "a run, a sweep, or a progress.txt, progress.csv or monitor.csv"


def read_runs(paths: Iterable[Path]) -> list[Run]:
    """Each run once, in the order of `paths`. One that cannot be read costs only a warning."""
    sources = list(dict.fromkeys(source for path in paths for source in _sources(path)))
    runs: list[Run] = []
    empty: list[Run] = []
    faults: list[UserError] = []
    for same_run in buckets(sources, _run_of):
        try:
            run = _read(same_run)
        except UserError as error:
            faults.append(error)
        else:
            # Leaving out a job that failed at once would flatter its group.
            (runs if run.rows or run.failed else empty).append(run)
    if not any(run.rows for run in runs):
        raise (
            faults[0] if faults else UserError(f"{[*empty, *runs][0].path} has logged nothing yet")
        )
    for fault in faults:
        _log.warning("a run was left out: %s", fault)
    if empty:
        more = f" and {len(empty) - 1} more" if len(empty) > 1 else ""
        _log.warning("left out, with nothing logged yet: %s%s", empty[0].path, more)
    return _shorten_names(runs)


def _sources(path: Path) -> list[Path]:
    path = path.expanduser()
    if path.is_file():
        file = path.resolve()
        folder = RunFolder(file.parent)
        return [folder.path if folder.is_run() and file == folder.log else file]
    if not path.is_dir():
        raise UserError(f"{path} does not exist; name {_EXPECTED}")
    if sources := list(_walk(path.resolve(), set())):
        return sources
    raise UserError(f"{path} holds no runs; name {_EXPECTED}")


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder in seen:  # links can form a loop
        return
    seen.add(folder)
    try:
        if RunFolder(folder).is_run():
            yield folder
            return
        entries = sorted(folder.iterdir(), key=_natural_order)
    except OSError as error:
        _log.warning("%s was left out: %s", folder, error.strerror)
        return
    progress = [entry for entry in entries if entry.name.lower() in _PROGRESS]
    monitors = [entry for entry in entries if _is_monitor(entry)]
    # Monitors beside a progress file are the same run again.
    written = [entry for entry in progress if entry.is_file() and entry.stat().st_size]
    yield from written[:1] or monitors or progress[:1]
    for entry in entries:
        if entry.is_dir() and not entry.name.startswith("."):
            yield from _walk(entry.resolve(), seen)


def _natural_order(path: Path) -> list[str]:
    """Job 2 comes before job 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]


def _is_monitor(path: Path) -> bool:
    return path.name.lower().endswith("monitor.csv")


def _run_of(source: Path) -> tuple[Path, str | None]:
    return (source.parent, monitor_prefix(source)) if _is_monitor(source) else (source, None)


def _read(sources: list[Path]) -> Run:
    if sources[0].is_dir():
        return _read_own(sources[0])
    return read_monitors(sources) if _is_monitor(sources[0]) else read_progress(sources[0])


def _read_own(path: Path) -> Run:
    folder = RunFolder.open(path)
    info = folder.info()
    machines = [_machine(each) for each in (info, *info.get("resumed_on", ()))]
    machine = {
        key: " then ".join(dict.fromkeys(each.get(key, "null") for each in machines))
        for key in machines[0]
    }
    return Run(
        path,
        rows=[_numbers(row) for row in folder.rows()],
        settings=flatten(folder.config()),
        machine=machine,
        main_metrics=tuple(info.get("main_metrics") or ()),
        fingerprint=info.get("fingerprint"),
        finished=info.get("status") == "finished",
        failed=info.get("status") == "failed",
        shared=(info.get("jobs") or 1) > 1,
    )


def _machine(info: dict[str, Any]) -> Settings:
    hardware = {key: info.get(key) for key in ("device", "cpu", "threads", "commit")}
    return flatten(hardware | (info.get("versions") or {}))


def _numbers(row: Row) -> Row:
    if _NUMBERS.issuperset(map(type, row.values())):  # nearly always, and cheaper than a copy
        return row
    return {name: value for name, value in row.items() if type(value) in _NUMBERS}


def _shorten_names(runs: list[Run]) -> list[Run]:
    """Other tools' runs are named after their paths: keeps as much as tells them apart."""
    names = {PurePosixPath(run.settings["name"]) for run in runs if run.foreign}
    paths = {name for name in names if name.is_absolute()}
    depth = 1
    while len({name.parts[-depth:] for name in paths}) < len(paths):
        depth += 1
    short = {str(name): str(PurePosixPath(*name.parts[-depth:])) for name in paths}
    return [
        replace(run, settings=run.settings | {"name": short[name]}, named_by_path=True)
        if (name := run.settings.get("name", "")) in short
        else run
        for run in runs
    ]
