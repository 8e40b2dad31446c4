"""An environment's spaces as plain data, so that a loaded agent can act without a simulator."""

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float

from holdover.errors import UserError

_GOAL_KEYS = {("achieved_goal",), ("desired_goal",)}
# Simulators write "no limit" as a huge number: 1e10 in MuJoCo, or the largest float32.
_UNBOUNDED = 1e10
_MOST_CHOICES = 1_000_000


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
            raise UserError(f"{self.name} is missing") from error
        batch = value.shape[: value.ndim - len(self.shape)]
        if (*batch, *self.shape) != value.shape:
            raise UserError(f"{self.name} has shape {value.shape}, but its space {self.shape}")
        if self.choices:
            one_hot = value[..., None] == self.choices
            if not one_hot.any(-1).all():
                stray, first, last = value[~one_hot.any(-1)][0], self.choices[0], self.choices[-1]
                raise UserError(f"{self.name} is {stray}, but its space is from {first} to {last}")
            return one_hot.astype(np.float32)
        with np.errstate(over="ignore"):  # Whoever plays the episode names a number too large.
            return value.astype(np.float32).reshape(*batch, self.size)

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


@dataclass(frozen=True)
class Spaces:
    """An environment's spaces. An algorithm needs only `observation_size` and `action_size`.

    Networks see an observation as one vector: its parts, flattened and joined in order.

    Args:
        parts: The arrays of an observation.
        action_shape: The shape of the environment's action.
        action_low: The lower bounds of that action, flattened.
        action_high: Its upper bounds, flattened.
        discrete: Whether the action is one integer within those bounds. An algorithm counts such
            actions from 0, and `action_size` is how many there are.
    """

    parts: tuple[Part, ...]
    action_shape: tuple[int, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    discrete: bool = False

    @classmethod
    def of(cls, observations: spaces.Space, actions: spaces.Space) -> Self:
        if isinstance(actions, spaces.Discrete):
            first, last = int(actions.start), int(actions.start + actions.n - 1)
            return cls(tuple(_parts(observations)), (), (first,), (last,), discrete=True)
        if not isinstance(actions, spaces.Box) or actions.dtype.kind != "f":  # type: ignore[union-attr]
            raise UserError(
                f"the actions are {actions}, but an agent needs continuous ones, as a Box "
                "of floats, or one Discrete; wrap the environment so that it takes one of them"
            )
        low, high = actions.low.ravel().tolist(), actions.high.ravel().tolist()
        if (largest := max(map(abs, low + high))) >= _UNBOUNDED:
            raise UserError(
                f"the action space is unbounded (it reaches {largest:.3g}), and an agent "
                "spreads its actions over the whole of it; give its Box the bounds of real "
                "actions, and use no wrapper that removes them, as ClipAction does"
            )
        return cls(tuple(_parts(observations)), actions.shape, tuple(low), tuple(high))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        def frozen(entries: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in entries.items()}

        parts = [Part(**frozen(part)) for part in saved["parts"]]
        return cls(**frozen({**saved, "parts": parts}))

    def to_json(self) -> dict[str, Any]:
        """Omits a false `discrete`, because a resume compares this with what older runs stored."""
        return {key: value for key, value in asdict(self).items() if value is not False}

    @property
    def observation_size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def action_size(self) -> int:
        if self.discrete:
            return int(self.action_high[0] - self.action_low[0]) + 1
        return len(self.action_low)

    @property
    def blank_action(self) -> np.ndarray:
        """Zeros of the shape and type that an action has inside an algorithm."""
        return np.zeros((), np.int32) if self.discrete else np.zeros(self.action_size, np.float32)

    @property
    def why_no_goals(self) -> str | None:
        """What keeps the observations from holding two comparable goals, if anything does."""
        goals = [part for part in self.parts if part.path[:1] in _GOAL_KEYS]
        if {part.path[:1] for part in goals} != _GOAL_KEYS:
            return "its observations lack achieved_goal or desired_goal"
        if nested := dict.fromkeys(str(part.path[1]) for part in goals if len(part.path) > 1):
            return f"its goals hold several arrays ({', '.join(nested)}), where one is needed"
        if any(part.choices for part in goals):
            return "its goals are Discrete, where an array is needed"
        if goals[0].shape != goals[1].shape:
            return f"its two goals differ in shape: {goals[0].shape} and {goals[1].shape}"
        return None

    def rescale(self, action: Float[Array, "*batch action"]) -> Array:
        """An algorithm's action, from [-1, 1] or counted from 0, as the environment takes it."""
        if self.discrete:
            return action + int(self.action_low[0])
        bounds = (self.action_low, self.action_high)
        low, high = (jnp.broadcast_to(jnp.array(bound), action.shape) for bound in bounds)
        scaled = jnp.clip((low + high) / 2 + action * (high - low) / 2, low, high)
        return scaled.reshape((*action.shape[:-1], *self.action_shape))

    def unscale(self, actions: np.ndarray) -> np.ndarray:
        """Undoes `rescale` for a batch. What lies beyond the bounds counts as the bound."""
        low, high = np.array(self.action_low), np.array(self.action_high)
        within = np.clip(np.reshape(actions, (len(actions), len(low))), low, high)
        if self.discrete:
            return (within - low)[:, 0].astype(np.int32)
        width = np.where(high > low, high - low, 1)
        return ((2 * within - low - high) / width).astype(np.float32)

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
        """An `observation` as the environment gives it, or a batch of them, as flat vectors."""
        return np.concatenate([part.flatten(observation) for part in self.parts], axis=-1)


def _parts(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[Part]:
    match space:
        case spaces.Dict():
            for key, inner in space.items():
                yield from _parts(inner, (*path, key))
        case spaces.Tuple():
            for index, inner in enumerate(space):
                yield from _parts(inner, (*path, index))
        case spaces.Discrete() if space.n > _MOST_CHOICES:
            raise UserError(
                f"an observation is {space}, and a one-hot vector may have up to "
                f"{_MOST_CHOICES:,} entries; wrap the environment so that it gives features"
            )
        case spaces.Discrete():
            yield Part(path, (), "int64", tuple(range(space.start, space.start + space.n)))
        case spaces.Box() | spaces.MultiBinary() | spaces.MultiDiscrete():
            yield Part(path, tuple(map(int, space.shape)), str(space.dtype))
        case _:
            raise UserError(
                f"a {type(space).__name__} observation has no fixed size; "
                "wrap the environment so that it gives arrays"
            )
