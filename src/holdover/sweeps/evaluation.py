"""`holdover eval SWEEP`: scores every run, pools folds, and stores the results for `compare`."""

import gc
import json
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from holdover.api.loading import load, open_run
from holdover.config import user_code
from holdover.errors import RunError, UserError, printable
from holdover.report.evaluation import predictions_file
from holdover.report.progress import say
from holdover.report.summary import program, typed
from holdover.runs.files import write_atomically
from holdover.runs.folder import RunFolder
from holdover.runs.parsing import read_mapping
from holdover.sweeps.plan import Job, SweepFolder
from holdover.sweeps.scores import metric_of
from holdover.tasks.evaluation import Evaluation, Outcomes
from holdover.tasks.lookup import spec_of
from holdover.trees import flatten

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
    changed_code: bool = False,
    predictions: str | Path | None = None,
    on_pooled: Callable[[Evaluation], None] | None = None,
) -> dict[str, dict[str, Any]]:
    """Scores each run of a sweep, and stores the numbers as its evaluations/NAME.json.

    Args:
        path: The sweep's folder.
        overrides: What `eval` changes for every run, such as `env.kwargs.g=12`.
        name: The name to store them under. By default it follows from the overrides.
        checkpoint: Which checkpoint of each run to score.
        trust: Whether to import the code that the runs name, and follow links out of the folder.
        changed_code: Whether to score although the user's code has changed.
        predictions: A CSV file to write every run's predictions to.
        on_pooled: Gets the pooled folds of each choice of the other settings.

    Returns:
        What was stored, by job folder.

    Raises:
        RunError: After all other runs were scored, if one could not be.
    """
    name = default_name(overrides, checkpoint) if name is None else name
    if not _NAME.fullmatch(name):
        raise UserError(f"--name: use up to {_LONGEST_NAME} letters, digits and _.+-, not {name!r}")
    sweep = SweepFolder.at(path, trust=trust)
    asked = {"overrides": list(overrides), "checkpoint": checkpoint}
    planned = sweep.plan().jobs
    jobs = [job for job in planned if _has_checkpoint(sweep.run(job))]
    saved = {job.folder for job in jobs}
    if not jobs:
        raise UserError(f"no run in {path} has a checkpoint yet; wait, or use `holdover resume`")
    if unsaved := len(planned) - len(jobs):
        _log.warning("%d of %d jobs have no checkpoint to score", unsaved, len(planned))
    for job in jobs:
        user_code.require_trust(job.config, Path(path), trust=trust)
    inputs = [text.partition("=")[2] for text in overrides]
    inputs += [value for job in jobs for value in flatten(job.config).values()]

    stored: dict[str, dict[str, Any]] = {}
    errors: dict[str, Exception] = {}
    shown = None
    with _claiming(name, sweep, jobs, asked), predictions_file(predictions, inputs) as table:
        # One choice of the settings follows another, so that only its outcomes are held at a time.
        for settings, folds in by_settings(planned, sweep).items():
            scored = []
            for job in (job for job in folds if job.folder in saved):
                folder = sweep.run(job)
                try:
                    epoch, results, outcomes = _evaluate(
                        folder, overrides, checkpoint, changed_code
                    )
                except (UserError, RunError) as error:
                    errors[job.title] = error
                    continue
                if table:
                    table.add(_columns(job, settings, outcomes))
                if outcomes and sweep.has_finished(job):
                    scored.append((epoch, outcomes))
                stored[job.folder] = asked | {"epoch": epoch, "results": results}
                write_atomically(
                    _file(folder, name), json.dumps(stored[job.folder], indent=2) + "\n"
                )
                shown = _headline(folder, results)
                how = f": {shown} {results[shown]:.4g}" if shown else ""
                say(f"[{len(stored) + len(errors)}/{len(jobs)}] {job.title}{how}")
            pooled = on_pooled and pool(scored, len(folds), settings, sweep.path, str(checkpoint))
            if on_pooled and pooled:
                on_pooled(pooled)
        if not stored:  # Then the fault is nearly always in the overrides, and the same for all.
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


@contextmanager
def _claiming(
    name: str, sweep: SweepFolder, jobs: Sequence[Job], asked: dict[str, Any]
) -> Iterator[None]:
    """One name stands for one way of scoring, or `compare` would pool unlike numbers.

    So a second command with this name waits for the first, and then sees what that has stored.
    """
    lock = sweep.path / f".eval-{name}.lock"
    files = [_file(sweep.run(job), name) for job in jobs]
    sweep.refuse_outside(lock, *files)
    with FileLock(lock):
        for file in filter(Path.exists, files):
            earlier = read_mapping(file)
            if any(earlier.get(key) != value for key, value in asked.items()):
                raise UserError(f"--name: {file} was scored in another way; choose another name")
        yield


def _evaluate(
    folder: RunFolder, overrides: Sequence[str], checkpoint: Any, changed_code: bool
) -> tuple[int, dict[str, float], Outcomes | None]:
    """The checkpoint's epoch, the numbers among its results, and any outcomes."""
    gc.collect()  # The arrays and simulators of earlier runs must not pile up over a whole sweep.
    run = load(folder.path, checkpoint=checkpoint, trust=folder.trust, changed_code=changed_code)
    results, _, outcomes = run.evaluation(overrides, folder.trust)
    numbers = {
        key: float(value)
        for key, value in results.items()
        if not isinstance(value, bool) and isinstance(value, Real)
    }
    return run.epoch, numbers, outcomes


def _columns(job: Job, settings: str, outcomes: Outcomes | None) -> dict[str, Sequence[object]]:
    if outcomes is None:
        raise UserError(f"the task of {job.title} takes no --predictions")
    rows = len(outcomes.names)
    return outcomes.columns() | {"job": [job.folder] * rows, "settings": [settings] * rows}


def _headline(run: RunFolder, results: dict[str, float]) -> str | None:
    """The result that stands for the run's main metric, or else the first."""
    metric = metric_of(run)
    names = [metric.name, metric.name.removeprefix("val_")] if metric else []
    return next((name for name in (*names, *results) if name in results), None)


def by_settings(jobs: Sequence[Job], sweep: SweepFolder) -> dict[str, list[Job]]:
    """The jobs by their label without the fold. A seed stays in it, so seeds are never pooled."""
    key, found = _fold_key(jobs, sweep), defaultdict(list)
    for job in jobs:
        settings = re.sub(rf"(^| )\+*{re.escape(key)}=\S*", "", job.label) if key else job.label
        found[settings.strip()].append(job)
    return found


def _fold_key(jobs: Sequence[Job], sweep: SweepFolder) -> str | None:
    for job in jobs:
        with suppress(UserError):  # A damaged run is reported when its turn comes to be scored.
            return spec_of(open_run(sweep.run(job).path, trust=sweep.trust)[1]).fold_key
    return None


def ensemble_of(path: str | Path, *, checkpoint: Any, trust: bool, changed_code: bool) -> Any:
    """Serves `holdover predict SWEEP`. The runs must differ only in their fold or their seed."""
    sweep = SweepFolder.at(path, trust=trust)
    jobs = sweep.plan().jobs
    folders = [sweep.run(job) for job in jobs]
    for job in jobs:
        if not sweep.has_finished(job):
            raise UserError(
                f"{job.title} of {path} has not finished; wait, or use `holdover resume`"
            )
    settings = {
        re.sub(r"(^| )\+*seed=\S*", "", label).strip() for label in by_settings(jobs, sweep)
    }
    if len(settings) > 1:
        raise UserError(
            f"the runs of {path} differ in more than fold and seed "
            f"({'; '.join(sorted(settings)[:2])}); name one run, or sweep the folds of one setting"
        )
    how = {"checkpoint": checkpoint, "trust": trust, "changed_code": changed_code}
    first, *others = (load(folder.path, **how) for folder in folders)
    if not hasattr(first, "ensemble"):
        raise UserError(f"the task of {path} has no ensemble; name one of its runs")
    return first.ensemble(others)


def _ensemble_outcomes(parts: Sequence[Outcomes]) -> Outcomes | None:
    """Each part holds only what its own model has not seen, so none has seen what all hold."""
    shared = sorted(set.intersection(*(set(part.names) for part in parts)))
    if not shared:
        return None
    rows = [{name: row for row, name in enumerate(part.names)} for part in parts]
    first, *others = (
        part.only(np.array([row[name] for name in shared]))
        for part, row in zip(parts, rows, strict=True)
    )
    return first.mean_with(others)


def pool(
    folds: Sequence[tuple[int, Outcomes]],
    planned: int,
    settings: str,
    folder: Path,
    checkpoint: str,
) -> Evaluation | None:
    """The folds as one set, or None if they cannot be pooled. On new data they are an ensemble.

    Args:
        folds: Each finished run's epoch and outcomes.
        planned: How many runs have these settings.
        settings: What these runs have in common, and other runs of the sweep do not.
        folder: Where the pictures go.
        checkpoint: Which checkpoints were scored, for the names of the pictures.
    """
    parts = [outcomes for _, outcomes in folds]
    held_out = [part.folds[0] for part in parts]
    if len(parts) < 2 or len(set(held_out)) < len(parts):
        return None
    outcomes = parts[0].pooled_with(parts[1:])
    is_whole = len(parts) == planned  # Without a fold that failed, the others would flatter.
    overlaps = len(set(outcomes.names)) < len(outcomes.names)
    ensemble = _ensemble_outcomes(parts) if overlaps and outcomes.split == "all" else None
    if not is_whole or (overlaps and not ensemble):
        why = f"their `{outcomes.split}` sets overlap" if is_whole else "not all have finished"
        _log.warning(
            "%sthe folds are not pooled, because %s", f"{settings}: " * bool(settings), why
        )
        return None
    first, *_, last = sorted(epoch for epoch, _ in folds)
    about = {"settings": settings} if settings else {}
    outcomes = ensemble or outcomes
    about["ensemble_of_folds" if ensemble else "folds"] = ",".join(map(str, held_out))
    about["epochs"] = f"{first} to {last}" if first < last else str(first)
    ending = f"{outcomes.split}-{checkpoint}"
    if settings:  # The checksum tells apart settings that differ only in what a name cannot hold.
        checksum = zlib.crc32(printable(settings).encode())
        ending += "-{}-{:08x}".format(re.sub(r"[^\w.]+", "-", settings)[:40], checksum)
    caption = "; ".join([folder.name, *(f"{key} {value}" for key, value in about.items())])
    pooled = Evaluation.of(outcomes, folder, ending, printable(caption))
    return pooled._replace(results=about | pooled.results)
