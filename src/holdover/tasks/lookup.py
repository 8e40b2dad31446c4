"""From the `task` of a config to its TaskSpec."""

import importlib
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from holdover.config.objects import Objects, given
from holdover.errors import UserError, blame, suggest
from holdover.tasks.spec import TaskSpec


def spec_of(config: Mapping[str, Any], objects: Objects | None = None) -> TaskSpec:
    """Imports the task, so a stored config must have passed the check for trust."""
    task = config.get("task")
    if objects and "task" in objects:
        spec = objects["task"]
    elif isinstance(task, Mapping) and "given" in task:
        return _WITHOUT_ITS_OBJECT
    elif isinstance(task, Mapping):
        if set(task) != {"_target_"}:
            raise UserError("task: it holds only _target_; put the task's keys beside `task`")
        with blame(f"task._target_: cannot use {task['_target_']}"):
            spec = pkgutil.resolve_name(task["_target_"])
    elif task in (names := _built_in()):
        # Each is imported on demand, so that no task pays for another's libraries.
        spec = importlib.import_module(f"holdover.tasks.{task}").SPEC
    else:
        raise UserError(f"task: there is no task {task}; {suggest(task, names)}")
    if not isinstance(spec, TaskSpec):
        raise UserError(f"task: expected a holdover.tasks.TaskSpec, not {spec!r}")
    return spec


def _built_in() -> list[str]:
    folders = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [folder.name for folder in folders if folder.ispkg and folder.name != "vision"]


class _AnyConfig:
    """Stands in for the schema of a task that is not at hand, and asks for it when it is needed."""

    @staticmethod
    def model_validate(_entries: Any) -> Any:
        return given({}, "task")


_WITHOUT_ITS_OBJECT = TaskSpec(build=None, metrics=(), config=_AnyConfig)  # type: ignore[arg-type]
