"""Finding the mistakes in a sweep's jobs before any of them starts."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from holdover.api.setup import resolved
from holdover.api.training import for_resume
from holdover.config.schema import validate
from holdover.errors import UserError
from holdover.runs.metrics import Metric
from holdover.sweeps.launchers import check_launcher
from holdover.sweeps.plan import Job, Launcher
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import best_by


def check_jobs(jobs: Sequence[Job], launcher: Launcher, sweep: Path) -> None:
    """Validates every config, and builds the task of a few.

    Only building a task finds a missing environment or data set, or a faulty loss.
    """
    jobs = list(map(validated, jobs))
    check_launcher(launcher, [job.config for job in jobs], sweep)
    if _can_build(launcher):
        for job in representatives(jobs):
            _build(job, launcher)


def validated(job: Job) -> Job:
    """The job with its config as the task's schema writes it. A failed job stays as it is."""
    if job.failure:
        return job
    with naming(job):
        return amended(job, [])


def amended(job: Job, overrides: Sequence[str]) -> Job:
    """The job with some overrides that a resume may make."""
    spec = spec_of(job.config)
    config = validate(spec.config, for_resume(spec, job.config, overrides))
    return job.model_copy(update={"config": config.plain()})


def main_metric_of(job: Job) -> Metric:
    spec = spec_of(job.config)
    return best_by(spec, validate(spec.config, job.config))[0]


def representatives(jobs: Sequence[Job]) -> list[Job]:
    """A job for each combination of names, and those with a number's lowest and highest value.

    Building takes up to seconds, and a value between two that work nearly always works too.
    """
    chosen: dict[object, Job] = {}
    lowest: dict[str, tuple[float, Job]] = {}
    for job in jobs:
        leaves = dict(_leaves(job.config | {"seed": None}))
        numbers = {key: value for key, value in leaves.items() if type(value) in (int, float)}
        chosen.setdefault(repr(leaves | dict.fromkeys(numbers, 0)), job)
        for key, value in numbers.items():
            for end, signed in (f"lowest {key}", value), (f"highest {key}", -value):
                if end not in lowest or signed < lowest[end][0]:
                    lowest[end] = signed, job
    wanted = {id(job) for job in chosen.values()} | {id(job) for _, job in lowest.values()}
    return [job for job in jobs if id(job) in wanted]


def with_lengths_fixed(jobs: Sequence[Job], launcher: Launcher) -> list[Job]:
    """The jobs with all that was left open resolved, such as the lengths of their schedules.

    A job that first starts in a resume with more epochs thus has the schedule of its siblings.
    """
    if not _can_build(launcher):
        return list(jobs)
    built: dict[str, dict[str, Any]] = {}
    fixed = []
    for job in jobs:
        but_for_seed = json.dumps(job.config | {"seed": None})
        if but_for_seed not in built:
            built[but_for_seed] = _build(job, launcher)
        config = built[but_for_seed] | {"seed": job.config["seed"]}
        fixed.append(job.model_copy(update={"config": config}))
    return fixed


@contextmanager
def naming(job: Job) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{error} (job {f'{job.folder} {job.label}'.strip()})") from error


def _can_build(launcher: Launcher) -> bool:
    """A task cannot be built here if Slurm's `setup` commands may fetch its needs on the node."""
    return not launcher.options.get("setup")


def _build(job: Job, launcher: Launcher) -> dict[str, Any]:
    """Builds the task as a check: on the CPU if other processes run the jobs and need the GPUs."""
    elsewhere = {"device": "cpu", "threads": None, "deterministic": False}
    with naming(job):
        return resolved(job.config, **({} if launcher.name == "basic" else elsewhere))


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, f"{key}.{name}")
    else:
        yield key, value
