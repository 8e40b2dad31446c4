"""Starting a sweep, finishing one, and saying how its jobs went."""

import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from holdover.api.training import claim_folder
from holdover.comparison import compare
from holdover.comparison.repeats import is_repeat
from holdover.config.objects import Objects
from holdover.core.signals import stopping_on_signals
from holdover.errors import Interrupted, RunError, UserError
from holdover.report.progress import progress_bar, say
from holdover.report.summary import program, shown_path, typed
from holdover.sweeps.checks import (
    amend_plan,
    check_jobs,
    check_validation,
    needs_trust,
    refuse_changed_code,
    refuse_edits,
    require_trust,
    validated,
    with_objects_again,
)
from holdover.sweeps.choices import COMMAND_LINE, Choices, packed
from holdover.sweeps.composing import Composer, refuse_folders
from holdover.sweeps.grid import no_jobs
from holdover.sweeps.job import Failure, JobRequest
from holdover.sweeps.launchers import check_launcher, open_launcher, withdraw_jobs
from holdover.sweeps.plan import BEST, Job, SweepFolder, SweepPlan
from holdover.sweeps.proposals import (
    NextRound,
    conclusion,
    is_plugin,
    next_round_of,
    propose,
    run_sweeper,
)
from holdover.sweeps.scores import PRUNED, Pruner, common_metric, metric_of, reported_score, score
from holdover.sweeps.supervisor import Launch
from holdover.trees import flatten

_MOST_COMPARED = 12  # settings in the table with which a grid ends


def start_sweep(
    overrides: Sequence[str], config_dir: Path | None = None, choices: Choices = COMMAND_LINE
) -> SweepFolder:
    """Runs a new sweep. Its folder appears only once its first round has passed all checks."""
    composer = Composer(overrides, config_dir, choices)
    if is_plugin(composer):
        return _start_plugin(composer)
    plan, examples, next_round = propose(composer)
    with _created(plan, examples, composer) as driver:
        driver.finish(next_round)
    return driver.sweep


def resume_sweep(
    path: str | PathLike[str],
    overrides: Sequence[str],
    choices: Choices = COMMAND_LINE,
    *,
    trust: bool = False,
    changed_code: bool = False,
) -> SweepFolder:
    """Finishes a sweep's jobs and its further rounds. `overrides` hold for every job."""
    sweep = SweepFolder.at(path, trust=trust)
    with sweep.lock():
        plan = stored = sweep.plan()
        require_trust(plan, Path(path), trust=trust)
        plan = with_objects_again(plan, choices, changed_code=changed_code)
        plan = amend_plan(sweep, plan, overrides)
        require_trust(plan, Path(path), trust=trust)
        next_round = next_round_of(plan, choices, trust=trust)
        driver = _Driver(sweep, plan, choices, changed_code=changed_code)
        unfinished = driver.unfinished()
        if (unfinished or next_round) and not changed_code:
            refuse_changed_code(sweep, plan)
        if configs := _configs_to_come(sweep, plan, unfinished, next_round):
            check_launcher(plan.launcher, configs, sweep.path)
        if changed_code or (plan.launcher, plan.amendments) != (stored.launcher, stored.amendments):
            withdraw_jobs(stored.launcher, sweep.path)
        driver.store(plan)
        with driver.driving():
            driver.finish(next_round)
    return sweep


def _configs_to_come(
    sweep: SweepFolder, plan: SweepPlan, unfinished: list[Job], next_round: NextRound | None
) -> list[dict[str, Any]]:
    """What the launcher must be able to run. A sweep that is over needs none, and opens anywhere.

    Later rounds repeat or resemble the jobs that are known, so those stand in for them.
    """
    jobs = unfinished
    if next_round and (jobs := jobs or next_round(sweep, plan).jobs[len(plan.jobs) :]):
        jobs = [*jobs, *plan.all_jobs]
    return [job.config for job in jobs if not job.failure]


class _Driver:
    """Runs the jobs of a sweep whose lock is held."""

    def __init__(
        self, sweep: SweepFolder, plan: SweepPlan, choices: Choices, *, changed_code: bool = False
    ) -> None:
        self.sweep, self.plan, self._changed_code = sweep, plan, changed_code
        self._choices = choices
        self._parcels: dict[str, bytes] = {}  # the objects for other processes, by their names
        self._failures: dict[str, Failure] = {}  # those that no sweeper has counted, by job folder
        self._answer: str | None = None
        self._workers = ExitStack()
        self._launch: Launch | None = None
        self._stop_if_signalled: Callable[[], None] = lambda: None

    def store(self, plan: SweepPlan) -> None:
        self.sweep.refuse_links(plan.jobs[len(self.plan.jobs) :])
        self.sweep.write(plan)
        self.plan = plan

    def unfinished(self) -> list[Job]:
        return [job for job in self.plan.jobs if not (job.failure or self.sweep.has_finished(job))]

    def finish(self, next_round: NextRound | None) -> None:
        """Runs the unfinished jobs, and then each further round."""
        self.run(self.unfinished())
        if not (next_round or self._failures or self._choices.from_python):
            self._answer = _verdict(self.sweep, self.plan)
        while next_round and self._count_failures():
            if not self._changed_code:
                refuse_edits(self.sweep, self.plan)
            known = len(self.plan.jobs)
            self.store(next_round(self.sweep, self.plan))
            if len(self.plan.jobs) == known:
                self._answer = conclusion(self.sweep, self.plan)
                if self._answer is None:
                    raise RunError("too few jobs have a score for the sweep to find an answer")
                return
            self.run([job for job in self.plan.jobs[known:] if not job.failure])

    def run(self, jobs: Sequence[Job]) -> None:
        if not jobs:
            return
        plan, sweep = self.plan, self.sweep
        by_path = {sweep.run(job).path: job for job in jobs}
        count = len(plan.jobs) - len(jobs)

        def on_end(request: JobRequest, failure: Failure | None) -> None:
            nonlocal count
            job, count = by_path[request.path], count + 1
            if failure:
                self._failures[job.folder] = failure
            say_ended(sweep, job, failure, count, len(plan.jobs))
            move_bar(1)
            self._stop_if_signalled()

        size = f"{len(jobs)} job{'s' * (len(jobs) > 1)}"
        say(f"Running {size} in {typed(sweep.path)}, with the {plan.launcher.name} launcher")
        self._launch = self._launch or self._workers.enter_context(open_launcher(plan, sweep.path))
        requests = list(map(self._request, _in_turns(jobs)))
        with progress_bar("sweep", len(plan.jobs), count, in_a_notebook=True) as move_bar:
            self._launch(requests, on_end)

    def score(self, job: Job) -> float:
        """What a plugin's sweeper hears."""
        if job.folder not in self._failures:
            return score(self.sweep, job, common_metric([self.sweep.run(job)]))
        failure = self._failures[job.folder]
        if failure.kind == "machine":
            raise RunError(f"the sweeper cannot go on without job {job.folder}: {failure.why}")
        return math.nan

    @contextmanager
    def driving(self) -> Iterator[None]:
        """Prints the closing words however the block ends, and fails if a job is left failed."""
        try:
            with stopping_on_signals() as self._stop_if_signalled, self._workers:
                yield
        except Interrupted as stop:
            stop.saved = self.sweep
            raise
        finally:
            finished = sum(map(self.sweep.has_finished, self.plan.jobs))
            say_closing(
                self.sweep, self.plan, finished, self._failures, self._answer, self._choices
            )
        if self._failures:
            raise RunError(f"{len(self._failures)} of {len(self.plan.jobs)} jobs failed")

    def _request(self, job: Job) -> JobRequest:
        plan, search = self.plan, self.plan.search
        config_dir = Path(plan.config_dir) if plan.config_dir else None
        run, pruners = self.sweep.run(job), []
        if search and search.is_trial(job):
            pruners.append(Pruner(run, search.metric, search.medians, job.config["epochs"]))
        return JobRequest(
            run.path,
            job.config,
            plan.amendments,
            config_dir,
            run.trust,
            self._changed_code,
            pruners,
            self._objects_for(job),
        )

    def _objects_for(self, job: Job) -> Objects | bytes:
        if self.plan.launcher.name == "basic" or not job.objects:
            return job.objects
        names = str(job.choices)
        if names not in self._parcels:
            self._parcels[names] = packed(job.objects)
        return self._parcels[names]

    def _count_failures(self) -> bool:
        """Makes the round's failures part of its results, and says whether the sweep may go on.

        A divergence is a result, and so is a trial's failure unless the machine is to blame. After
        any other the sweep waits for a resume, since a missing score could tilt the answer.
        """
        search, jobs = self.plan.search, []
        for job in self.plan.jobs:
            failure = self._failures.get(job.folder)
            if failure:
                is_a_trials_own = search and search.is_trial(job) and failure.kind != "machine"
                if not (failure.kind == "divergence" or is_a_trials_own):
                    return False
            jobs.append(job.failed(failure.why) if failure else job)
        self._failures = {}
        self.plan = self.plan.model_copy(update={"jobs": jobs})
        return True


@contextmanager
def _created(plan: SweepPlan, examples: Sequence[Job], composer: Composer) -> Iterator[_Driver]:
    """The driver of a new sweep, once no mistake has been found in the examples of its jobs."""
    run_dir = composer.run_dir
    if run_dir:
        SweepFolder.at(run_dir).refuse_if_taken()
    check_jobs(examples, plan.launcher, SweepFolder.at(run_dir or ".").path)
    plan = plan.with_each_job(validated)
    sweep = SweepFolder.at(run_dir or claim_folder(_label(examples)), trust=True)
    with sweep.lock():
        sweep.refuse_if_taken()
        withdraw_jobs(plan.launcher, sweep.path)  # A deleted sweep may have had this folder.
        driver = _Driver(sweep, plan, composer.choices)
        driver.store(plan)
        with driver.driving():
            yield driver


def _in_turns(jobs: Sequence[Job]) -> list[Job]:
    """The order in which to run them: all settings on one seed or fold, then all on the next.

    So a drift in the machine's speed favours no setting. Every other turn goes backwards, since a
    test that pairs runs by their seed would notice that one setting is always a little earlier.
    """
    turns: dict[str, list[Job]] = {}
    for job in jobs:
        repeat = sorted((k, repr(v)) for k, v in flatten(job.config).items() if is_repeat(k))
        turns.setdefault(str(repeat), []).append(job)
    return [job for i, turn in enumerate(turns.values()) for job in turn[:: -1 if i % 2 else 1]]


def _label(jobs: Sequence[Job]) -> str:
    names = [job.config["experiment"] or job.config["task"] for job in jobs]
    is_one = isinstance(names[0], str) and names.count(names[0]) == len(names)
    return f"{names[0]}-sweep" if is_one else "sweep"


def _verdict(sweep: SweepFolder, plan: SweepPlan) -> str | None:
    """What `compare` says of a grid of a few settings, if each has several seeds."""
    seeds = Counter(repr(job.config | {"seed": None}) for job in plan.jobs)
    if not (1 < len(seeds) <= _MOST_COMPARED and min(seeds.values()) > 1):
        return None
    try:
        return compare(sweep.path).text(width=shutil.get_terminal_size((100, 0)).columns).rstrip()
    except UserError as error:  # The jobs have finished all the same.
        return f"There is no verdict yet: {error}"


def _start_plugin(composer: Composer) -> SweepFolder:
    driver: _Driver | None = None
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def run(jobs: list[Job]) -> list[float]:
            nonlocal driver
            check_validation(jobs)
            if driver:
                refuse_folders([*driver.plan.jobs, *jobs])
                check_jobs(jobs, driver.plan.launcher, driver.sweep.path)
                planned = [*driver.plan.jobs, *map(validated, jobs)]
                driver.store(driver.plan.model_copy(update={"jobs": planned}))
            else:
                driver = stack.enter_context(_created(composer.plan(jobs), jobs, composer))
                stack.callback(_keep_findings, scratch, driver.sweep)
            driver.run(driver.plan.jobs[-len(jobs) :])
            refuse_edits(driver.sweep, driver.plan)
            return list(map(driver.score, jobs))

        run_sweeper(composer, scratch, run)
    if driver is None:
        raise no_jobs()
    return driver.sweep


def _keep_findings(scratch: Path, sweep: SweepFolder) -> None:
    """Keeps what the sweeper wrote, such as its best trial. sweep.json replaces multirun.yaml."""
    for entry in scratch.iterdir():
        if entry.name != "multirun.yaml" and not (sweep.path / entry.name).exists():
            shutil.move(entry, sweep.path)


def say_ended(
    sweep: SweepFolder, job: Job, failure: Failure | None, count: int, total: int
) -> None:
    if failure:
        how = f"failed: {failure.why}"
    else:
        how = "was pruned" if sweep.run(job).info().get("stopped") == PRUNED else "finished"
        if metric := metric_of(sweep.run(job)):
            how += f": {metric.name} {reported_score(sweep, job, metric):.4g}"
    say(f"[{count}/{total}] {job.title} {how}")


def say_closing(
    sweep: SweepFolder,
    plan: SweepPlan,
    finished: int,
    failures: Mapping[str, Failure],
    answer: str | None,
    choices: Choices,
) -> None:
    """Says how far the sweep got, what it has found, and what to type next."""
    total = len(plan.jobs)
    say(f"\nFinished {finished} of {total} jobs. The sweep is in {typed(sweep.path)}.")
    reasons = {folder: failure.why for folder, failure in failures.items()}
    failed = {job.title: reasons.get(job.folder, job.failure) for job in plan.jobs}
    failed = {name: why for name, why in failed.items() if why}
    if failed:
        say("Failed:")
    for name, why in failed.items():
        say(f"  {name}: {why}")
    if answer:
        say(f"\n{answer}\n")
    commands = []
    resume = partial(_command, choices, "resume", sweep.path, trust=needs_trust(plan))
    if finished:
        has_best = plan.search and answer and (sweep.path / BEST).is_dir()
        commands.append(_command(choices, "compare", sweep.path / BEST if has_best else sweep.path))
    diverged = sum(failure.kind == "divergence" for failure in failures.values())
    if plan.has_rounds:
        if not answer and (finished or len(failed) < total or failures):
            commands.append(resume())
    elif finished + diverged < total:
        commands.append(resume())
    elif finished == total:
        commands.append(resume(f"epochs={2 * max(job.config['epochs'] for job in plan.jobs)}"))
    if diverged and not plan.has_rounds:
        say("A job that diverged would do so again in a resume; train it anew with other settings.")
    if commands:
        say("Next:")
    for command in commands:
        say(f"  {command}")


def _command(choices: Choices, name: str, path: Path, *overrides: str, trust: bool = False) -> str:
    """A command as the caller would write it: in a shell, or in Python."""
    if not choices.from_python:
        return " ".join([program(), name, typed(path), *["--trust"] * trust, *overrides])
    objects = [f"{argument}=..." for argument in choices.named if name == "resume"]
    arguments = [*map(repr, (shown_path(path), *overrides)), *["trust=True"] * trust, *objects]
    return f"holdover.{name}({', '.join(arguments)})"
