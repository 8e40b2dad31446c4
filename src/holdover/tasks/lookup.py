"""One module for each value of `task`: its schema, how to build it, and its kind of Run."""

import importlib
from collections.abc import Mapping
from typing import Any

from holdover.errors import UserError, suggest
from holdover.tasks.spec import TaskSpec

_TASKS = ("classify", "darknet", "detect", "diffuse", "reinforce")


def spec_of(config: Mapping[str, Any]) -> TaskSpec:
    """Imported on demand, so that no task pays for another's libraries."""
    task = config.get("task")
    if task not in _TASKS:
        raise UserError(f"task: there is no task {task}; {suggest(task, _TASKS)}")
    return importlib.import_module(f"holdover.tasks.{task}").SPEC
