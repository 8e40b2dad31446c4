"""An environment's spaces as plain data, so that a loaded agent can act without a simulator."""

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float

from holdover.errors import UserError

_GOAL_KEYS = {("achieved_goal",), ("desired_goal",)}
# Simulators write "no limit" as a huge number: 1e10 in MuJoCo, or the largest float32.
_UNBOUNDED = 1e10
_MOST_CHOICES = 1_000_000
_SMALLEST_IMAGE = 8  # Below this side an array of bytes is a board or a memory, and no picture.
VECTOR = "vector"  # Beside images, this names all other parts of an observation.

Observation = Any  # A flat vector, a lone image, or a dict of images and a VECTOR.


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

    def read(self, observation: Any) -> np.ndarray:
        """This part of an observation as the environment gives it, or of a batch of them."""
        try:
            value = np.asarray(reduce(operator.getitem, self.path, observation))
        except (LookupError, TypeError) as error:
            raise UserError(f"{self.name} is missing") from error
        if value.shape[max(value.ndim - len(self.shape), 0) :] != self.shape:
            raise UserError(f"{self.name} has shape {value.shape}, but its space {self.shape}")
        return value

    def flatten(self, observation: Any) -> Float[np.ndarray, "*batch size"]:
        value = self.read(observation)
        batch = value.shape[: value.ndim - len(self.shape)]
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


class Image(Part):
    """A part whose bytes run from 0 to 255. Its other axes hold colours or stacked frames."""

    @property
    def key(self) -> str:
        return "/".join(map(str, self.path)) or "image"

    @property
    def rows_axis(self) -> int:
        """The axis of its rows, counted from the end. That of its columns comes next."""
        return _rows_axis(self.shape)

    def pixels(self, observation: Any) -> np.ndarray:
        """A copy, because an environment may draw each frame into the same array."""
        value = self.read(observation)
        pixels = value.astype(np.uint8)
        if value.dtype != np.uint8 and not np.array_equal(pixels, value):
            raise UserError(f"{self.name} must hold whole numbers from 0 to 255, as its space says")
        return pixels

    def channels_last(self, images: Array) -> Array:
        """As (batch, rows, columns, channels), where stacked frames count as channels."""
        images = images.reshape(-1, *self.shape)
        images = jnp.moveaxis(images, (self.rows_axis, self.rows_axis + 1), (1, 2))
        return images.reshape(*images.shape[:3], -1)


@dataclass(frozen=True)
class Spaces:
    """An environment's spaces. Most algorithms need only `observation_size` and `action_size`.

    An observation reaches an algorithm as one vector: its parts, flattened and joined in order.
    Images stay as they are. A lone one is the observation itself, and otherwise that is a dict of
    the images, with the vector of any other parts under "vector".

    Args:
        parts: The arrays of an observation that make up its vector.
        action_shape: The shape of the environment's action.
        action_low: The lower bounds of that action, flattened.
        action_high: Its upper bounds, flattened.
        discrete: Whether the action is one integer within those bounds. An algorithm counts such
            actions from 0, and `action_size` is how many there are.
        images: The arrays of an observation that are images.
        masked: Whether `info["action_mask"]` says which of the discrete actions are allowed.
    """

    parts: tuple[Part, ...]
    action_shape: tuple[int, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    discrete: bool = False
    images: tuple[Image, ...] = ()
    masked: bool = False

    @classmethod
    def of(cls, observations: spaces.Space, actions: spaces.Space, *, images: bool = True) -> Self:
        """Without `images`, an image is flattened like any other part, as in older runs."""
        found = list(_parts(observations, images))
        parts = tuple(part for part in found if not isinstance(part, Image))
        pictures = tuple(part for part in found if isinstance(part, Image))
        if any(image.key == VECTOR for image in pictures):
            raise UserError(f"an image may not be called {VECTOR!r}; rename it in a wrapper")
        if isinstance(actions, spaces.Discrete):
            first, last = int(actions.start), int(actions.start + actions.n - 1)
            return cls(parts, (), (first,), (last,), discrete=True, images=pictures)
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
        return cls(parts, actions.shape, tuple(low), tuple(high), images=pictures)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        def frozen(entries: Mapping[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in entries.items()}

        parts = [Part(**frozen(part)) for part in saved["parts"]]
        images = [Image(**frozen(image)) for image in saved.get("images", ())]
        return cls(**frozen({**saved, "parts": parts, "images": images}))

    def to_json(self) -> dict[str, Any]:
        """Omits what is not in use, because a resume compares this with what older runs stored."""
        unused = [key for key in ("discrete", "images", "masked") if not getattr(self, key)]
        return {key: value for key, value in asdict(self).items() if key not in unused}

    @property
    def observation_size(self) -> int:
        """The length of an observation's vector, which leaves out its images."""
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
    def blank_observation(self) -> Observation:
        """Zeros of the shapes and types that an observation has inside an algorithm."""
        images = {image.key: np.zeros(image.shape, np.uint8) for image in self.images}
        return self.joined(np.zeros(self.observation_size, np.float32), images)

    @property
    def why_no_goals(self) -> str | None:
        """What keeps the observations from holding two comparable goals, if anything does."""
        if any(image.path[:1] in _GOAL_KEYS for image in self.images):
            return "its goals are images, where a vector is needed"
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
        """The vector of an `observation` as the environment gives it, or those of a batch."""
        if not self.parts:
            image = self.images[0]
            return np.zeros((*image.read(observation).shape[: -len(image.shape)], 0), np.float32)
        return np.concatenate([part.flatten(observation) for part in self.parts], axis=-1)

    def pixels(self, observation: Any) -> dict[str, np.ndarray]:
        """The images of an `observation` as the environment gives it, or those of a batch."""
        return {image.key: image.pixels(observation) for image in self.images}

    def joined(self, vector: Any, images: Mapping[str, Any]) -> Observation:
        """An algorithm's observation, from its `vector` and its `images`."""
        if not self.images:
            return vector
        if self.parts:
            return {**images, VECTOR: vector}
        return dict(images) if len(self.images) > 1 else images[self.images[0].key]

    def parted(self, observation: Observation) -> tuple[Any, dict[str, Any]]:
        """The vector of an algorithm's `observation`, if it has one, and its images."""
        if not self.images:
            return observation, {}
        if not isinstance(observation, Mapping):
            return None, {self.images[0].key: observation}
        return observation.get(VECTOR), {each.key: observation[each.key] for each in self.images}

    def batch_shape(self, observation: Observation) -> tuple[int, ...]:
        """The leading axes of an algorithm's `observation`. A single one has none."""
        found, blank = (jax.tree.leaves(x)[0] for x in (observation, self.blank_observation))
        return found.shape[: found.ndim - blank.ndim]

    def as_vector(self, action: Any) -> Any:
        """An algorithm's `action` as `action_size` floats. A discrete one becomes one-hot."""
        if not self.discrete:
            return action
        choices = np.arange(self.action_size).reshape(*[1] * action.ndim, -1)
        return (action[..., None] == choices).astype(np.float32)


def _rows_axis(shape: tuple[int, ...]) -> int:
    """Rows and columns are the two neighbouring axes whose shorter is longest, or else square."""

    def likeness(axis: int) -> tuple[int, bool]:
        return min(shape[axis], shape[axis + 1]), shape[axis] == shape[axis + 1]

    return max(range(-len(shape), -1), key=likeness)


def _is_image(space: spaces.Box) -> bool:
    if space.dtype != np.uint8 or not 2 <= len(space.shape) <= 4 or (space.high != 255).any():
        return False
    axis = _rows_axis(space.shape)
    return min(space.shape[axis], space.shape[axis + 1]) >= _SMALLEST_IMAGE


def _parts(space: spaces.Space, images: bool, path: tuple[str | int, ...] = ()) -> Iterator[Part]:
    match space:
        case spaces.Dict():
            for key, inner in space.items():
                yield from _parts(inner, images, (*path, key))
        case spaces.Tuple():
            for index, inner in enumerate(space):
                yield from _parts(inner, images, (*path, index))
        case spaces.Discrete() if space.n > _MOST_CHOICES:
            raise UserError(
                f"an observation is {space}, and a one-hot vector may have up to "
                f"{_MOST_CHOICES:,} entries; wrap the environment so that it gives features"
            )
        case spaces.Discrete():
            yield Part(path, (), "int64", tuple(range(space.start, space.start + space.n)))
        case spaces.Box() if images and _is_image(space):
            yield Image(path, tuple(map(int, space.shape)), "uint8")
        case spaces.Box() | spaces.MultiBinary() | spaces.MultiDiscrete():
            yield Part(path, tuple(map(int, space.shape)), str(space.dtype))
        case _:
            raise UserError(
                f"a {type(space).__name__} observation has no fixed size; "
                "wrap the environment so that it gives arrays"
            )
