"""Hindsight experience replay (Andrychowicz et al. 2017): goals are relabelled when sampled.

A goal sampler is `sampler(steps, key)`, and returns the new goals. Where they are outcomes of the
steps' own episodes it may return (goals, offsets), which the value floor needs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.core.randomness import apart_from
from holdover.errors import UserError, blame
from holdover.rl.envs.environments import STILL
from holdover.rl.envs.spaces import Spaces
from holdover.rl.replay.ring import Replay, Transitions

Goals = Float[Array, "n goal"]

GoalRule = Callable[[Goals, Goals, Array | None], Float[Array, " n"]]  # (achieved, desired, info)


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
        return replace(self, _slots=self._replay.draw_uniformly(key, len(self._slots)))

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


class Draw(NamedTuple):
    """Where a batch came from."""

    replay: Replay
    slots: Int[Array, " n"]
    rows: Transitions  # Their goals have been relabelled.
    offsets: Int[Array, " n"] | None  # As `Hindsight.sample` returns them.
    step: Array


@dataclass(frozen=True)
class Hindsight:
    sampler: GoalSampler
    k: float  # Relabelled transitions for each real one.
    spaces: Spaces
    reward: GoalRule
    terminated: GoalRule | None  # None where the environment has no `compute_terminated`.
    info_bytes: int = 0
    past_goals: float = 0.0  # The fraction of new goals that are other steps' desired goals.

    @property
    def relabelled_fraction(self) -> float:
        return self.k / (self.k + 1)

    def sample(
        self, replay: Replay, slots: Int[Array, "*steps n"], endings: Array, key: PRNGKeyArray
    ) -> tuple[Transitions, Int[Array, " n"] | None]:
        """The rows in `slots`, of which `relabelled_fraction` have a goal from the sampler.

        The steps of an n-step window all get the goal that is chosen for its first. Also returns,
        if the sampler tells, how many steps after that one its goal was achieved. That offset is
        negative for a row that keeps its real goal.
        """
        sampler_key, coin_key = jax.random.split(key)
        windows = jnp.atleast_2d(slots)
        goals, offsets = self._new_goals(replay, windows[0], sampler_key)
        chosen = jax.random.bernoulli(coin_key, self.relabelled_fraction, windows[0].shape)
        real = replay.take(slots.ravel())
        relabelled = self._relabel(real, jnp.tile(goals, (len(windows), 1)), endings)

        def either(new: Array, old: Array) -> Array:
            column = jax.vmap(jnp.where)(jnp.tile(chosen, len(windows)), new, old)
            return column.reshape(*slots.shape, *old.shape[1:])

        rows = jax.tree.map(either, relabelled, real)
        return rows, None if offsets is None else jnp.where(chosen, offsets, -1)

    def mark_failures(self, rows: Transitions, counted: Array) -> tuple[Transitions, Array]:
        """Marks the new rows that ended for a reason other than their goal.

        Also counts the successes that went on and those that ended, which is how an
        environment without `compute_terminated` shows whether success ends an episode.
        """
        desired = self.desired(rows)
        won = self._ends(rows, desired, self.reward(self.achieved(rows), desired, rows.info))
        endings = jnp.stack([won & ~rows.terminated & counted, won & rows.terminated & counted])
        return rows._replace(failed=rows.terminated & ~won), endings.sum(1)

    def has_moved(self, first: Transitions, last: Transitions) -> Array:
        """Would the start of `first` be a failure, with the outcome of `last` as its goal?

        If not, relabelling makes every step between them a success, which teaches little.
        """
        start = first.observation[:, self.spaces.locate("achieved_goal")[1]]
        end = self.achieved(last)
        best = self.reward(end, end, last.info)
        missed, at_stake = (
            best - self.reward(start, goal, last.info) for goal in (end, self.desired(first))
        )
        # A margin is needed because a dense reward changes with the least jitter.
        return missed > STILL * at_stake

    def leads_to_a_move(self, replay: Replay, slots: Int[Array, " n"]) -> Array:
        """Whether the achieved goal is still at its start after these rows, but ends elsewhere."""
        first, last = (replay.take(slots + way) for way in replay.episode_around(slots))
        return self.has_moved(first, last) & ~self.has_moved(first, replay.take(slots))

    def achieved(self, rows: Transitions) -> Goals:
        return rows.next_observation[:, self.spaces.locate("achieved_goal")[1]]

    def desired(self, rows: Transitions) -> Goals:
        return rows.observation[:, self.spaces.locate("desired_goal")[1]]

    def with_goal(self, observation: Array, goal: Goals) -> Array:
        return observation.at[:, self.spaces.locate("desired_goal")[1]].set(goal)

    def _new_goals(self, replay: Replay, slots: Array, key: Array) -> tuple[Goals, Array | None]:
        steps = ReplaySteps(replay, slots, self.spaces)
        with blame("replay.her"):
            result = self.sampler(steps, key)
        shape = (len(slots), self.spaces.locate("desired_goal")[0].size)
        if (found := jax.tree.map(jnp.shape, result)) not in (shape, (shape, slots.shape)):
            raise UserError(
                f"replay.her: a goal sampler must return goals of shape {shape}, or those and one "
                f"offset a step, not {found}"
            )
        goals, offsets = result if isinstance(result, tuple) else (result, None)
        if not self.past_goals:
            return goals, offsets
        draw_key, coin_key = jax.random.split(apart_from(key))
        is_past = jax.random.bernoulli(coin_key, self.past_goals, slots.shape)
        goals = jnp.where(is_past[:, None], steps.others(draw_key).desired, goals)
        return goals, None if offsets is None else jnp.where(is_past, -1, offsets)

    def _relabel(self, rows: Transitions, goal: Goals, endings: Array) -> Transitions:
        reward = self.reward(self.achieved(rows), goal, rows.info)
        ends = self._ends(rows, goal, reward)
        if self.terminated is None:
            went_on, ended = endings
            ends &= (went_on == 0) & (ended > 0)
        return rows._replace(
            observation=self.with_goal(rows.observation, goal),
            next_observation=self.with_goal(rows.next_observation, goal),
            reward=reward,
            terminated=rows.failed | ends,
        )

    def _ends(self, rows: Transitions, goal: Goals, reward: Array) -> Array:
        """`compute_terminated`, or else success: a reward as good as standing on the goal."""
        if self.terminated is None:
            return reward >= self.reward(goal, goal, rows.info)
        return self.terminated(self.achieved(rows), goal, rows.info) != 0
