"""An environment's spaces as plain data, so that a loaded agent can act without a simulator."""

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from jaxtyping import Float

from holdover.errors import UserError

_GOAL_KEYS = {("achieved_goal",), ("desired_goal",)}


@dataclass(frozen=True)
class Part:
    """One array of an observation. A Discrete one has `choices`, and becomes one-hot."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str
    choices: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return len(self.choices) or math.prod(self.shape)

    def flatten(self, observation: Any) -> Float[np.ndarray, "*batch size"]:
        try:
            value = np.asarray(reduce(operator.getitem, self.path, observation))
        except (LookupError, TypeError) as error:
            raise UserError(f"{self._name} is missing") from error
        batch = value.shape[: value.ndim - len(self.shape)]
        if (*batch, *self.shape) != value.shape:
            raise UserError(f"{self._name} has shape {value.shape}, but its space {self.shape}")
        if self.choices:
            return (value[..., None] == self.choices).astype(np.float32)
        return value.astype(np.float32).reshape(*batch, self.size)

    @property
    def _name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


@dataclass(frozen=True)
class Spaces:
    """Networks see an observation as one vector: its parts, flattened and joined in order."""

    parts: tuple[Part, ...]
    action_shape: tuple[int, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]

    @classmethod
    def of(cls, observations: spaces.Space, actions: spaces.Space) -> Self:
        if not isinstance(actions, spaces.Box) or actions.dtype.kind != "f":  # type: ignore[union-attr]
            raise UserError(
                f"env.id: the actions are {actions}, but these agents need continuous ones; "
                "choose an environment whose action space is a Box of floats"
            )
        if not actions.is_bounded():
            raise UserError("env.id: the action space is unbounded; give its Box finite bounds")
        low, high = actions.low.ravel().tolist(), actions.high.ravel().tolist()
        return cls(tuple(_parts(observations)), actions.shape, tuple(low), tuple(high))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        def frozen(entries: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in entries.items()}

        parts = [Part(**frozen(part)) for part in saved["parts"]]
        return cls(**frozen({**saved, "parts": parts}))

    @property
    def observation_size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def has_goals(self) -> bool:
        goals = [part for part in self.parts if part.path in _GOAL_KEYS and not part.choices]
        return len(goals) == 2 and goals[0].shape == goals[1].shape

    def locate(self, key: str) -> tuple[Part, slice]:
        """The part called `key`, and where it lies in the vector."""
        index = [part.path for part in self.parts].index((key,))
        start = sum(part.size for part in self.parts[:index])
        return self.parts[index], slice(start, start + self.parts[index].size)

    def way_to_goal(self, flat: np.ndarray) -> np.ndarray:
        """Desired minus achieved goal."""
        achieved, desired = self._goal_places
        return flat[..., desired] - flat[..., achieved]

    @cached_property
    def _goal_places(self) -> tuple[slice, slice]:
        return self.locate("achieved_goal")[1], self.locate("desired_goal")[1]

    def flatten(self, observation: Any) -> Float[np.ndarray, "*batch observation"]:
        return np.concatenate([part.flatten(observation) for part in self.parts], axis=-1)


def _parts(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[Part]:
    match space:
        case spaces.Dict():
            for key, inner in space.items():
                yield from _parts(inner, (*path, key))
        case spaces.Tuple():
            for index, inner in enumerate(space):
                yield from _parts(inner, (*path, index))
        case spaces.Discrete():
            yield Part(path, (), "int64", tuple(range(space.start, space.start + space.n)))
        case spaces.Box() | spaces.MultiBinary() | spaces.MultiDiscrete():
            yield Part(path, tuple(map(int, space.shape)), str(space.dtype))
        case _:
            raise UserError(
                f"env.id: a {type(space).__name__} observation has no fixed size; "
                "wrap the environment so that it gives arrays"
            )
