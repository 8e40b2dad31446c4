"""What a reader of recorded episodes gives, and whether they fit an environment."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from holdover.errors import UserError
from holdover.rl.envs.environments import Episode
from holdover.rl.envs.spaces import Part, Spaces

# These arguments of an environment change only how it is drawn.
_OF_DRAWING = (
    "render_mode",
    "width",
    "height",
    "camera_id",
    "camera_name",
    "default_camera_config",
)


class Origin(NamedTuple):
    """How an environment was made. Nothing that it names is imported.

    Attributes:
        name: Its id, or the name of what made it.
        kwargs: Its arguments.
        wrappers: Each wrapper's name and arguments, innermost first.
    """

    name: str
    kwargs: Mapping[str, Any]
    wrappers: Sequence[tuple[str, Mapping[str, Any]]]


class Recording(NamedTuple):
    """Recorded episodes, oldest first.

    Attributes:
        spaces: The spaces in which they were recorded.
        episodes: How many there are.
        steps: How many steps they have in all.
        read: Takes the index of the first that is wanted, and the environment's spaces, whose
            order the flat observations then have. Its flag says whether infos are wanted.
        origins: Takes an environment and the config's section that made it, and describes first
            the recorded environment and then that one, in the same terms, if there is a record.
    """

    spaces: Spaces
    episodes: int
    steps: int
    read: Callable[[int, Spaces, bool], Iterator[Episode]]
    origins: Callable[[gym.Env, Mapping[str, Any]], tuple[Origin, Origin]] | None


def check_spaces(theirs: Spaces, ours: Spaces) -> None:
    """The parts of an observation may differ in their order and their type, but in nothing else."""
    found, wanted = ({x.path: x for x in each.parts + each.images} for each in (theirs, ours))
    for path, part in (wanted | found).items():
        if (has := _of_part(found.get(path))) != (needs := _of_part(wanted.get(path))):
            raise UserError(f"its {part.name} is {has}, but the environment's is {needs}")
    is_alike = (theirs.discrete, theirs.action_shape) == (ours.discrete, ours.action_shape)
    bounds, own_bounds = (each.action_low + each.action_high for each in (theirs, ours))
    if not (is_alike and np.allclose(bounds, own_bounds)):
        raise UserError(
            f"its action is {describe_action(theirs)}, "
            f"but the environment's is {describe_action(ours)}"
        )


def difference(theirs: Origin, ours: Origin, env: gym.Env) -> str | None:
    """The first thing that sets the recorded environment apart from `env`, and how to match it.

    Equal spaces show little: Walker2d and HalfCheetah have the same. Versions of one task pass,
    since published data is mostly older than the installed simulator.
    """
    if len({re.sub(r".*[:.]|-v\d+$", "", each.name) for each in (theirs, ours)}) > 1:
        return f"it was recorded in {theirs.name}, and this run is in {ours.name}; choose that one"
    registered = gym.registry.get(ours.name.rpartition(":")[2])
    defaults = _defaults_of(type(env.unwrapped)) | (registered.kwargs if registered else {})
    for key in sorted((theirs.kwargs.keys() | ours.kwargs.keys()) - set(_OF_DRAWING)):
        then, now = (_plain(each.kwargs.get(key, defaults.get(key))) for each in (theirs, ours))
        if then != now:
            return (
                f"it was recorded with {key}={then}, and this run has {now}; set env.kwargs.{key}"
            )
    if _plain(theirs.wrappers) != _plain(ours.wrappers):
        then, now = (_of_wrappers(each.wrappers) for each in (theirs, ours))
        return f"it was recorded in {then}, and this run has {now}; name the same in env.wrappers"
    return None


def _defaults_of(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _plain(value: Any) -> Any:
    """The value as a record would give it back, which has no tuples and no arrays."""
    return json.loads(json.dumps(value, default=lambda x: getattr(x, "tolist", x.__repr__)()))


def _of_wrappers(wrappers: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
    calls = [
        f"{name}({', '.join(f'{key}={value}' for key, value in arguments.items())})"
        for name, arguments in wrappers
    ]
    return " inside ".join(calls) or "no wrapper"


def _of_part(part: Part | None) -> str:
    if part is None:
        return "missing"
    return _choices(part.choices[0], part.choices[-1]) if part.choices else f"of shape {part.shape}"


def describe_action(spaces: Spaces) -> str:
    if spaces.discrete:
        return _choices(spaces.action_low[0], spaces.action_high[0])
    low, high = (
        ", ".join(f"{bound:g}" for bound in (bounds if len(set(bounds)) > 1 else bounds[:1]))
        for bounds in (spaces.action_low, spaces.action_high)
    )
    return f"of shape {spaces.action_shape}, from {low} to {high}"


def _choices(first: float, last: float) -> str:
    return f"Discrete, from {first} to {last}"
