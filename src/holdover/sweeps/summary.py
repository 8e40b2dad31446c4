"""What a sweep says: a line for each job that ends, and its closing words."""

from collections.abc import Mapping

from holdover.report.progress import say
from holdover.report.summary import program, typed
from holdover.sweeps.amendments import needs_trust
from holdover.sweeps.job import Failure
from holdover.sweeps.plan import BEST, Job, SweepFolder, SweepPlan
from holdover.sweeps.pruning import PRUNED
from holdover.sweeps.scores import metric_of, reported_score


def title(job: Job) -> str:
    return f"job {job.folder} ({job.label})" if job.label else f"job {job.folder}"


def say_ended(
    sweep: SweepFolder, job: Job, failure: Failure | None, count: int, total: int
) -> None:
    if failure:
        how = f"failed: {failure.why}"
    else:
        how = "was pruned" if sweep.run(job).info().get("stopped") == PRUNED else "finished"
        if metric := metric_of(sweep.run(job)):
            how += f": {metric.name} {reported_score(sweep, job, metric):.4g}"
    say(f"[{count}/{total}] {title(job)} {how}")


def say_closing(
    sweep: SweepFolder,
    plan: SweepPlan,
    finished: int,
    failures: Mapping[str, Failure],
    answer: str | None,
) -> None:
    """Says how far the sweep got, what it has found, and what to type next."""
    total = len(plan.jobs)
    say(f"\nFinished {finished} of {total} jobs. The sweep is in {typed(sweep.path)}.")
    reasons = {folder: failure.why for folder, failure in failures.items()}
    failed = {title(job): reasons.get(job.folder, job.failure) for job in plan.jobs}
    failed = {name: why for name, why in failed.items() if why}
    if failed:
        say("Failed:")
    for name, why in failed.items():
        say(f"  {name}: {why}")
    if answer:
        say(f"\n{answer}\n")
    commands = []
    if finished:
        has_best = plan.search and answer and (sweep.path / BEST).is_dir()
        commands.append(f"compare {typed(sweep.path / BEST if has_best else sweep.path)}")
    resume = f"resume {typed(sweep.path)}{' --trust' * needs_trust(plan)}"
    diverged = sum(failure.kind == "divergence" for failure in failures.values())
    if plan.has_rounds:
        if not answer and (finished or len(failed) < total or failures):
            commands.append(resume)
    elif finished + diverged < total:
        commands.append(resume)
    elif finished == total:
        commands.append(f"{resume} epochs={2 * max(job.config['epochs'] for job in plan.jobs)}")
    if diverged and not plan.has_rounds:
        say("A job that diverged would do so again in a resume; train it anew with other settings.")
    if commands:
        say("Next:")
    for command in commands:
        say(f"  {program()} {command}")
