"""One module for each value of `task`: its schema, how to build it, and its kind of Run."""

import importlib
from collections.abc import Mapping
from typing import Any

from holdover.api.run import Kind
from holdover.errors import UserError, suggest

_TASKS = ("classify", "darknet", "detect", "diffuse", "reinforce")


def kind_of(config: Mapping[str, Any]) -> Kind:
    """Imported on demand, so that no task pays for another's libraries."""
    task = config.get("task")
    if task not in _TASKS:
        raise UserError(f"task: there is no task {task}; {suggest(task, _TASKS)}")
    return importlib.import_module(f"{__name__}.{task}").KIND
