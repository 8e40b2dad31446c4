"""Which timesteps a sampler visits. The names are those of Lin et al. 2024, table 2."""

from numbers import Integral
from typing import Literal, get_args

import numpy as np

from holdover.errors import UserError, suggest

Spacing = Literal["leading", "trailing", "linspace"]


def timesteps(total: int, steps: int, spacing: Spacing) -> list[int]:
    """`steps` distinct indices below `total`, from the noisiest down."""
    if not (isinstance(steps, int | Integral) and 1 <= steps <= total):
        raise UserError(f"steps: must be from 1 to the schedule's {total}, not {steps!r}")
    match spacing:
        case "leading":
            return [index * (total // steps) for index in reversed(range(steps))]
        case "trailing":
            return [round(total - index * total / steps) - 1 for index in range(steps)]
        case "linspace":
            rising = np.linspace(0, total - 1, steps) if steps > 1 else [total - 1]
            return [round(t) for t in reversed(rising)]
    raise UserError(f"spacing: not {spacing}; {suggest(spacing, get_args(Spacing))}")


def solver_timesteps(total: int, steps: int, spacing: Spacing) -> list[int]:
    """Leaves out timestep 0, where DPM-Solver++ ends its last step and calls no denoiser."""
    if spacing == "trailing" or steps not in range(1, total):
        return timesteps(total, steps, spacing)
    return timesteps(total, steps + 1, spacing)[:-1]
