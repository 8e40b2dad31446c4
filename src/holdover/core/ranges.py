"""Checks of numbers that are passed in from Python, as strict as those of config keys."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from holdover.errors import UserError


class Range(NamedTuple):
    description: str
    holds: Callable[[Any], bool]

    def check(self, prefix: str, **arguments: Any) -> None:
        """Refuses the first argument that is outside the range. A traced one cannot be checked."""
        for name, value in arguments.items():
            if isinstance(value, jax.core.Tracer):
                continue
            is_array = isinstance(value, np.ndarray | jax.Array)
            for number in np.ravel(value).tolist() if is_array else [value]:
                is_real = isinstance(number, numbers.Real) or hasattr(number, "dtype")
                if not (is_real and math.isfinite(number) and self.holds(number)):
                    raise UserError(f"{prefix}{name} must be {self.description}, not {number!r}")


FINITE = Range("a finite number", lambda _: True)
POSITIVE = Range("a number above 0", lambda x: x > 0)
NON_NEGATIVE = Range("a number of at least 0", lambda x: x >= 0)
AT_LEAST_ONE = Range("a number of at least 1", lambda x: x >= 1)
FRACTION = Range("from 0 to 1", lambda x: 0 <= x <= 1)
COUNT = Range("a whole number of at least 1", lambda x: x >= 1 and isinstance(x, numbers.Integral))
