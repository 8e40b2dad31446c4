"""`holdover eval SWEEP`: scores every run, and stores the results where `compare` finds them."""

import gc
import json
import logging
import re
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from holdover.api.loading import load
from holdover.config import user_code
from holdover.errors import RunError, UserError
from holdover.report.progress import say
from holdover.report.summary import program, typed
from holdover.runs.files import write_atomically
from holdover.runs.folder import RunFolder
from holdover.runs.links import refuse_outside
from holdover.runs.parsing import read_mapping
from holdover.sweeps.plan import SweepFolder
from holdover.sweeps.scores import metric_of
from holdover.sweeps.summary import title

_LONGEST_NAME = 100
_NAME = re.compile(rf"\w[\w.+-]{{0,{_LONGEST_NAME - 1}}}")
_log = logging.getLogger(__name__)


def evaluate_sweep(
    path: str | Path,
    overrides: Sequence[str] = (),
    *,
    name: str | None = None,
    checkpoint: Any = "last",
    trust: bool = False,
) -> dict[str, dict[str, Any]]:
    """Scores each run of a sweep, and stores the numbers as its evaluations/NAME.json.

    Args:
        path: The sweep's folder.
        overrides: What `eval` changes for every run, such as `env.kwargs.g=12`.
        name: The name to store them under. By default it follows from the overrides.
        checkpoint: Which checkpoint of each run to score.
        trust: Whether to import the code that the runs name, and follow links out of the folder.

    Returns:
        What was stored, by job folder.

    Raises:
        RunError: After all other runs were scored, if one could not be.
    """
    name = default_name(overrides, checkpoint) if name is None else name
    if not _NAME.fullmatch(name):
        raise UserError(f"--name: use up to {_LONGEST_NAME} letters, digits and _.+-, not {name!r}")
    sweep, asked = (
        SweepFolder.at(path, trust=trust),
        {"overrides": list(overrides), "checkpoint": checkpoint},
    )
    planned = sweep.plan().jobs
    jobs = [job for job in planned if _has_checkpoint(sweep.run(job))]
    if not jobs:
        raise UserError(f"no run in {path} has a checkpoint yet; wait, or use `holdover resume`")
    if len(jobs) < len(planned):
        _log.warning(
            "%d of %d jobs have no checkpoint to score", len(planned) - len(jobs), len(planned)
        )
    for job in jobs:
        user_code.require_trust(job.config, Path(path), trust=trust)
        _refuse_overwriting(sweep.run(job), name, asked)

    stored: dict[str, dict[str, Any]] = {}
    errors: dict[str, Exception] = {}
    shown = None
    for count, job in enumerate(jobs, start=1):
        folder = sweep.run(job)
        try:
            stored[job.folder] = asked | _scores(folder, overrides, checkpoint)
        except (UserError, RunError) as error:
            errors[title(job)] = error
            continue
        write_atomically(_file(folder, name), json.dumps(stored[job.folder], indent=2) + "\n")
        results = stored[job.folder]["results"]
        shown = _headline(folder, results)
        how = f": {shown} {results[shown]:.4g}" if shown else ""
        say(f"[{count}/{len(jobs)}] {title(job)}{how}")
    if not stored:  # Then the fault is nearly always in the overrides, and the same for every run.
        raise next(iter(errors.values()))
    say(f"\nStored the scores of {len(stored)} of {len(jobs)} runs as {name}.")
    for failed, why in errors.items():
        say(f"  {failed} failed: {why}")
    if shown:
        say(f"Next:\n  {program()} compare {typed(sweep.path)} --value {name}/{shown}")
    if errors:
        raise RunError(f"{len(errors)} of {len(jobs)} runs could not be scored")
    return stored


def default_name(overrides: Sequence[str], checkpoint: object = "last") -> str:
    """`g-12` for `env.kwargs.g=12`, and `eval` where nothing is changed."""
    parts = [] if checkpoint == "last" else [f"checkpoint-{checkpoint}"]
    for key, _, value in (text.lstrip("+").partition("=") for text in overrides):
        if key != "device":
            parts.append(f"{key.rpartition('.')[2]}-{value}")
    return re.sub(r"[^\w.+-]+", "_", "_".join(parts)).strip("_.+-")[:_LONGEST_NAME] or "eval"


def _file(run: RunFolder, name: str) -> Path:
    return run.path / "evaluations" / f"{name}.json"


def _has_checkpoint(run: RunFolder) -> bool:
    return run.is_run() and run.checkpoints.is_dir() and any(run.checkpoints.iterdir())


def _refuse_overwriting(run: RunFolder, name: str, asked: dict[str, Any]) -> None:
    """One name stands for one way of scoring, or `compare` would pool unlike numbers."""
    file = _file(run, name)
    if not run.trust:
        refuse_outside(file, run.path)
    if file.exists():
        earlier = read_mapping(file)
        if any(earlier.get(key) != value for key, value in asked.items()):
            raise UserError(f"--name: {file} was scored in another way; choose another name")


def _scores(folder: RunFolder, overrides: Sequence[str], checkpoint: Any) -> dict[str, Any]:
    run = load(folder.path, checkpoint=checkpoint, trust=folder.trust)
    results = run.evaluate(*overrides, trust=folder.trust)
    gc.collect()  # A run's arrays and simulators must not pile up over a whole sweep.
    numbers = {
        key: float(value)
        for key, value in results.items()
        if isinstance(value, Real) and not isinstance(value, bool)
    }
    return {"epoch": run.epoch, "results": numbers}


def _headline(run: RunFolder, results: dict[str, float]) -> str | None:
    """The result that stands for the run's main metric, or else the first."""
    metric = metric_of(run)
    names = [metric.name, metric.name.removeprefix("val_")] if metric else []
    return next((name for name in (*names, *results) if name in results), None)
