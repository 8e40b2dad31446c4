"""`loss.class_weights`, for the tasks that have classes."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator

from holdover.errors import UserError, suggest


def _checked(value: Any) -> Any:
    numbers = list(value.values()) if isinstance(value, dict) else value
    if value in (None, "balanced") or (
        isinstance(numbers, list)
        and all(type(number) in (int, float) and 0 < number < math.inf for number in numbers)
    ):
        return value
    raise ValueError(f"must be balanced, or weights above 0 as [1,5] or {{cat:5}}, not {value!r}")


ClassWeights = Annotated[Any, PlainValidator(_checked)]


def weights_from_counts(
    choice: Any, counts: np.ndarray, classes: Sequence[str]
) -> tuple[float, ...] | None:
    """A weight for each class, or None. `counts` says how often each occurs in training."""
    if choice == "balanced":
        return tuple((counts.sum() / len(classes) / np.maximum(counts, 1)).tolist())
    if isinstance(choice, dict):
        named = {str(name): weight for name, weight in choice.items()}
        for name in named.keys() - set(classes):
            raise UserError(f"loss.class_weights: no class is {name}; {suggest(name, classes)}")
        return tuple(float(named.get(name, 1)) for name in classes)
    if choice is not None and len(choice) != len(classes):
        raise UserError(f"loss.class_weights: give one for each of {', '.join(classes)}")
    return None if choice is None else tuple(map(float, choice))
