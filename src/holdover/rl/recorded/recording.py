"""What a reader of recorded episodes gives, and whether they fit an environment."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from holdover.errors import UserError
from holdover.rl.envs.environments import Episode
from holdover.rl.envs.spaces import Part, Spaces


class Recording(NamedTuple):
    """Recorded episodes, oldest first.

    Attributes:
        spaces: The spaces in which they were recorded.
        env_id: The environment that they came from, if that is on record.
        episodes: How many there are.
        steps: How many steps they have in all.
        read: Takes the index of the first that is wanted, and the environment's spaces, whose
            order the flat observations then have. Its flag says whether infos are wanted.
    """

    spaces: Spaces
    env_id: str | None
    episodes: int
    steps: int
    read: Callable[[int, Spaces, bool], Iterator[Episode]]


def check_spaces(theirs: Spaces, ours: Spaces) -> None:
    """The parts of an observation may differ in their order and their type, but in nothing else."""
    found, wanted = ({part.path: part for part in each.parts} for each in (theirs, ours))
    for path, part in (wanted | found).items():
        if (has := _of_part(found.get(path))) != (needs := _of_part(wanted.get(path))):
            raise UserError(f"its {part.name} is {has}, but the environment's is {needs}")
    is_alike = (theirs.discrete, theirs.action_shape) == (ours.discrete, ours.action_shape)
    bounds, own_bounds = (each.action_low + each.action_high for each in (theirs, ours))
    if not (is_alike and np.allclose(bounds, own_bounds)):
        raise UserError(
            f"its action is {_of_action(theirs)}, but the environment's is {_of_action(ours)}"
        )


def _of_part(part: Part | None) -> str:
    if part is None:
        return "missing"
    return _choices(part.choices[0], part.choices[-1]) if part.choices else f"of shape {part.shape}"


def _of_action(spaces: Spaces) -> str:
    if spaces.discrete:
        return _choices(spaces.action_low[0], spaces.action_high[0])
    low, high = (
        ", ".join(f"{bound:g}" for bound in (bounds if len(set(bounds)) > 1 else bounds[:1]))
        for bounds in (spaces.action_low, spaces.action_high)
    )
    return f"of shape {spaces.action_shape}, from {low} to {high}"


def _choices(first: float, last: float) -> str:
    return f"Discrete, from {first} to {last}"
