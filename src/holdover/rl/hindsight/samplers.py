"""Goal samplers, which choose a new goal for each transition that is drawn from the replay.

A sampler is `sampler(steps, key)`, and returns the goals. Where they are outcomes of the steps' own
episodes it may return (goals, offsets), which the value floor needs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.rl.envs.spaces import Spaces
from holdover.rl.replay.ring import Replay

Goals = Float[Array, "n goal"]


@dataclass(frozen=True)
class ReplaySteps:
    """The steps of one batch, and a view of the episodes that they belong to."""

    _replay: Replay
    _slots: Int[Array, " n"]
    _spaces: Spaces

    @property
    def earlier(self) -> Int[Array, " n"]:
        """How many steps before each one its episode still has in the replay."""
        return -self._replay.episode_around(self._slots)[0]

    @property
    def later(self) -> Int[Array, " n"]:
        """How many steps of its episode follow each one."""
        return self._replay.episode_around(self._slots)[1]

    @property
    def desired(self) -> Goals:
        """The goal that each step really had."""
        return self._replay.take(self._slots).observation[:, self._place("desired_goal")]

    def achieved(self, offsets: ArrayLike = 0) -> Goals:
        """The goal that was achieved by the step so many places after each one.

        Args:
            offsets: One integer a step, or one for all. 0 is the step's own outcome. An offset
                past either end of the episode means that end.
        """
        slots = self._slots + jnp.clip(offsets, -self.earlier, self.later)
        return self._replay.take(slots).next_observation[:, self._place("achieved_goal")]

    def others(self, key: PRNGKeyArray) -> "ReplaySteps":
        """As many other steps, drawn uniformly from the whole replay.

        Args:
            key: The randomness of that draw.
        """
        slots = jax.random.randint(key, self._slots.shape, 0, self._replay.size)
        return replace(self, _slots=slots)

    def _place(self, key: str) -> slice:
        return self._spaces.locate(key)[1]


GoalSampler = Callable[[ReplaySteps, PRNGKeyArray], Any]


def future(steps: ReplaySteps, key: PRNGKeyArray) -> tuple[Goals, Array]:
    offsets = jax.random.randint(key, steps.later.shape, 0, steps.later + 1)
    return steps.achieved(offsets), offsets


def final(steps: ReplaySteps, key: PRNGKeyArray) -> tuple[Goals, Array]:
    return steps.achieved(steps.later), steps.later


def episode(steps: ReplaySteps, key: PRNGKeyArray) -> tuple[Goals, Array]:
    offsets = jax.random.randint(key, steps.later.shape, -steps.earlier, steps.later + 1)
    return steps.achieved(offsets), offsets


SAMPLERS: dict[str, GoalSampler] = {"future": future, "final": final, "episode": episode}
