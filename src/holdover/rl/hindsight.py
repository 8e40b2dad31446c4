"""Hindsight experience replay (Andrychowicz et al. 2017): goals are relabelled when sampled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.rl.replay import Replay, Transitions
from holdover.rl.spaces import Spaces

Strategy = Literal["future", "final", "episode"]
Goals = Float[Array, "n goal"]
GoalRule = Callable[[Goals, Goals, Array | None], Float[Array, " n"]]  # (achieved, desired, info)


@dataclass(frozen=True)
class Hindsight:
    strategy: Strategy
    k: float  # relabelled transitions for each real one
    spaces: Spaces
    reward: GoalRule
    terminated: GoalRule | None  # None where the environment does not say
    info_bytes: int = 0

    @property
    def share(self) -> float:
        return self.k / (self.k + 1)

    def sample(
        self, replay: Replay, slots: Int[Array, " n"], endings: Array, key: PRNGKeyArray
    ) -> Transitions:
        """The rows in `slots`, `share` of them with a goal that their own episode achieved."""
        source_key, coin_key = jax.random.split(key)
        real = replay.take(slots)
        sources = goal_sources(self.strategy, replay, slots, source_key)
        relabelled = self._relabel(real, self.achieved(replay.take(sources)), endings)
        chosen = jax.random.bernoulli(coin_key, self.share, slots.shape)
        return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(chosen, a, b), relabelled, real)

    def judge(self, rows: Transitions, counted: Array) -> tuple[Transitions, Array]:
        """Marks the new rows that ended for a reason other than their goal.

        Also counts the successes that went on and those that ended, which is how an
        environment without `compute_terminated` shows whether success ends an episode.
        """
        desired = rows.observation[:, self.spaces.locate("desired_goal")[1]]
        won = self._ends(rows, desired, self.reward(self.achieved(rows), desired, rows.info))
        endings = jnp.stack([won & ~rows.terminated & counted, won & rows.terminated & counted])
        return rows._replace(failed=rows.terminated & ~won), endings.sum(1)

    def has_moved(self, ends: Transitions) -> Array:
        """From an episode's first and last rows: would its start be a failure as its end's goal?

        If not, relabelling makes every step a success, and the episode teaches little.
        """
        start = ends.observation[:1, self.spaces.locate("achieved_goal")[1]]
        end, info = self.achieved(ends)[1:], None if ends.info is None else ends.info[1:]
        return (self.reward(start, end, info) < self.reward(end, end, info))[0]

    def achieved(self, rows: Transitions) -> Goals:
        return rows.next_observation[:, self.spaces.locate("achieved_goal")[1]]

    def with_goal(self, observation: Array, goal: Goals) -> Array:
        return observation.at[:, self.spaces.locate("desired_goal")[1]].set(goal)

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


def goal_sources(
    strategy: Strategy, replay: Replay, slots: Int[Array, " n"], key: PRNGKeyArray
) -> Int[Array, " n"]:
    """For each slot, the row of the same episode whose outcome becomes its goal.

    Later steps are newer, so they are always still in the ring; earlier ones may be gone.
    """
    later = replay.rows.later[slots]
    earlier = jnp.minimum(replay.rows.earlier[slots], replay.older(slots))
    first = {"future": jnp.zeros_like(later), "final": later, "episode": -earlier}[strategy]
    return (slots + jax.random.randint(key, slots.shape, first, later + 1)) % replay.capacity
