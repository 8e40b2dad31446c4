"""Opening a run."""

from os import PathLike
from pathlib import Path
from typing import Any, get_args

from holdover.config import user_code
from holdover.core.checkpoints import Checkpoints, Which
from holdover.errors import UserError, suggest
from holdover.runs.folder import RunFolder
from holdover.tasks.lookup import spec_of
from holdover.tasks.spec import Objects, Run, TaskSpec


def load(
    path: str | PathLike[str], *, checkpoint: Which = "last", trust: bool = False, **objects: Any
) -> Run:
    """Opens the `last` or `best` checkpoint of a run, on any device and without its data.

    A run that names code to import needs `trust=True`. Objects that were passed to `train` are
    not stored: pass them again for what needs them, such as `env=` for `run.evaluate()`.
    """
    if checkpoint not in get_args(Which):
        raise UserError(f"checkpoint: not {checkpoint!r}; {suggest(checkpoint, get_args(Which))}")
    folder, config = open_run(path, trust=trust)
    kind = spec_of(config)
    check_objects(kind, config, objects)
    found = Checkpoints(folder.checkpoints).find(checkpoint, ["model"])
    if found is None:
        raise UserError(f"{path} has no checkpoint yet; wait for one, or use `holdover resume`")
    return kind.run(folder, kind, found, objects)


def open_run(path: str | PathLike[str], *, trust: bool) -> tuple[RunFolder, dict[str, Any]]:
    """A run's folder and plain config. With trust, the folders on record become importable."""
    folder = RunFolder.open(path)
    config = folder.config()
    user_code.require_trust(config, Path(path), trust=trust)
    if trust:
        user_code.allow_imports_from([Path.cwd(), *folder.info().get("import_paths", [])])
    return folder, config


def record_objects(kind: TaskSpec, config: dict[str, Any], objects: Objects) -> dict[str, Any]:
    """The config, with a description of each object in place of the section that it replaces."""
    for section, thing in objects.items():
        if section not in kind.record:
            value = thing if isinstance(thing, int | float | str) else "..."
            taken = f" (only {' and '.join(kind.record)} can be an object)" if kind.record else ""
            raise UserError(
                f"{section}=... is no argument for task={config['task']}{taken}; "
                f"write a setting as a string: '{section}={value}'"
            )
    return config | {s: kind.record[s](thing, config.get(s, {})) for s, thing in objects.items()}


def check_objects(kind: TaskSpec, saved: dict[str, Any], objects: Objects) -> None:
    """Only what the run put on record is compared: a later release may give an object more."""
    recorded = record_objects(kind, saved, objects)
    for section in objects:
        if any(
            recorded[section].get(k) != saved[section].get(k) for k in ("given", *saved[section])
        ):
            raise UserError(f"{section}=... is not the one that this run's config.yaml describes")
