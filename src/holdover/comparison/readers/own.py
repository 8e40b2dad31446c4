"""Holdover's own runs, their stored evaluations, and what their sweep says about them."""

import json
import logging
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

from holdover.comparison.readers.counters import join_parts
from holdover.comparison.readers.naming import is_inside
from holdover.comparison.run_log import RunLog, SequentialTest
from holdover.comparison.settings import Settings, settings_of
from holdover.runs.folder import Row, RunFolder
from holdover.runs.metrics import directions

_log = logging.getLogger(__name__)

PLAN = "sweep.json"
_NUMBERS = {int, float}
_DAMAGE = (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


def read_own(path: Path) -> RunLog:
    folder = RunFolder.open(path)
    info = folder.info()
    stays = [info, *info.get("resumed_on", ())]
    settings = settings_of(folder.config())
    if info.get("replanned"):  # Its earlier epochs followed a shorter run's schedule.
        settings["replanned"] = ", ".join(map(str, info["replanned"]))
    rows = [_numbers(row) for row in folder.rows()]
    is_in_order = all(a["epoch"] < b["epoch"] for a, b in pairwise(rows))
    run = RunLog(
        path,
        rows,
        settings,
        machine=_history([_machine(stay) for stay in stays]),
        code=_history([_user_files(stay) for stay in stays if "code" in stay]),
        main_metrics=tuple(info.get("main_metrics") or ()),
        directions=directions(info),
        fingerprint=info.get("fingerprint"),
        finished=info.get("status") == "finished" and info.get("stopped") != "pruned",
        failed=info.get("status") == "failed",
        stops_by_score=bool(info.get("stopped")) or settings.get("early_stop", "null") != "null",
        shared=any((stay.get("jobs") or 1) > 1 for stay in stays),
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
    """Marks the jobs of a sweep that decided by itself, and the repeats of a search's winner."""
    facts: dict[Path, dict[str, Any]] = {}
    for sweep in sweeps:
        jobs, test, is_search = _plan(sweep, warn=False)
        for job in jobs if test or is_search else ():
            fresh = is_search and job.parts[0] == "best"
            facts[(sweep / job).resolve()] = {"sequential": test, "fresh_seeds": fresh}
    return [replace(run, **facts[run.path]) if run.path in facts else run for run in runs]


def _plan(sweep: Path, warn: bool = True) -> tuple[list[PurePath], SequentialTest | None, bool]:
    """The job folders inside a sweep, its sequential test, and whether it is a search."""
    try:
        plan = json.loads((sweep / PLAN).read_bytes())
        folders = [PurePath(job["folder"]) for job in plan["jobs"]]
        jobs = [job for job in folders if job.parts and not job.anchor and ".." not in job.parts]
        decision = plan.get("decision")
        if not decision or not decision["metric"]:  # It is null until the first round has ended.
            return jobs, None, bool(plan.get("search"))
        if not 0 < (level := float(decision["level"])) < 1:
            raise ValueError(level)
        per = tuple(map(str, decision.get("per") or ()))
        return jobs, SequentialTest(sweep, str(decision["metric"]), per, level), False
    except _DAMAGE:
        if warn:
            _log.warning("%s cannot be read, so jobs may be missing unnoticed", sweep / PLAN)
        return [], None, False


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


def _history(stays: list[Settings]) -> Settings:
    """Each key's value, or its values in turn if a resume changed it."""
    keys = dict.fromkeys(key for stay in stays for key in stay)
    return {k: " then ".join(dict.fromkeys(s[k] for s in stays if k in s)) for k in keys}


def _numbers(row: Row) -> Row:
    if _NUMBERS.issuperset(map(type, row.values())):  # Checking is cheaper than copying.
        return row
    return {name: value for name, value in row.items() if type(value) in _NUMBERS}
