"""What an episode's infos say of it, and an info as a row of bytes, which needs no pickle."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from flax import serialization

from holdover.errors import RunError, UserError

_HEADER = 4


def pack(info: Mapping[str, Any]) -> bytes:
    """Keeps numbers, arrays, text, and lists and dicts of them; any other object becomes None."""
    payload = serialization.msgpack_serialize(_plain(info), in_place=True)
    return len(payload).to_bytes(_HEADER) + payload


def as_rows(packed: list[bytes], width: int) -> np.ndarray:
    if (longest := max(map(len, packed))) > width:
        raise RunError(
            f"replay.info_bytes: a step's info takes {longest} bytes and a row holds {width}; "
            f"train again with replay.info_bytes={2 * longest}"
        )
    return np.array(packed, dtype=f"S{width}").view(np.uint8).reshape(len(packed), width)


def from_row(row: np.ndarray | bytes) -> bytes:
    """What `pack` gave, without the row's padding."""
    data = bytes(row)
    return data[: _HEADER + int.from_bytes(data[:_HEADER])]


def unpack(row: np.ndarray | bytes) -> dict[str, Any]:
    return serialization.msgpack_restore(from_row(row)[_HEADER:])


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, np.ndarray | np.generic):
        return value if value.dtype.kind in "biuf" else _plain(value.tolist())
    return value if type(value) in (bool, int, float, str) else None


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
