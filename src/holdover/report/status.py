"""Where each run and sweep below a folder stands. It reads only the end of each log."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from holdover.errors import UserError, blame
from holdover.formats.text import natural
from holdover.report.progress import duration
from holdover.report.tables import table
from holdover.runs.folder import LARGEST_PLAN, PLAN, RunFolder
from holdover.runs.metrics import main_metric
from holdover.runs.parsing import Row, read_mapping

_EPOCHS_FOR_A_PACE = 5


@dataclass(frozen=True)
class Status:
    """A run, whose progress is in epochs, or a sweep, whose progress is in jobs."""

    path: str
    state: str  # waiting, running, finished, interrupted, killed, failed or unreadable
    done: int = 0
    planned: int | None = None  # It is left open for a finished run, which has no more to do.
    metric: str | None = None
    score: float | None = None
    seconds: float | None = None  # How long it has taken so far.
    seconds_left: float | None = None
    label: str | None = None  # A job's overrides, or why something is unreadable.
    jobs: list["Status"] | None = None


def statuses(folder: Path) -> list[Status]:
    if not folder.is_dir():
        raise UserError(f"there is no folder {folder}; name one that holds runs or sweeps")
    if not (found := list(_below(folder, set()))):
        raise UserError(f"{folder} holds no runs; name a run, a sweep or a folder above them")
    return found


def status_table(found: Sequence[Status]) -> str:
    rows: list[tuple[str, ...]] = [("path", "state", "progress", "latest score", "time left", "")]
    for each in found:
        rows.append(_cells(each, each.path))
        rows += [
            _cells(job, f"  {os.path.relpath(job.path, each.path)}") for job in each.jobs or ()
        ]
    return table(rows, "<<><><")


def _below(folder: Path, seen: set[str]) -> Iterator[Status]:
    if (real := os.path.realpath(folder)) in seen:  # Links can form a loop.
        return
    seen.add(real)
    try:
        if RunFolder(folder).is_run():
            yield _of_run(folder)
        elif (folder / PLAN).is_file():
            yield _of_sweep(folder)
        else:
            names = [
                x.name for x in os.scandir(folder) if x.is_dir() and not x.name.startswith(".")
            ]
            for name in sorted(names, key=natural):
                yield from _below(folder / name, seen)
    except (OSError, UserError) as error:
        yield Status(str(folder), "unreadable", label=str(error))


def _of_run(path: Path, label: str | None = None) -> Status:
    run = RunFolder(path)
    with blame(f"{path} is damaged"):
        info = run.info()
        state = info["status"]
        if state == "running" and not run.is_locked():  # It may have finished since that look.
            state = run.info()["status"].replace("running", "killed")
        rows = run.rows_backwards()
        recent = list(itertools.islice(rows, _EPOCHS_FOR_A_PACE))
        done, seconds = (recent[0]["epoch"], recent[0].get("total_time")) if recent else (0, None)
        planned = None if state == "finished" else int(run.config()["epochs"])
        left = None
        if recent and planned and state == "running":
            left = (planned - done) * mean(row["epoch_time"] + row["eval_time"] for row in recent)
        score = _latest(info.get("main_metrics", []), itertools.chain(recent, rows))
    return Status(str(path), state, int(done), planned, *score, seconds, left, label)


def _latest(names: Sequence[str], newest_first: Iterator[Row]) -> tuple[str | None, float | None]:
    """A held-out score leads, since the others may have chosen the model."""
    for row in newest_first:
        main = main_metric(names, [row])
        if main:
            held_out = f"test_{main.removeprefix('val_')}"
            name = held_out if held_out in row else main
            return name, row[name] if math.isfinite(row[name]) else None
    return None, None


def _of_sweep(path: Path) -> Status:
    with blame(f"{path / PLAN} is damaged"):
        planned = read_mapping(path / PLAN, LARGEST_PLAN)["jobs"]
        jobs = [_of_job(path / job["folder"], job) for job in planned]
    states = Counter(job.state for job in jobs)
    done = states["finished"] + states["failed"]
    if states["running"] or RunFolder(path).is_locked():
        state = "running"
    else:
        state = "interrupted" if done < len(jobs) else "failed" if states["failed"] else "finished"
    left = _seconds_left(jobs) if state == "running" else None
    return Status(str(path), state, done, len(jobs), seconds_left=left, jobs=jobs)


def _of_job(path: Path, job: dict[str, Any]) -> Status:
    if not RunFolder(path).is_run():
        return Status(str(path), "failed" if job.get("failure") else "waiting", label=job["label"])
    try:
        return _of_run(path, job["label"])
    except UserError as error:
        return Status(str(path), "unreadable", label=str(error))


def _seconds_left(jobs: Sequence[Status]) -> float | None:
    """If each job that waits takes as long as the others, and as many run at once as now."""
    running = [job for job in jobs if job.state == "running"]
    known = [job for job in jobs if job.state == "finished" or job.seconds_left is not None]
    if not known:
        return None
    usual = mean((job.seconds or 0) + (job.seconds_left or 0) for job in known)
    unfinished = [job for job in jobs if job.state not in ("finished", "failed", "unreadable")]
    each = [usual if job.seconds_left is None else job.seconds_left for job in unfinished]
    return max([sum(each) / max(len(running), 1), *each])


def _cells(status: Status, name: str) -> tuple[str, ...]:
    unit = "epoch" if status.jobs is None else "job"
    count = status.done if status.planned is None else f"{status.done}/{status.planned}"
    has_begun = status.state not in ("waiting", "unreadable")
    score = "not finite" if status.score is None else f"{status.score:.4g}"
    return (
        name,
        status.state,
        f"{count} {unit}{'s' * (count != 1)}" if has_begun else "",
        f"{status.metric} {score}" if status.metric else "",
        "" if status.seconds_left is None else duration(status.seconds_left),
        status.label or "",
    )
