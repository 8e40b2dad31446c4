"""The sweep folder: sweep.json, which is plain data, beside one run folder for each job."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from holdover.config.schema import Count, Section, validate
from holdover.errors import UserError
from holdover.runs.files import write_atomically
from holdover.runs.folder import RunFolder

FORMAT = 1
_PLAN = "sweep.json"


class Job(Section):
    folder: str  # below the sweep's, so that the whole can be moved
    label: str  # the overrides that set it apart
    config: dict[str, Any]


class Launcher(Section):
    name: Literal["basic", "joblib", "submitit_local", "submitit_slurm"]
    options: dict[str, Any]


class Plan(Section):
    launcher: Launcher
    width: Count  # jobs in the first batch; it fixes each job's threads, which a resume must keep
    config_dir: str | None
    amendments: list[str]  # what resumes have changed for every job, such as epochs=40
    jobs: list[Job] = Field(min_length=1)

    @field_validator("jobs")
    @classmethod
    def _each_has_its_folder(cls, jobs: list[Job]) -> list[Job]:
        if fault := folder_fault(jobs):
            raise ValueError(fault)
        return jobs


def folder_fault(jobs: Sequence[Job]) -> str | None:
    """What keeps the jobs from each having a folder of its own inside the sweep's."""
    paths = sorted(PurePath(job.folder) for job in jobs)
    for previous, path in zip([None, *paths], paths, strict=False):
        if path.is_absolute() or ".." in path.parts or path.parts[:1] in ((), (_PLAN,), (".lock",)):
            return f"{path} is no place for a run inside the sweep's folder"
        if previous and path.is_relative_to(previous):
            return f"two jobs would write to {previous}"
    return None


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @classmethod
    def at(cls, path: str | Path) -> Self:
        return cls(Path(path).expanduser().resolve())

    def is_sweep(self) -> bool:
        return (self.path / _PLAN).is_file()

    def run(self, job: Job) -> RunFolder:
        return RunFolder(self.path / job.folder)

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

    def write(self, plan: Plan) -> None:
        text = json.dumps({"format": FORMAT, **plan.plain()}, indent=2, ensure_ascii=False)
        write_atomically(self.path / _PLAN, text + "\n")

    def plan(self) -> Plan:
        path = self.path / _PLAN
        try:
            content = json.loads(path.read_text(encoding="utf-8-sig"))
            if not isinstance(content, dict):
                raise ValueError("it holds no plan")
            if (found := content.pop("format", None)) == FORMAT:
                return validate(Plan, content)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read {path} ({error}); restore it from a copy") from error
        raise UserError(
            f"{path} is in sweep format {found}, and this release reads format {FORMAT}; "
            "upgrade Holdover"
        )
