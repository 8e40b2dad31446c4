"""Sweeps from Python: `holdover.sweep`, what it returns, and `resume`, which takes a sweep too."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from holdover.api.loading import open_run, run_in
from holdover.api.resuming import resume_run
from holdover.api.training import config_folder, trace_anew, trace_own_parts_anew, with_task
from holdover.errors import UserError
from holdover.report import markup
from holdover.report.notebook import interruptible
from holdover.report.overview import sweep_html
from holdover.report.summary import shown_path
from holdover.sweeps.checks import require_trust, with_objects_again
from holdover.sweeps.choices import Choices
from holdover.sweeps.driver import resume_sweep, start_sweep
from holdover.sweeps.plan import Job, SweepFolder
from holdover.tasks.run import Run

if TYPE_CHECKING:
    from holdover.comparison.comparison import Comparison


class Sweep:
    """What `sweep` and `load_sweep` return, and `resume` for a sweep."""

    def __init__(self, folder: SweepFolder, choices: Choices, changed_code: bool = False) -> None:
        self._folder, self._choices, self._changed_code = folder, choices, changed_code
        self._jobs = [job for job in folder.plan().jobs if folder.has_finished(job)]

    def __repr__(self) -> str:
        return f"<holdover sweep {shown_path(self.path)}, with {len(self._jobs)} finished runs>"

    def _repr_html_(self) -> str:
        scores, buffers = "", {}
        try:
            if self._jobs:
                scores = self.compare()._scores_html()
                buffers = self._load(self._jobs[0])._named_buffers
        except UserError as error:
            scores += markup.lines(error)
        return sweep_html(self.path, scores, buffers)

    def __fspath__(self) -> str:
        """Lets `resume` and `compare` take a sweep as they take its path."""
        return str(self.path)

    @property
    def path(self) -> Path:
        """The sweep's folder."""
        return self._folder.path

    @cached_property
    def runs(self) -> list[Run]:
        """The run of each finished job, loaded with its objects, in the order of the jobs."""
        return list(map(self._load, self._jobs))

    @property
    def labels(self) -> list[str]:
        """What sets each of `runs` apart, such as "loss=hinge seed=0"."""
        return [job.label for job in self._jobs]

    def compare(self, **options: Any) -> "Comparison":
        """Says which choice is better.

        Args:
            options: The keywords of `holdover.compare`.
        """
        from holdover.comparison import compare

        return compare(self.path, **options)

    def _load(self, job: Job) -> Run:
        folder, _ = open_run(self._folder.run(job).path, trust=self._folder.trust)
        objects = self._choices.objects(job.choices) if self._choices.named else {}
        return run_in(folder, objects, changed_code=self._changed_code)


def sweep(*overrides: str, config_dir: str | Path | None = None, **objects: Any) -> Sweep:
    """Runs a new sweep, as `holdover train -m` does: `sweep("agent=td3,sac", "seed=range(5)")`.

    Args:
        overrides: Choices and settings in Hydra's grammar, one a string.
        config_dir: A folder of your own config groups and modules.
        objects: As for `train`. A list holds choices, as in `loss=[hinge, focal]`, and a dict
            names them. Among them None leaves the config's own part, and a string names an option.

    Raises:
        RunError: After all other jobs have run, if one has failed. `load_sweep` opens the others.
    """
    folder, choices = config_folder(config_dir), Choices.of(objects)
    trace_anew()
    started = interruptible(start_sweep)(with_task(overrides, objects), folder, choices)
    return Sweep(started, choices)


def load_sweep(
    path: str | PathLike[str], *, trust: bool = False, changed_code: bool = False, **objects: Any
) -> Sweep:
    """Opens a sweep as it stands, and trains nothing.

    Args:
        path: The sweep's folder.
        trust: Whether to import the code that its runs name.
        changed_code: Whether to use your code although it has changed since the runs trained.
        objects: All that were passed to `sweep`, or none. Weights and logs open without them.
    """
    folder, choices = _sweep_at(path, trust), Choices.of(objects)
    if folder is None:
        raise UserError(f"{path} is not a sweep: it has no sweep.json")
    if objects:
        plan = folder.plan()
        require_trust(plan, Path(path), trust=trust)
        with_objects_again(plan, choices, changed_code=changed_code)
    return Sweep(folder, choices, changed_code)


@overload
def resume(
    path: Sweep, *overrides: str, trust: bool = ..., changed_code: bool = ..., **objects: Any
) -> Sweep: ...
@overload
def resume(
    path: Run, *overrides: str, trust: bool = ..., changed_code: bool = ..., **objects: Any
) -> Run: ...
@overload
def resume(
    path: str | Path, *overrides: str, trust: bool = ..., changed_code: bool = ..., **objects: Any
) -> Any: ...
def resume(
    path: str | PathLike[str],
    *overrides: str,
    trust: bool = False,
    changed_code: bool = False,
    **objects: Any,
) -> Run | Sweep:
    """Continues a run from its last checkpoint, or finishes a sweep.

    Args:
        path: The folder of a run or of a sweep, or a Run or a Sweep.
        overrides: Changes that a resume may make, such as `"epochs=40"` to extend the run.
        trust: Whether to import the code that the run's config names.
        changed_code: Whether to go on although your code has changed, as it has once you have
            mended a typo. `compare` then keeps the run apart from those that had one version.
        objects: Those that were passed to `train` or `sweep`, which must all be passed again.
    """
    if _sweep_at(path, trust):
        choices = Choices.of(objects)
        trace_anew()
        folder = interruptible(resume_sweep)(
            path, overrides, choices, trust=trust, changed_code=changed_code
        )
        return Sweep(folder, choices, changed_code)
    trace_own_parts_anew(open_run(path, trust=trust)[1], objects)
    run = interruptible(resume_run)(
        path, overrides, objects, trust=trust, changed_code=changed_code
    )
    return run_in(run, objects)


def _sweep_at(path: Any, trust: bool) -> SweepFolder | None:
    if not isinstance(trust, bool):
        raise UserError(f"trust: must be True or False, not {trust!r}")
    folder = SweepFolder.at(path, trust=trust) if isinstance(path, str | PathLike) else None
    return folder if folder and folder.is_sweep() else None
