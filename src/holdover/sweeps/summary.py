"""What a sweep says: a line for each job that ends, and its closing words."""

import math
from collections.abc import Mapping

from holdover.config import user_code
from holdover.report.progress import say
from holdover.report.summary import gains_from_more_epochs, program, typed
from holdover.runs.folder import RunFolder
from holdover.runs.metrics import main_metric
from holdover.sweeps.launchers import commands_in
from holdover.sweeps.plan import Job, Plan, SweepFolder


def result(run: RunFolder) -> tuple[str, float]:
    """A finished run's main metric, with its last value."""
    rows = run.rows()
    name = main_metric(run.info()["main_metrics"], rows)
    if name is None:
        return "score", math.nan
    return name, next(row[name] for row in reversed(rows) if name in row)


def title(job: Job) -> str:
    return f"job {job.folder} ({job.label})" if job.label else f"job {job.folder}"


def say_ended(job: Job, run: RunFolder, cause: str | None, count: int, total: int) -> None:
    how = f"failed: {cause}" if cause else "finished: {} {:.4g}".format(*result(run))
    say(f"[{count}/{total}] {title(job)} {how}")


def say_closing(sweep: SweepFolder, plan: Plan, finished: int, failed: Mapping[str, str]) -> None:
    where, total = typed(sweep.path), len(plan.jobs)
    say(f"\nFinished {finished} of {total} jobs. The sweep is in {where}.")
    if failed:
        say("Failed:")
    for job in plan.jobs:
        if job.folder in failed:
            say(f"  {title(job)}: {failed[job.folder]}")
    configs = [job.config for job in plan.jobs]
    code = [*commands_in(plan.launcher), *(r for c in configs for r in user_code.references(c))]
    trust = " --trust" if code else ""
    diverged = sum(cause.startswith("training diverged") for cause in failed.values())
    if diverged:
        say("A job that diverged would do so again in a resume; train it anew with other settings.")
    can_extend = finished == total and all(map(gains_from_more_epochs, configs))
    can_go_on = can_extend or finished + diverged < total
    if finished or can_go_on:
        say("Next:")
    if finished:
        say(f"  {program()} compare {where}")
    if can_go_on:
        longer = f" epochs={2 * max(c['epochs'] for c in configs)}" if finished == total else ""
        say(f"  {program()} resume {where}{trust}{longer}")
