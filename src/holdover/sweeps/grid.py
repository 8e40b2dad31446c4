"""The values that a sweep's overrides list, and the grid of their combinations."""

import itertools
import math
import random
from collections.abc import Sequence
from decimal import Decimal

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from holdover.errors import UserError
from holdover.sweeps.plan import MAX_JOBS


def grid(overrides: Sequence[Override]) -> list[list[str]]:
    """The overrides of each job, in Hydra's order: the last key varies fastest."""
    size = math.prod(map(count_values, overrides))
    if size == 0:
        raise no_jobs()
    check_size(size)
    return [list(lines) for lines in itertools.product(*map(lines_of, overrides))]


def no_jobs() -> UserError:
    return UserError("the sweep has no jobs; give each swept key at least one value")


def check_size(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise UserError(
            f"the sweep would have {jobs:,} jobs, and the limit is {MAX_JOBS:,}; "
            "sweep fewer values, or sample them with hydra/sweeper=search"
        )


def count_values(override: Override) -> int:
    """How many values an override lists. A range is counted without being gone through."""
    value = override.value()
    if override.is_interval_sweep():
        raise UserError(
            f"{override.key_or_group}: a grid cannot list an INTERVAL; "
            "list its values, or sample it with hydra/sweeper=search"
        )
    if not isinstance(value, RangeSweep):
        return len(lines_of(override))
    start, stop, step = _as_typed(value)
    if not (step and all(number.is_finite() for number in (start, stop, step))):
        raise UserError(f"{override.key_or_group}: this range has no end; give it one, and a step")
    return max(math.ceil((stop - start) / step), 0)


def lines_of(override: Override) -> list[str]:
    """One override for each value."""
    sweep = override.value()
    if isinstance(sweep, RangeSweep) and not isinstance(sweep.range(), range):
        start, _, step = _as_typed(sweep)
        values = [str(float(start + n * step)) for n in range(count_values(override))]
        if sweep.shuffle:
            random.shuffle(values)
    elif override.is_sweep_override():
        values = list(override.sweep_string_iterator())
    else:
        values = [override.get_value_element_as_str()]
    return [f"{override.get_key_element()}={value}" for value in values]


def first_line(override: Override) -> str:
    """The override with one of its values, also where it has too many to list."""
    sweep = override.value()
    if isinstance(sweep, IntervalSweep | RangeSweep):
        return f"{override.get_key_element()}={sweep.start}"
    return lines_of(override)[0]


def _as_typed(sweep: RangeSweep) -> list[Decimal]:
    """Its start, end and step as decimals. Hydra's binary 0.95 + 5 * 0.01 falls short of 1."""
    numbers = sweep.start, sweep.stop, sweep.step
    return [Decimal(n if isinstance(n, int) else f"{n:.14g}") for n in numbers]
