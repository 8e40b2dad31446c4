"""Telling any Flax module whether it is training."""

import inspect
from typing import Any

from jax import Array

# The names under which modules ask, and the answer in training.
_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def call(method: Any, *inputs: Array, train: bool) -> Array:
    names = inspect.signature(method).parameters
    return method(*inputs, **{name: train == yes for name, yes in _FLAGS.items() if name in names})
