"""Finds the runs under some paths, reads Holdover's own, and hands other logs to their readers."""

import json
import logging
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from holdover.comparison.options import Reading
from holdover.comparison.readers import events, tabular
from holdover.comparison.readers.columns import join_parts
from holdover.comparison.readers.naming import check_versions, is_inside, shorten_names
from holdover.comparison.readers.tabular import (
    is_heading,
    lists_runs,
    read_long_table,
    read_progress,
)
from holdover.comparison.run_log import RunLog, SequentialTest, Settings, group_by, settings_of
from holdover.errors import UserError
from holdover.formats.tables import name_key, read_table
from holdover.formats.text import natural
from holdover.runs.folder import PLAN, Row, RunFolder
from holdover.runs.metrics import directions

_log = logging.getLogger(__name__)

_EXPECTED = "a run, a sweep, another tool's log, or a CSV with a seed column"
# A tool may log one run in several forms. Of those that a folder has, the first is read.
_FORMS = ("progress", "episodes", "log", "events", "table", "empty")
_NO_OPTIONS = Reading()

_NUMBERS = {int, float}
_DAMAGE = (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


class _Source(NamedTuple):
    path: Path
    form: str


def read_runs(paths: Iterable[Path], reading: Reading = _NO_OPTIONS) -> list[RunLog]:
    """Each run once, in the order of `paths`, which are runs, logs or folders that hold them."""
    sweeps: set[Path] = set()
    sources = list(dict.fromkeys(source for path in paths for source in _sources(path, sweeps)))
    is_lone_table = sum(source.form == "table" for source in sources) == 1
    runs: list[RunLog] = []
    faults: list[UserError] = []
    for same in group_by(sources, _read_together):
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
        _warn_left_out("not started, or without their run.json", unstarted_jobs(sweep))
    above = {run.path.parent for run in runs if not run.foreign}
    sweeps |= {f for parent in above for f in (parent, parent.parent) if (f / PLAN).is_file()}
    logged = {source.path.parent for source in sources if source.form in ("progress", "log")}
    runs = [run for run in runs if (run.rows or run.failed) and run.path not in logged]
    check_versions(runs)
    return shorten_names(with_sweep_facts(runs, sweeps))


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
        logs = [_Source(file, _form(file)) for file in files if not _is_a_jobs_output(file)]
    except OSError as error:
        _log.warning("%s was left out: %s", folder, error.strerror)
        return
    if folder / PLAN in files:
        sweeps.add(folder)
    first = next((form for form in _FORMS if any(log.form == form for log in logs)), None)
    yield from [log for log in logs if log.form == first][: 1 if first == "progress" else None]
    for inner in folders:
        yield from _walk(inner.resolve(), seen, sweeps)


def _is_a_jobs_output(file: Path) -> bool:
    """A sweep's worker writes what a job prints beside its run, and that may look like a table."""
    return file.suffix == ".log" and RunFolder(file.with_suffix("")).is_run()


def _form(file: Path, is_named: bool = False) -> str:
    """A long table and a log of Keras may have any name, so they are known by their columns."""
    name = file.name.lower()
    if name in ("progress.txt", "progress.csv"):
        return "progress" if file.stat().st_size else "empty"
    if name.endswith(tabular.ENDINGS):
        return "episodes"
    if "tfevents" in name and not name.endswith(".profile-empty"):
        return "events"
    if not is_named and not name.endswith((".csv", ".tsv", ".log")):
        return ""
    is_usual = name in ("metrics.csv", "results.csv")
    try:
        headings = set(map(name_key, read_table(file, is_heading, first_lines=100).headings))
    except UserError:
        return "log" if is_usual else ""  # Its reader will then say what is wrong.
    if any(map(lists_runs, headings)) and len(headings) > 1:
        return "table"
    is_log = is_usual or "walltime" in headings or any("loss" in heading for heading in headings)
    return "log" if is_log and headings & {"epoch", "step"} else ""


def _read_together(source: _Source) -> Hashable:
    """Which event files make a run shows only in their content, so they all go to one reader."""
    if source.form == "episodes":
        return source.path.parent, tabular.run_prefix(source.path)
    return source.form if source.form == "events" else source


def _read(paths: list[Path], form: str, reading: Reading, is_lone_table: bool) -> list[RunLog]:
    if form == "events":
        return events.read_events(paths, reading)
    if form == "table":
        return read_long_table(paths[0], reading, is_lone_table)
    if form == "episodes":
        return [tabular.read_episodes(paths)]
    return [read_own(paths[0]) if form == "run" else read_progress(paths[0], reading)]


def read_own(path: Path) -> RunLog:
    folder = RunFolder.open(path)
    info = folder.info()
    attempts = [info, *info.get("resumed_on", ())]
    config = folder.config()
    options, settings = config.pop("own_options", {}), settings_of(config)
    if info.get("replanned"):  # Its earlier epochs followed a shorter run's schedule.
        settings["replanned"] = ", ".join(map(str, info["replanned"]))
    rows = [_numbers(row) for row in folder.rows()]
    is_in_order = all(a["epoch"] < b["epoch"] for a, b in pairwise(rows))
    run = RunLog(
        path,
        rows,
        settings,
        machine=_history([_machine(attempt) for attempt in attempts]),
        code=_history([_user_files(attempt) for attempt in attempts if "code" in attempt]),
        main_metrics=tuple(info.get("main_metrics") or ()),
        directions=directions(info),
        fingerprint=info.get("fingerprint"),
        finished=info.get("status") == "finished" and info.get("stopped") != "pruned",
        failed=info.get("status") == "failed",
        stops_by_score=bool(info.get("stopped")) or settings.get("early_stop", "null") != "null",
        shared=any((attempt.get("jobs") or 1) > 1 for attempt in attempts),
        choices=settings_of(options) if isinstance(options, dict) else {},
        remarks=() if is_in_order else join_parts(rows),
    )
    for file in sorted(path.glob("evaluations/*.json")) if rows else ():
        try:
            run = _with_evaluation(run, file) if is_inside(file, path) else run
        except _DAMAGE:
            _log.warning("%s cannot be read and was passed over", file)
    return run


def unstarted_jobs(sweep: Path) -> list[Path]:
    """The jobs in a sweep's plan that have no run, and so would be left out without a word."""
    jobs, _, _ = _plan(sweep)
    return [sweep / job for job in jobs if not (sweep / job / "run.json").exists()]


def with_sweep_facts(runs: list[RunLog], sweeps: set[Path]) -> list[RunLog]:
    """Adds a sweep's test, its names for objects, and which runs repeat a search's winner."""
    facts: dict[Path, dict[str, Any]] = {}
    for sweep in sweeps:
        jobs, test, is_search = _plan(sweep, warn=False)
        for job, choices in jobs.items():
            fresh = is_search and job.parts[0] == "best"
            facts[(sweep / job).resolve()] = {
                "sequential": test,
                "fresh_seeds": fresh,
                "choices": choices,
            }

    def informed(run: RunLog) -> RunLog:
        known = facts[run.path]
        return replace(run, **known | {"choices": run.choices | known["choices"]})

    return [informed(run) if run.path in facts else run for run in runs]


def _plan(
    sweep: Path, warn: bool = True
) -> tuple[dict[PurePath, dict[str, str]], SequentialTest | None, bool]:
    """A sweep's job folders with their choices, its sequential test, and whether it searches."""
    try:
        plan = json.loads((sweep / PLAN).read_bytes())
        jobs = {}
        for job in plan["jobs"]:
            folder = PurePath(job["folder"])
            if folder.parts and not folder.anchor and ".." not in folder.parts:
                jobs[folder] = {
                    key: str(name) for key, name in dict(job.get("choices", ())).items()
                }
        decision = plan.get("decision")
        if not decision or not decision["metric"]:  # It is null until the first round has ended.
            return jobs, None, bool(plan.get("search"))
        level = float(decision["level"])
        if not 0 < level < 1:
            raise ValueError(level)
        per = tuple(map(str, decision.get("per") or ()))
        return jobs, SequentialTest(sweep, str(decision["metric"]), per, level), False
    except _DAMAGE:
        if warn:
            _log.warning("%s cannot be read, so jobs may be missing unnoticed", sweep / PLAN)
        return {}, None, False


def _with_evaluation(run: RunLog, file: Path) -> RunLog:
    """Adds what `holdover eval` stored, as NAME/value, to the row of the epoch that it scored.

    A declared metric that only an evaluation can give, such as a judge's, becomes the main one.
    """
    stored = json.loads(file.read_bytes())
    results, checkpoint = _numbers(stored["results"]), str(stored["checkpoint"])
    name = {key: f"{file.stem}/{key}" for key in results}
    declared = run.directions
    ways = {name[key]: declared.get(key, declared.get(f"val_{key}")) for key in results}
    main = [name[key] for key in declared if key in results and key not in run.names][:1]
    row = next((row for row in run.rows if row["epoch"] == stored.get("epoch")), run.rows[-1])
    overrides = " ".join(stored["overrides"])
    how = f"was scored on checkpoint {checkpoint}" + f" with {overrides}" * bool(overrides)
    if checkpoint == "last" and row is not run.rows[-1]:  # The run has trained on since.
        checkpoint = str(row["epoch"])
    row |= {name[key]: value for key, value in results.items()}
    return replace(
        run,
        main_metrics=(*main, *run.main_metrics),
        directions={**run.directions, **ways},
        evaluated={**run.evaluated, **dict.fromkeys(ways, checkpoint)},
        caveats={**run.caveats, **dict.fromkeys(ways, how)},
    )


def _machine(info: dict[str, Any]) -> Settings:
    """Only a run that is older than the digests of its code goes by its commit."""
    hardware = {key: info.get(key) for key in ("device", "cpu", "threads")}
    code = (
        {"source": info["code"]["holdover"]} if "code" in info else {"commit": info.get("commit")}
    )
    return settings_of(hardware | code | (info.get("versions") or {}))


def _user_files(info: dict[str, Any]) -> Settings:
    return {file: str(digest) for file, digest in info["code"].items() if file != "holdover"}


def _history(attempts: list[Settings]) -> Settings:
    """Each key's value, or its values in turn if a resume changed it."""
    keys = dict.fromkeys(key for attempt in attempts for key in attempt)
    return {k: " then ".join(dict.fromkeys(s[k] for s in attempts if k in s)) for k in keys}


def _numbers(row: Row) -> Row:
    if _NUMBERS.issuperset(map(type, row.values())):  # Checking is cheaper than copying.
        return row
    return {name: value for name, value in row.items() if type(value) in _NUMBERS}
