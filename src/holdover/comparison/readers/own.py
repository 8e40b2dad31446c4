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
    machines = [_machine(each) for each in (info, *info.get("resumed_on", ()))]
    machine = {
        key: " then ".join(dict.fromkeys(each.get(key, "null") for each in machines))
        for key in machines[0]
    }
    rows = [_numbers(row) for row in folder.rows()]
    is_in_order = all(a["epoch"] < b["epoch"] for a, b in pairwise(rows))
    remarks = () if is_in_order else join_parts(rows)
    evaluated, caveats = _add_evaluations(path, rows)
    return RunLog(
        path,
        rows,
        settings_of(folder.config()),
        machine,
        main_metrics=tuple(info.get("main_metrics") or ()),
        directions=directions(info),
        fingerprint=info.get("fingerprint"),
        finished=info.get("status") == "finished" and info.get("stopped") != "pruned",
        failed=info.get("status") == "failed",
        shared=(info.get("jobs") or 1) > 1,
        evaluated=evaluated,
        caveats=caveats,
        remarks=remarks,
    )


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
        return jobs, SequentialTest(sweep, str(decision["metric"]), level), False
    except _DAMAGE:
        if warn:
            _log.warning("%s cannot be read, so jobs may be missing unnoticed", sweep / PLAN)
        return [], None, False


def _add_evaluations(run: Path, rows: list[Row]) -> tuple[dict[str, str], dict[str, str]]:
    """Adds what `holdover eval` stored, as NAME/value, to the row of the epoch that it scored.

    Returns:
        The checkpoint of each value, and a caveat that says how it was scored.
    """
    checkpoints: dict[str, str] = {}
    caveats: dict[str, str] = {}
    folder = run / "evaluations"
    for path in sorted(folder.glob("*.json")) if rows and folder.is_dir() else ():
        if not is_inside(path, run):
            continue
        try:
            stored = json.loads(path.read_bytes())
            results = {f"{path.stem}/{k}": v for k, v in _numbers(stored["results"]).items()}
            checkpoint, overrides = str(stored["checkpoint"]), " ".join(stored["overrides"])
        except _DAMAGE:
            _log.warning("%s cannot be read and was passed over", path)
            continue
        row = next((row for row in rows if row["epoch"] == stored.get("epoch")), rows[-1])
        row |= results
        how = f"was scored on checkpoint {checkpoint}" + f" with {overrides}" * bool(overrides)
        how += ", before the run trained further" * (checkpoint == "last" and row is not rows[-1])
        checkpoints |= dict.fromkeys(results, checkpoint)
        caveats |= dict.fromkeys(results, how)
    return checkpoints, caveats


def _machine(info: dict[str, Any]) -> Settings:
    hardware = {key: info.get(key) for key in ("device", "cpu", "threads", "commit")}
    return settings_of(hardware | (info.get("versions") or {}))


def _numbers(row: Row) -> Row:
    if _NUMBERS.issuperset(map(type, row.values())):  # Checking is cheaper than copying.
        return row
    return {name: value for name, value in row.items() if type(value) in _NUMBERS}
