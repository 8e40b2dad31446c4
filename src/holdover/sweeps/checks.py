"""Finding the mistakes in a batch of jobs before any of them starts."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized

from holdover.api.setup import resolved as resolved_config
from holdover.config.schema import validate
from holdover.errors import UserError
from holdover.sweeps.launchers import check_launcher
from holdover.sweeps.plan import Job, Launcher
from holdover.tasks.lookup import spec_of


def checked(jobs: Sequence[Job], launcher: Launcher) -> list[Job]:
    """The jobs with all that was left open resolved, such as the lengths of their schedules.

    So a job that first starts in a resume with more epochs still has its siblings' schedule.
    """
    here = launcher.name == "basic"
    if not (here or backends_are_initialized()):
        jax.config.update("jax_platforms", "cpu")  # the GPUs are the workers'
    for job in jobs:
        with naming(job):
            validate(spec_of(job.config).config, job.config)
    check_launcher(launcher, [job.config for job in jobs])
    if launcher.options.get("setup"):  # it may fetch, on the node, what a job needs
        return list(jobs)
    built: dict[str, dict[str, Any]] = {}
    resolved = []
    for job in jobs:
        but_for_seed = json.dumps(job.config | {"seed": None}, default=str)
        if but_for_seed not in built:
            with naming(job):
                built[but_for_seed] = _build(job.config, here=here)
        config = built[but_for_seed] | {"seed": job.config["seed"]}
        resolved.append(job.model_copy(update={"config": config}))
    return resolved


@contextmanager
def naming(job: Job) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{error} (job {f'{job.folder} {job.label}'.strip()})") from error


def _build(entries: dict[str, Any], *, here: bool) -> dict[str, Any]:
    """Only building a task finds a missing environment or data set, or a faulty loss."""
    return resolved_config(entries, **({} if here else {"device": "cpu", "threads": None}))
