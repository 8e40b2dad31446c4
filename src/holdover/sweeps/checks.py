"""Finds the mistakes in a new sweep before any job starts, and in what a resume changes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from holdover.api.loading import checked_objects, open_run
from holdover.api.resuming import for_resume
from holdover.api.setup import resolved
from holdover.api.training import Recorded
from holdover.config import user_code
from holdover.config.compose import parse
from holdover.config.environment import concealed, lookups_in, revealed
from holdover.config.identity import check_training_code
from holdover.config.schema import validate
from holdover.errors import RunError, UserError
from holdover.runs.metrics import Metric
from holdover.sweeps.choices import Choices, packed
from holdover.sweeps.launchers import check_launcher, commands_in, relaunched
from holdover.sweeps.plan import Job, Launcher, SweepFolder, SweepPlan
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import best_by
from holdover.trees import flatten

# These say where and how a job runs, and so are all that a sweep in rounds lets a resume change.
_WHERE = re.compile(r"devices?|distributed|profile|checkpoint\..*|data\.(path|labels|masks)")
# Other settings of Hydra's, and the overrides in `hydra.sweeper.params`, can make it import code.
_PLAIN_SETTING = re.compile(
    r"hydra/sweeper|hydra\.(sweeper\.(?!params)|sweep\.|job\.config\.).*|(?!hydra\b).*"
)
_RESOLVER = re.compile(r"\$\{(?![\w.]+\})")  # any ${...} but a plain reference to another key


def check_jobs(jobs: Sequence[Job], launcher: Launcher, sweep: Path) -> None:
    """Validates every config, and builds the task of a few.

    Only building a task finds a missing environment or data set, or a faulty loss.
    """
    check_launcher(launcher, [validated(job).config for job in jobs], sweep)
    if launcher.name != "basic":
        for job in _one_of_each_choice(jobs):
            packed(job.objects)
    if launcher.options.get("setup"):  # Slurm's `setup` may fetch a task's needs on the node.
        return
    # If other processes run the jobs, they need the GPUs.
    elsewhere = {"device": "cpu", "threads": None, "deterministic": False}
    for job in representatives(jobs):
        with naming(job):
            resolved(job.config, job.objects, **({} if launcher.name == "basic" else elsewhere))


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
    spec = spec_of(job.config, job.objects)
    entries = for_resume(spec, job.config, overrides)
    config = validate(spec.config, revealed(entries))
    return job.having(config=concealed(config.plain(), like=entries))


def main_metric_of(job: Job) -> Metric:
    spec = spec_of(job.config, job.objects)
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


def with_objects_again(plan: SweepPlan, choices: Choices, *, changed_code: bool) -> SweepPlan:
    """A stored plan with its jobs' objects, which must be the ones that it has on record."""
    plan = plan.with_each_job(lambda job: job.having(objects=choices.objects(job.choices)))
    if changed_code:
        return plan.with_each_job(
            lambda job: job.having(config=Recorded.of(job.config, job.objects).config)
        )
    for job in _one_of_each_choice(plan.all_jobs):
        with naming(job):
            spec = spec_of(job.config, job.objects)
            checked_objects(spec, job.config, job.objects, changed_code=False)
    return plan


def _one_of_each_choice(jobs: Sequence[Job]) -> list[Job]:
    return list({str(job.choices): job for job in reversed(jobs) if job.objects}.values())


def amend_plan(sweep: SweepFolder, plan: SweepPlan, overrides: Sequence[str]) -> SweepPlan:
    """The plan with the overrides of a resume. No stored config passes through Hydra."""
    for_launcher, changes = [], {}
    for text in overrides:
        key = parse(text).key_or_group
        if key == "hydra/launcher" or key.startswith("hydra.launcher."):
            for_launcher.append(text)
        elif plan.has_rounds and not _WHERE.fullmatch(key):
            raise UserError(
                f"resume cannot change {key} here, because the sweep's earlier rounds have "
                "decided what followed; start a new sweep"
            )
        else:
            changes[key] = text
    launcher = relaunched(plan.launcher, for_launcher)
    earlier = {parse(text).key_or_group: text for text in plan.amendments}
    amendments = list((earlier | changes).values())

    plan = plan.with_each_job(lambda job: job if job.failure else amended(job, amendments))
    if "epochs" in changes:
        _refuse_shortening(sweep, plan.jobs)
    return plan.model_copy(update={"amendments": amendments, "launcher": launcher})


def require_trust(plan: SweepPlan, name: Path, *, trust: bool) -> None:
    """Refuses a plan that could run code. With trust, makes the code that it names importable."""
    if trust:
        user_code.allow_imports_from(plan.config_dir, Path.cwd())
        return
    for job in plan.all_jobs:
        user_code.require_trust(job.config, name, trust=False)
        revealed(job.config, trust=False)
    if setting := next(_risky_settings(plan), None):
        raise UserError(
            f"{name} may name commands to run ({setting}); if you trust it, add --trust"
        )


def needs_trust(plan: SweepPlan) -> bool:
    configs = (job.config for job in plan.all_jobs)
    in_configs = any(any(user_code.references(each)) or any(lookups_in(each)) for each in configs)
    return in_configs or any(_risky_settings(plan))


def refuse_changed_code(sweep: SweepFolder, plan: SweepPlan) -> None:
    """Finished jobs count too, since those that are still to run will be compared with them."""
    for job in plan.jobs:
        try:
            run, _ = open_run(sweep.run(job).path, trust=sweep.trust)
        except UserError:  # It has not started, or is damaged and says so when it is tried.
            continue
        check_training_code(run, job.objects)


def refuse_edits(sweep: SweepFolder, plan: SweepPlan) -> None:
    """Refuses to rank jobs that ran different versions of a file, as later processes can."""
    digests: dict[str, str] = {}
    infos = [run.info() for run in map(sweep.run, plan.jobs) if run.is_run()]
    for attempt in (each for info in infos for each in (info, *info.get("resumed_on", ()))):
        for name, digest in attempt.get("code", {}).items():
            if name.endswith(".py") and digests.setdefault(name, digest) != digest:
                raise RunError(
                    f"{name} was edited while the sweep ran, so its jobs are not comparable; start "
                    "a new sweep, or resume with --changed-code if the edit changes no result"
                )


def _risky_settings(plan: SweepPlan) -> Iterator[str]:
    yield from commands_in(plan.launcher)
    if plan.search:  # Hydra composes its further trials, and config files can import modules.
        if plan.config_dir:
            yield f"--config-dir {plan.config_dir}"
        for text in plan.search.overrides:
            is_plain = _PLAIN_SETTING.fullmatch(parse(text, sweep=True).key_or_group)
            if not is_plain or _RESOLVER.search(text.replace("\\", "")):
                yield text


def _refuse_shortening(sweep: SweepFolder, jobs: Sequence[Job]) -> None:
    for job in jobs:
        done, wanted = len(sweep.run(job).rows()), job.config["epochs"]
        if done > wanted:
            with naming(job):
                raise UserError(f"epochs: the run is past {wanted}; give {done} or more")
