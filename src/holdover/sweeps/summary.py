"""What a sweep says: a line for each job that ends, and its closing words."""

from collections.abc import Mapping

from holdover.report.progress import say
from holdover.report.summary import gains_from_more_epochs, program, typed
from holdover.runs.folder import RunFolder
from holdover.sweeps.amendments import needs_trust
from holdover.sweeps.job import has_diverged
from holdover.sweeps.plan import BEST, Job, SweepFolder, SweepPlan
from holdover.sweeps.pruning import PRUNED
from holdover.sweeps.scores import metric_of, score


def title(job: Job) -> str:
    return f"job {job.folder} ({job.label})" if job.label else f"job {job.folder}"


def say_ended(job: Job, run: RunFolder, failure: str | None, count: int, total: int) -> None:
    if failure:
        how = f"failed: {failure}"
    else:
        how = "was pruned" if run.info().get("stopped") == PRUNED else "finished"
        if metric := metric_of(run):
            how += f": {metric.name} {score(run, metric):.4g}"
    say(f"[{count}/{total}] {title(job)} {how}")


def say_closing(
    sweep: SweepFolder,
    plan: SweepPlan,
    finished: int,
    failures: Mapping[str, str],
    answer: str | None,
) -> None:
    """Says how far the sweep got, what it has found, and what to type next."""
    total = len(plan.jobs)
    say(f"\nFinished {finished} of {total} jobs. The sweep is in {typed(sweep.path)}.")
    failed = [(job, why) for job in plan.jobs if (why := failures.get(job.folder, job.failure))]
    if failed:
        say("Failed:")
    for job, why in failed:
        say(f"  {title(job)}: {why}")
    if answer:
        say(f"\n{answer}\n")
    commands = []
    if finished:
        has_best = plan.search and answer and (sweep.path / BEST).is_dir()
        commands.append(f"compare {typed(sweep.path / BEST if has_best else sweep.path)}")
    resume = f"resume {typed(sweep.path)}{' --trust' * needs_trust(plan)}"
    diverged = sum(map(has_diverged, failures.values()))
    if plan.has_rounds:
        if not answer and (finished or len(failed) < total or failures):
            commands.append(resume)
    elif finished + diverged < total:
        commands.append(resume)
    elif finished == total and all(gains_from_more_epochs(job.config) for job in plan.jobs):
        commands.append(f"{resume} epochs={2 * max(job.config['epochs'] for job in plan.jobs)}")
    if diverged and not plan.has_rounds:
        say("A job that diverged would do so again in a resume; train it anew with other settings.")
    if commands:
        say("Next:")
    for command in commands:
        say(f"  {program()} {command}")
