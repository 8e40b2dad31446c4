"""Hindsight experience replay (Andrychowicz et al. 2017): goals are relabelled when sampled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from holdover.rl.environments import STILL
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
    ) -> tuple[Transitions, Int[Array, " n"]]:
        """The rows in `slots`, `share` of them with a goal that their own episode achieved.

        Also gives how many steps after each row that was; it is negative for any other goal.
        """
        source_key, coin_key = jax.random.split(key)
        real, offsets = replay.take(slots), goal_offsets(self.strategy, replay, slots, source_key)
        relabelled = self._relabel(real, self.achieved(replay.take(slots + offsets)), endings)
        chosen = jax.random.bernoulli(coin_key, self.share, slots.shape)
        rows = jax.tree.map(lambda a, b: jax.vmap(jnp.where)(chosen, a, b), relabelled, real)
        return rows, jnp.where(chosen, offsets, -1)

    def value_floor(self, rows: Transitions, wait: Array, gamma: float) -> Float[Array, " n"]:
        """The return of doing as the episode did for `wait` steps, and then staying at the goal.

        A step on the way counts as the batch's worst. After Zhao and Xu 2022, "Faster
        reinforcement learning with value target lower bounding".
        """
        goal = self.desired(rows)
        success = self.reward(goal, goal, rows.info)
        arrived = jnp.minimum(success, success / (1 - gamma))  # whether or not it ends the episode
        on_the_way = jnp.minimum(rows.reward.min(), 0)  # likewise
        discount = gamma ** wait.astype(jnp.float32)
        floor = (1 - discount) / (1 - gamma) * on_the_way + discount * arrived
        return jnp.where((wait < 0) | rows.terminated, -jnp.inf, floor)

    def judge(self, rows: Transitions, counted: Array) -> tuple[Transitions, Array]:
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
        return missed > STILL * at_stake  # a dense reward notices the least jitter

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


def goal_offsets(
    strategy: Strategy, replay: Replay, slots: Int[Array, " n"], key: PRNGKeyArray
) -> Int[Array, " n"]:
    """From each slot to the row of the same episode whose outcome becomes its goal."""
    back, on = replay.episode_around(slots)
    first = {"future": jnp.zeros_like(on), "final": on, "episode": back}[strategy]
    return jax.random.randint(key, slots.shape, first, on + 1)
