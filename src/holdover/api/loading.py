"""Opening a run."""

from os import PathLike
from pathlib import Path
from typing import Any

from holdover.config import identity, user_code
from holdover.config.objects import Objects, check_objects, with_changed_objects
from holdover.core.checkpoints import Checkpoints, Which
from holdover.errors import UserError
from holdover.runs.folder import RunFolder
from holdover.tasks.lookup import spec_of
from holdover.tasks.run import Run
from holdover.tasks.spec import Context, TaskSpec, recorders_of


def load(
    path: str | PathLike[str],
    *,
    checkpoint: Which | int = "last",
    trust: bool = False,
    changed_code: bool = False,
    **objects: Any,
) -> Run:
    """Opens a checkpoint of a run, on any device and without its data.

    Args:
        path: The run's folder, or a Run.
        checkpoint: `"last"`, `"best"`, or the number of an epoch whose checkpoint was kept.
        trust: Whether to import the code that the run's config names.
        changed_code: Whether to use your code although it has changed since the run trained. Only
            the code that scores depend on is checked, such as the model's.
        objects: Those that were passed to `train`. They are not stored, so pass again the ones
            that you need, such as `env=` for `run.evaluate()`.
    """
    folder, config = open_run(path, trust=trust)
    checked_objects(spec_of(config, objects), config, objects, changed_code=changed_code)
    if not changed_code:
        identity.check_scoring_code(folder, objects)
    return run_in(folder, objects, checkpoint, changed_code=changed_code)


def checked_objects(
    spec: TaskSpec, saved: dict[str, Any], objects: Objects, *, changed_code: bool
) -> dict[str, Any]:
    """The config, once the objects have been found to be the ones that it has on record."""
    if changed_code:
        saved = with_changed_objects(recorders_of(spec), saved, objects)
    check_objects(recorders_of(spec), saved, objects, identity.KNOWINGLY * (not changed_code))
    return saved


def open_run(path: str | PathLike[str], *, trust: bool) -> tuple[RunFolder, dict[str, Any]]:
    """A run's folder and plain config. With trust, the folders on record become importable."""
    if not isinstance(path, str | PathLike):
        raise UserError(f"path: expected a run or its folder, not {path!r}")
    if not isinstance(trust, bool):
        raise UserError(f"trust: must be True or False, not {trust!r}")
    folder = RunFolder.open(path, trust=trust)
    config = folder.config()
    user_code.require_trust(config, Path(path), trust=trust)
    if trust:
        user_code.allow_imports_from(Path.cwd(), *folder.info().get("import_paths", []))
    return folder, config


def run_in(
    folder: RunFolder,
    objects: Objects,
    checkpoint: Which | int = "last",
    *,
    changed_code: bool = False,
) -> Run:
    """Opens a checkpoint. The caller has already checked the folder's trust and the objects."""
    # A run that is training will have removed this checkpoint by the time `run.trainer` is asked.
    also = ["trainer"] if folder.info().get("status") == "running" else []
    found = Checkpoints(folder.checkpoints).fetch(checkpoint, ["model"], also)
    if found is None:
        raise UserError(
            f"{folder.path} has no checkpoint yet; wait for one, or use `holdover resume`"
        )
    spec = spec_of(folder.config(), objects)
    context = Context(
        objects,
        restoring=True,
        stored=folder.metadata(),
        folder=folder,
        selected=checkpoint != "last",
        changed_code=changed_code,
    )
    return (spec.run or Run)(folder, spec, found, context)
