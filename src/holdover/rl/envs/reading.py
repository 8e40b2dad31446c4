"""What an episode's infos say of it: whether it succeeded, and the sums that the log shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from holdover.errors import UserError


class Reading(NamedTuple):
    """What the infos have said so far. `sums` lacks a key until an info has held it."""

    success: float | None = None
    sums: Mapping[str, float] = {}


@dataclass(frozen=True)
class InfoReader:
    success: Literal["last", "any"] = "last"
    summed: tuple[str, ...] = ()

    def add(self, so_far: Reading, info: Mapping[str, Any]) -> Reading:
        """The reading after one more step."""
        success = info.get("is_success", info.get("success"))
        success = None if success is None else np.asarray(success, float).item()
        if self.success == "any" and so_far.success is not None:
            success = float(np.fmax(so_far.success, success or 0.0))
        sums = {k: so_far.sums.get(k, 0.0) + _number(k, info[k]) for k in self.summed if k in info}
        return Reading(success, {**so_far.sums, **sums})


def _number(key: str, value: Any) -> float:
    """None and NaN are how an environment says that a step has no such value, so they add 0."""
    array = np.asarray(np.nan if value is None else value)
    if array.size != 1 or array.dtype.kind not in "biuf" or np.isinf(array):
        raise UserError(f"env.log: info[{key!r}] must be one finite number, not {value!r:.60}")
    return 0.0 if np.isnan(array) else float(array.item())
