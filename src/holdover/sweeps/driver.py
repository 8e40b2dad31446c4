"""Starting a sweep, and finishing one."""

import logging
import math
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from holdover.api.training import claim_folder, for_resume
from holdover.config import user_code
from holdover.config.compose import parse
from holdover.config.schema import validate
from holdover.errors import RunError, UserError
from holdover.report.progress import say
from holdover.report.summary import typed
from holdover.sweeps import summary
from holdover.sweeps.checks import checked, naming
from holdover.sweeps.job import Order
from holdover.sweeps.launchers import check_launcher, commands_in, launch, relaunched
from holdover.sweeps.plan import Job, Plan, SweepFolder, folder_fault
from holdover.sweeps.proposals import Batch, no_jobs, propose
from holdover.sweeps.slots import handling, interrupt
from holdover.tasks.lookup import spec_of


def start_sweep(overrides: Sequence[str], config_dir: Path | None = None) -> SweepFolder:
    """Runs a new sweep. Its folder appears only once its first batch has passed all checks."""
    driver: _Driver | None = None
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(_sweepers_heard())

        def answer(batch: Batch) -> list[float]:
            nonlocal driver
            earlier = driver.plan.jobs if driver else []
            if fault := folder_fault([*earlier, *batch.jobs]):
                raise UserError(f"hydra.sweep.subdir: {fault}; try '${{hydra.job.num}}'")
            if driver:
                jobs = checked(batch.jobs, batch.launcher)
                driver.store(driver.plan.model_copy(update={"jobs": [*earlier, *jobs]}))
            else:
                driver = _create(batch, config_dir, stack)
                stack.enter_context(driver.reporting())
                stack.callback(_keep_findings, scratch, driver.sweep)
            return driver.run(driver.plan.jobs[len(earlier) :])

        propose(overrides, config_dir, scratch, answer)
    if driver is None:
        raise no_jobs()
    return driver.sweep


def resume_sweep(path: str | Path, overrides: Sequence[str], *, trust: bool = False) -> SweepFolder:
    """Finishes the jobs in a sweep's plan. `overrides` hold for every job, and from now on."""
    sweep = SweepFolder.at(path)
    with sweep.lock():
        plan = _amended(sweep.plan(), overrides)
        _require_trust(plan, Path(path), trust=trust)
        for job in plan.jobs:
            with naming(job):
                _refuse_shortening(sweep, job, overrides)
        driver = _Driver(sweep, plan, trust=trust)
        if unfinished := [job for job in plan.jobs if not driver.is_finished(job)]:
            check_launcher(plan.launcher, [job.config for job in unfinished])
        driver.store(plan)
        with driver.reporting():
            driver.run(unfinished)
    return sweep


class _Driver:
    """Runs the jobs of a sweep whose lock is held."""

    def __init__(self, sweep: SweepFolder, plan: Plan, *, trust: bool) -> None:
        self.sweep, self.plan, self._trust = sweep, plan, trust
        self._failed: dict[str, str] = {}

    def store(self, plan: Plan) -> None:
        self.sweep.write(plan)
        self.plan = plan

    def is_finished(self, job: Job) -> bool:
        run = self.sweep.run(job)
        with suppress(UserError):  # a damaged run is unfinished, and will say why when it is tried
            finished = run.info().get("status") == "finished"
            done = run.config()
            has_same_goal = done.get("stop_at") == job.config.get("stop_at")
            return finished and has_same_goal and done.get("epochs", 0) >= job.config["epochs"]
        return False

    def run(self, jobs: Sequence[Job]) -> list[float]:
        """Each job's main metric. A failed job's is NaN, since an error would end a search."""
        plan, sweep = self.plan, self.sweep
        config_dir = Path(plan.config_dir) if plan.config_dir else None
        by_path = {sweep.run(job).path: job for job in jobs}
        orders = [
            Order(path, job.config, plan.amendments, config_dir, self._trust)
            for path, job in by_path.items()
        ]
        count = len(plan.jobs) - len(jobs)

        def ended(order: Order, cause: str | None) -> None:
            nonlocal count
            job, count = by_path[order.path], count + 1
            if cause:
                self._failed[job.folder] = cause
            summary.say_ended(job, sweep.run(job), cause, count, len(plan.jobs))

        if orders:
            size = f"{len(orders)} job{'s' * (len(orders) > 1)}"
            say(f"Running {size} in {typed(sweep.path)}, with the {plan.launcher.name} launcher")
            launch(plan, orders, sweep.path, ended)
        return [
            math.nan if job.folder in self._failed else summary.result(sweep.run(job))[1]
            for job in jobs
        ]

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Has the last word however the block ends, and makes a failed job the sweep's failure."""
        try:
            with handling(signal.SIGTERM, interrupt):
                yield
        finally:
            finished = sum(map(self.is_finished, self.plan.jobs))
            summary.say_closing(self.sweep, self.plan, finished, self._failed)
        if self._failed:
            raise RunError(f"{len(self._failed)} of {len(self.plan.jobs)} jobs failed")


def _create(batch: Batch, config_dir: Path | None, stack: ExitStack) -> _Driver:
    if batch.home:
        SweepFolder.at(batch.home).refuse_if_taken()
    plan = Plan(
        launcher=batch.launcher,
        width=len(batch.jobs),
        config_dir=str(config_dir) if config_dir else None,
        amendments=[],
        jobs=checked(batch.jobs, batch.launcher),
    )
    experiments = {job.config["experiment"] or job.config["task"] for job in plan.jobs}
    label = f"{experiments.pop()}-sweep" if len(experiments) == 1 else "sweep"
    sweep = SweepFolder.at(batch.home or claim_folder(label))
    stack.enter_context(sweep.lock())
    sweep.refuse_if_taken()
    sweep.write(plan)
    return _Driver(sweep, plan, trust=True)


def _amended(plan: Plan, overrides: Sequence[str]) -> Plan:
    """No part of the stored plan passes through Hydra."""
    for_launcher, amendments = [], {parse(text).key_or_group: text for text in plan.amendments}
    for text in overrides:
        key = parse(text).key_or_group
        if key == "hydra/launcher" or key.startswith("hydra.launcher."):
            for_launcher.append(text)
        else:
            amendments[key] = text
    jobs = []
    for job in plan.jobs:
        kind = spec_of(job.config)
        config = for_resume(kind, job.config, list(amendments.values()))
        jobs.append(job.model_copy(update={"config": validate(kind.config, config).plain()}))
    launcher = relaunched(plan.launcher, for_launcher)
    changes = {"jobs": jobs, "amendments": list(amendments.values()), "launcher": launcher}
    return plan.model_copy(update=changes)


def _require_trust(plan: Plan, name: Path, *, trust: bool) -> None:
    for job in plan.jobs:
        user_code.require_trust(job.config, name, trust=trust)
    if not trust and (option := next(commands_in(plan.launcher), None)):
        raise UserError(f"{name} may name commands to run ({option}); if you trust it, add --trust")


def _refuse_shortening(sweep: SweepFolder, job: Job, overrides: Sequence[str]) -> None:
    done, wanted = len(sweep.run(job).rows()), job.config["epochs"]
    if done > wanted and any(parse(text).key_or_group == "epochs" for text in overrides):
        raise UserError(f"epochs: the run is past {wanted}; give {done} or more")


def _keep_findings(scratch: Path, sweep: SweepFolder) -> None:
    """What the sweeper wrote, such as a search's best trial. sweep.json replaces multirun.yaml."""
    for entry in scratch.iterdir():
        if entry.name != "multirun.yaml" and not (sweep.path / entry.name).exists():
            shutil.move(entry, sweep.path)


@contextmanager
def _sweepers_heard() -> Iterator[None]:
    """Hydra's search plugins announce their results in a log."""
    log, handler = logging.getLogger("hydra_plugins"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
