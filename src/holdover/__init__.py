"""Holdover: train, resume and read JAX runs whose every non-gradient value is explicit state."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from holdover import diffusion, layers, rl, schedules, tasks, vision
    from holdover.api.loading import load
    from holdover.api.training import train
    from holdover.comparison import compare
    from holdover.core.buffers import buffers
    from holdover.errors import RunError, StopTraining, UserError
    from holdover.sweeps.python import load_sweep, resume, sweep

__all__ = [
    "RunError",
    "StopTraining",
    "UserError",
    "buffers",
    "compare",
    "diffusion",
    "layers",
    "load",
    "load_sweep",
    "resume",
    "rl",
    "schedules",
    "sweep",
    "tasks",
    "train",
    "vision",
]

# Names load on first use: `holdover --help` and `holdover.schedules` must not pay for the rest.
_HOMES = {
    "RunError": "errors",
    "StopTraining": "errors",
    "UserError": "errors",
    "buffers": "core.buffers",
    "compare": "comparison",
    "load": "api.loading",
    "load_sweep": "sweeps.python",
    "resume": "sweeps.python",
    "sweep": "sweeps.python",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"holdover.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"holdover.{name}")
    raise AttributeError(f"module 'holdover' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
