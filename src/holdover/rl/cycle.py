"""The compiled parts of a cycle: storing steps, and learning from replay."""

from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from holdover.core.compiling import jit_for_one_use
from holdover.core.randomness import key_for
from holdover.core.task import State
from holdover.rl import imitation
from holdover.rl.hindsight import Hindsight
from holdover.rl.learner import Learner, Learning, Totals
from holdover.rl.losses import Batch
from holdover.rl.priorities import Prioritized
from holdover.rl.replay import Replay, Transitions

_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # XLA stops at 256 bits even with AVX-512


class Trainer(struct.PyTreeNode):
    learning: Learning
    episodes: Array
    env_steps: Array
    endings: Array  # of the real successes, how many [went on, ended the episode]
    largest_priority: Array  # so far; a new transition gets it, and so is drawn soon


@dataclass(frozen=True)
class Cycle:
    """Pure functions of the state. The seed is an argument, so that all seeds share their code."""

    learner: Learner
    hindsight: Hindsight | None
    capacity: int
    batch_size: int
    updates: int
    random_steps: int
    prioritized: Prioritized | None = None
    moved_weight: float | None = None

    @property
    def info_bytes(self) -> int:
        return self.hindsight.info_bytes if self.hindsight else 0

    def init(self, seed: Array) -> State:
        variables, learning = self.learner.init(key_for(seed, "init"))
        spaces = self.learner.model.spaces
        sizes = self.capacity, spaces.observation_size, spaces.action_size, self.info_bytes
        return State(
            variables,
            Trainer(learning, jnp.int32(0), jnp.int32(0), jnp.zeros(2, jnp.int32), jnp.float32(1)),
            Replay.empty(*sizes, weighted=bool(self.prioritized or self.moved_weight)),
        )

    def store(self, state: State, rows: Transitions, count: Array, ends: Transitions) -> State:
        """Adds the first `count` rows to the replay and to the normaliser's statistics.

        `ends` are the first and last rows of their episode.
        """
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
        if state.replay.tree is not None:
            rows = rows._replace(favour=jnp.full(len(counted), self._favour(ends), jnp.float32))
        mass = self.prioritized.mass(trainer.largest_priority) if self.prioritized else 1.0
        return State({**state.model, **statistics}, trainer, state.replay.add(rows, count, mass))

    def sample(self, state: State, key: PRNGKeyArray) -> tuple[Batch, Array]:
        """Also gives the slots that were drawn."""
        draw_key, goal_key = jax.random.split(key)
        slots, weight = state.replay.draw(draw_key, self.batch_size), jnp.ones(self.batch_size)
        if self.prioritized:
            weight = self.prioritized.weights(
                state.replay.masses(slots), state.trainer.learning.step
            )
        agent, floor = self.learner.agent, None
        if her := self.hindsight:
            rows, wait = her.sample(state.replay, slots, state.trainer.endings, goal_key)
            floor = her.value_floor(rows, wait, agent.gamma) if agent.value_floor else None
        else:
            rows = state.replay.take(slots)
        inputs = self.learner.model.bind(state.model).inputs
        batch = Batch(
            observation=inputs(rows.observation),
            action=rows.action,
            reward=rows.reward,
            next_observation=inputs(rows.next_observation),
            terminated=rows.terminated,
            weight=weight,
            imitation=self._imitation(state, slots),
            floor=floor,
        )
        return batch, slots

    def learn(self, state: State, seed: Array) -> tuple[State, Totals, Array]:
        """All of a cycle's sampling, relabelling and updates. Also gives the critic's last rate."""

        def update(state: State, _: None) -> tuple[State, Totals]:
            trainer, replay, step = state.trainer, state.replay, state.trainer.learning.step
            batch, slots = self.sample(state, key_for(seed, "sample", step))
            params, learning, totals, errors = self.learner.update(
                state.model["params"], trainer.learning, batch, key_for(seed, "update", step)
            )
            if per := self.prioritized:
                # Tying the write to the weights, which read the tree, spares XLA a copy of it.
                priority = per.priority(errors + 0 * batch.weight)
                replay = replay.with_masses(slots, per.mass(priority))
                largest = jnp.maximum(trainer.largest_priority, priority.max())
                trainer = trainer.replace(largest_priority=largest)
            model = {**state.model, "params": params}
            return State(model, trainer.replace(learning=learning), replay), totals

        # With a delayed actor, two updates a turn of the loop run 6 to 9% faster than one.
        unroll = 2 if self.learner.agent.policy_delay > 1 and self.updates % 2 == 0 else 1
        state, totals = jax.lax.scan(update, state, length=self.updates, unroll=unroll)
        rate = self.learner.optimizer_of("critic").rate(state.trainer.learning.step - 1)
        return state, jax.tree.map(jnp.sum, totals), rate

    def _favour(self, ends: Transitions) -> Any:
        if not (self.hindsight and self.moved_weight):
            return 1.0
        first, last = (jax.tree.map(itemgetter(jnp.array([row])), ends) for row in (0, 1))
        return jnp.where(self.hindsight.has_moved(first, last)[0], self.moved_weight, 1.0)

    def _imitation(self, state: State, slots: Array) -> Array | None:
        if not (self.hindsight and (updates := self.learner.agent.imitate_for)):
            return None
        weight = imitation.weight_at(state.trainer.learning.step, updates)
        return weight * self.hindsight.leads_to_a_move(state.replay, slots)


class Compiled(NamedTuple):
    init: Any
    store: Any
    learn: Any


@lru_cache(maxsize=4)  # bounded, so that a long sweep lets go of old code
def compiled(cycle: Cycle) -> Compiled:
    return Compiled(
        init=jit_for_one_use(cycle.init),
        store=jax.jit(cycle.store, donate_argnums=0),
        learn=jax.jit(cycle.learn, donate_argnums=0, compiler_options=_WIDE_VECTORS),
    )
