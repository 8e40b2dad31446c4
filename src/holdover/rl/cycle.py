"""The compiled parts of a cycle: choosing an action, storing steps, and learning from replay."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from holdover.core.compiling import jit_for_one_use
from holdover.core.randomness import key_for
from holdover.core.task import State, Variables
from holdover.rl.hindsight import Hindsight
from holdover.rl.learner import Learner, Learning, Totals
from holdover.rl.losses import Batch
from holdover.rl.replay import Replay, Transitions


class Trainer(struct.PyTreeNode):
    learning: Learning
    episodes: Array
    env_steps: Array
    endings: Array  # of the real successes, how many [went on, ended the episode]


@dataclass(frozen=True)
class Cycle:
    """Pure functions of the state. The seed is an argument, so that all seeds share their code."""

    learner: Learner
    hindsight: Hindsight | None
    capacity: int
    batch_size: int
    updates: int
    random_steps: int

    def init(self, seed: Array) -> State:
        variables, learning = self.learner.init(key_for(seed, "init"))
        spaces = self.learner.model.spaces
        info_bytes = self.hindsight.info_bytes if self.hindsight else 0
        return State(
            variables,
            Trainer(learning, jnp.int32(0), jnp.int32(0), jnp.zeros(2, jnp.int32)),
            Replay.empty(self.capacity, spaces.observation_size, spaces.action_size, info_bytes),
        )

    def explore(
        self, variables: Variables, observation: Array, seed: Array, env_step: Array
    ) -> tuple[Array, Any]:
        key = key_for(seed, "explore", env_step)
        action = self.learner.explore(variables, observation, key, env_step < self.random_steps)
        return action, self.learner.model.apply(variables, action, method="rescale")

    def store(self, state: State, rows: Transitions, count: Array) -> State:
        """Adds the first `count` rows to the replay and to the normaliser's statistics."""
        trainer, counted = state.trainer, jnp.arange(len(rows.reward)) < count
        seen, weights = rows.observation, counted.astype(jnp.float32)
        if her := self.hindsight:
            rows, endings = her.judge(rows, counted)
            trainer = trainer.replace(endings=trainer.endings + endings)
            # The networks see relabelled goals too, which may spread far wider than real ones.
            seen = jnp.concatenate([seen, her.with_goal(seen, her.achieved(rows))])
            weights = jnp.concatenate([weights * (1 - her.share), weights * her.share])
        _, statistics = self.learner.model.apply(
            state.model, seen, weights, method="observe", mutable="batch_stats"
        )
        trainer = trainer.replace(
            episodes=trainer.episodes + jnp.sum(counted & (rows.later == 0)),
            env_steps=trainer.env_steps + count,
        )
        return State({**state.model, **statistics}, trainer, state.replay.add(rows, count))

    def sample(self, state: State, key: PRNGKeyArray) -> Batch:
        draw_key, goal_key = jax.random.split(key)
        slots = state.replay.draw(draw_key, self.batch_size)
        if self.hindsight:
            rows = self.hindsight.sample(state.replay, slots, state.trainer.endings, goal_key)
        else:
            rows = state.replay.take(slots)
        inputs = self.learner.model.bind(state.model).inputs
        return Batch(
            observation=inputs(rows.observation),
            action=rows.action,
            reward=rows.reward,
            next_observation=inputs(rows.next_observation),
            terminated=rows.terminated,
            weight=jnp.ones(self.batch_size),
        )

    def learn(self, state: State, seed: Array) -> tuple[State, Totals, Array]:
        """All of a cycle's sampling, relabelling and updates. Also gives the critic's last rate."""

        def update(carry: tuple[Any, Learning], _: None) -> tuple[tuple[Any, Learning], Totals]:
            params, learning = carry
            batch = self.sample(state, key_for(seed, "sample", learning.step))
            key = key_for(seed, "update", learning.step)
            params, learning, totals = self.learner.update(params, learning, batch, key)
            return (params, learning), totals

        start = (state.model["params"], state.trainer.learning)
        (params, learning), totals = jax.lax.scan(update, start, length=self.updates)
        state = state.replace(
            model={**state.model, "params": params},
            trainer=state.trainer.replace(learning=learning),
        )
        rate = self.learner.optimizer_of("critic").rate(learning.step - 1)
        return state, jax.tree.map(jnp.sum, totals), rate


class Compiled(NamedTuple):
    init: Any
    explore: Any
    store: Any
    learn: Any


@lru_cache(maxsize=4)  # bounded, so that a long sweep lets go of old code
def compiled(cycle: Cycle) -> Compiled:
    return Compiled(
        init=jit_for_one_use(cycle.init),
        explore=jax.jit(cycle.explore),
        store=jax.jit(cycle.store, donate_argnums=0),
        learn=jax.jit(cycle.learn, donate_argnums=0),
    )
