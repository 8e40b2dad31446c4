"""The sweep folder: sweep.json, which is plain data, beside one run folder for each job."""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from holdover.config.schema import Count, Flag, Natural, Probability, Section, validate
from holdover.errors import UserError
from holdover.report.summary import STOPPING_KEYS
from holdover.runs.files import refuse_outside, write_atomically
from holdover.runs.folder import LARGEST_PLAN, PLAN, RunFolder
from holdover.runs.metrics import Metric
from holdover.runs.migrate import migrated_config
from holdover.runs.parsing import damaged, read_mapping

FORMAT = 1
MAX_JOBS = 10_000
SUBMITIT_FOLDER = ".submitit"
BEST = "best"  # the folder in which a search runs its best trial on fresh seeds
_LONGEST_NAME = 255  # in bytes, on nearly every file system

JobCount = Annotated[Count, Field(le=MAX_JOBS)]


class Job(Section):
    folder: str  # relative to the sweep's, so that the whole can be moved
    label: str  # the overrides that set it apart
    config: dict[str, Any]
    failure: str | None = None  # set once a sweeper has counted the failure, so it is not run again
    # By its key, the name of each choice that was passed in from Python.
    choices: dict[str, str] = Field(default_factory=dict)
    objects: dict[str, Any] = Field(default_factory=dict, exclude=True)  # These are never stored.

    @property
    def title(self) -> str:
        return f"job {self.folder} ({self.label})" if self.label else f"job {self.folder}"

    def having(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def failed(self, why: str) -> Self:
        """An error may quote a path in the user's home, or what a variable of theirs holds."""
        for name in re.findall(r"oc\.env:(\w+)", str(self.config)):
            why = why.replace(os.environ[name], f"${name}") if os.getenv(name) else why
        return self.having(failure=why.replace(f"{Path.home()}/", "~/"))


class Launcher(Section):
    name: Literal["basic", "joblib", "submitit_local", "submitit_slurm"]
    options: dict[str, Any]


class Choice(Section):
    label: str
    task: str = ""  # It is tested only against the choices with the same.
    folders: list[str] = Field(min_length=1)  # of its jobs, one for each seed of the budget


class Decision(Section):
    """The state of `until_decided`. `compare` reads its metric and level."""

    metric: str | None  # the first task's, known after the first round
    level: Probability  # the p-value from which a difference counts
    looks: list[Count] = Field(min_length=1)  # the seeds of a choice after each round
    choices: list[Choice]
    per: list[str] = Field(default_factory=list)  # the config keys that tell its tasks apart


class Trial(Section):
    params: dict[str, int | float | str]  # as Optuna has sampled them
    folder: str  # trials with equal values have one job between them
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    score: float | None = None
    epoch: Natural = 0  # in which it had that score


class SearchSettings(Section):
    """The keys of `hydra.sweeper` for a search."""

    n_trials: JobCount
    n_jobs: JobCount
    prune: Flag
    fresh_seeds: Annotated[Natural, Field(le=MAX_JOBS)]
    seed: Natural


class Search(Section):
    """The state of `search`."""

    overrides: list[str]  # from which further trials are composed
    options: SearchSettings
    trials: list[Trial]
    metric: Metric | None = None  # known after the first round
    medians: dict[int, float] = Field(default_factory=dict)  # by epoch, for the running round

    def is_trial(self, job: Job) -> bool:
        """The other jobs run the best trial on fresh seeds."""
        return any(trial.folder == job.folder for trial in self.trials)


class SweepPlan(Section):
    launcher: Launcher
    width: Count  # jobs in the first round; it fixes each job's threads, which a resume must keep
    config_dir: str | None
    amendments: list[str]  # what resumes have changed for every job, such as epochs=40
    jobs: list[Job] = Field(min_length=1)
    reserve: list[Job] = Field(default_factory=list)  # jobs that a later round may call for
    decision: Decision | None = None
    search: Search | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if fault := folder_fault(self.all_jobs):
            raise ValueError(fault)
        named = [f for c in self.decision.choices for f in c.folders] if self.decision else []
        named += [trial.folder for trial in self.search.trials] if self.search else []
        if unknown := set(named) - {job.folder for job in self.all_jobs}:
            raise ValueError(f"no job has the folder {min(unknown)}")
        return self

    @property
    def all_jobs(self) -> list[Job]:
        return [*self.jobs, *self.reserve]

    def with_each_job(self, change: Callable[[Job], Job]) -> Self:
        jobs, reserve = list(map(change, self.jobs)), list(map(change, self.reserve))
        return self.model_copy(update={"jobs": jobs, "reserve": reserve})

    @property
    def has_rounds(self) -> bool:
        """Whether the scores of its jobs decide which jobs come next."""
        return bool(self.decision or self.search)


def has_finished(run: RunFolder, config: dict[str, Any]) -> bool:
    """Whether a job's run has reached the goal that the job's config now has."""
    with suppress(UserError):  # A damaged run is unfinished, and says why when it is tried.
        if run.info().get("status") == "finished":
            done = run.config()
            has_same_goal = all(done.get(key) == config.get(key) for key in STOPPING_KEYS)
            return has_same_goal and done.get("epochs", 0) >= config["epochs"]
    return False


def log_of(run: Path) -> Path:
    """Where a joblib worker writes a job's output."""
    return run.with_name(f"{run.name}.log")


def folder_fault(jobs: Sequence[Job]) -> str | None:
    """What keeps the jobs from each having a folder of its own inside the sweep's."""
    paths = sorted(PurePath(job.folder) for job in jobs)
    for previous, path in zip([None, *paths], paths, strict=False):
        is_reserved = path.parts[:1] in ((), (PLAN,), (".lock",), (SUBMITIT_FOLDER,))
        if path.anchor or ".." in path.parts or is_reserved or "\0" in str(path):
            return f"{path} is no place for a run inside the sweep's folder"
        if max(len(os.fsencode(part)) for part in log_of(Path(path)).parts) > _LONGEST_NAME:
            return f"{path} is too long a name for a folder"
        if previous and path.is_relative_to(previous):
            return f"two jobs would write to {previous}"
    return None


@dataclass(frozen=True)
class SweepFolder:
    """The files of one sweep. Without `trust`, no link that leads out of the folder is followed."""

    path: Path
    trust: bool = False

    @classmethod
    def at(cls, path: str | os.PathLike[str], *, trust: bool = False) -> Self:
        return cls(Path(path).expanduser().resolve(), trust)

    def is_sweep(self) -> bool:
        return (self.path / PLAN).is_file()

    def run(self, job: Job) -> RunFolder:
        return RunFolder(self.path / job.folder, self.trust)

    def has_finished(self, job: Job) -> bool:
        return has_finished(self.run(job), job.config)

    def lock(self) -> AbstractContextManager[None]:
        """Makes this process the sweep's only driver."""
        return RunFolder(self.path).lock()

    def refuse_if_taken(self) -> None:
        if self.is_sweep():
            raise UserError(
                f"run_dir: {self.path} already holds a sweep; "
                "choose another folder, or continue it with `holdover resume`"
            )
        RunFolder(self.path).refuse_if_taken()

    def refuse_links(self, jobs: Sequence[Job]) -> None:
        """Refuses a link out of the sweep's folder wherever these jobs would read or write."""
        runs = [self.run(job).path for job in jobs]
        self.refuse_outside(self.path / SUBMITIT_FOLDER, *runs, *map(log_of, runs))

    def write(self, plan: SweepPlan) -> None:
        content = {"format": FORMAT, **plan.model_dump(mode="json", exclude_defaults=True)}
        write_atomically(self.path / PLAN, json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def plan(self) -> SweepPlan:
        path = self.path / PLAN
        self.refuse_outside(path)
        content = read_mapping(path, most_bytes=LARGEST_PLAN)
        found = content.pop("format", None)
        if found != FORMAT:
            raise UserError(
                f"{path} is in sweep format {found}, and this release reads format {FORMAT}; "
                "upgrade Holdover"
            )
        try:
            plan = validate(SweepPlan, content)
        except UserError as error:
            raise damaged(path, str(error).partition(";")[0]) from error
        self.refuse_links(plan.all_jobs)
        return plan.with_each_job(lambda job: job.having(config=migrated_config(job.config)))

    def refuse_outside(self, *paths: Path) -> None:
        if not self.trust:
            for path in paths:
                refuse_outside(path, self.path)
