"""Finding the mistakes in a sweep's jobs before any of them starts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from holdover.api.resuming import for_resume
from holdover.api.setup import resolved
from holdover.config.environment import concealed, revealed
from holdover.config.schema import validate
from holdover.errors import UserError
from holdover.runs.metrics import Metric
from holdover.sweeps.launchers import check_launcher
from holdover.sweeps.plan import Job, Launcher
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import best_by
from holdover.trees import flatten


def check_jobs(jobs: Sequence[Job], launcher: Launcher, sweep: Path) -> None:
    """Validates every config, and builds the task of a few.

    Only building a task finds a missing environment or data set, or a faulty loss.
    """
    check_launcher(launcher, [validated(job).config for job in jobs], sweep)
    if launcher.options.get("setup"):  # Slurm's `setup` may fetch a task's needs on the node.
        return
    # If other processes run the jobs, they need the GPUs.
    elsewhere = {"device": "cpu", "threads": None, "deterministic": False}
    for job in representatives(jobs):
        with naming(job):
            resolved(job.config, **({} if launcher.name == "basic" else elsewhere))


def check_validation(jobs: Sequence[Job]) -> None:
    """Refuses jobs that are to be ranked by a validation set, and have none."""
    for job in jobs:
        is_without = flatten(job.config).get("data.val_fraction") == 0
        if is_without and main_metric_of(job).name.startswith("val_"):
            raise UserError(
                "data.val_fraction: it is 0, and a sweeper must not choose on the test set; "
                "add data.val_fraction=0.1"
            )


def validated(job: Job) -> Job:
    """The job with its config as the task's schema writes it. A failed job stays as it is."""
    if job.failure:
        return job
    with naming(job):
        return amended(job, [])


def amended(job: Job, overrides: Sequence[str]) -> Job:
    """The job with some overrides that a resume may make."""
    spec = spec_of(job.config)
    entries = for_resume(spec, job.config, overrides)
    config = validate(spec.config, revealed(entries))
    return job.model_copy(update={"config": concealed(config.plain(), like=entries)})


def main_metric_of(job: Job) -> Metric:
    spec = spec_of(job.config)
    return best_by(spec, validate(spec.config, revealed(job.config)))[0]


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


@contextmanager
def naming(job: Job) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{error} (job {f'{job.folder} {job.label}'.strip()})") from error


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, f"{key}.{name}")
    else:
        yield key, value
