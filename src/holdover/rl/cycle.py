"""The compiled parts of a cycle: storing steps, and learning from replay."""

from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from holdover.core.compiling import code_cache, jit_for_one_use
from holdover.core.randomness import key_for
from holdover.core.task import State
from holdover.rl.algorithm import Batch, Totals
from holdover.rl.driver import Counted, Driver
from holdover.rl.exploring import Snapshot, snapshots_of
from holdover.rl.hindsight.relabelling import Hindsight
from holdover.rl.hindsight.wrappers import Draw, Wrapper
from holdover.rl.learner import Learning
from holdover.rl.replay.n_step import first_of, joined, windows
from holdover.rl.replay.priorities import Prioritized
from holdover.rl.replay.ring import Replay, Transitions

_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # XLA stops at 256 bits even with AVX-512.


class Trainer(struct.PyTreeNode):
    learning: Learning | Counted
    episodes: Array
    env_steps: Array
    endings: Array  # Two counts: the successes after which an episode went on, and the final ones.
    largest_priority: Array  # A new transition gets this priority, so that it is drawn soon.


@dataclass(frozen=True)
class Cycle:
    """Pure functions of the state. The seed is an argument, so all seeds run the same code."""

    driver: Driver
    hindsight: Hindsight | None
    capacity: int
    batch_size: int
    updates: int
    prioritized: Prioritized | None = None
    moved_weight: float | None = None
    n_step: int = 1

    @cached_property
    def compiled(self) -> "Compiled":
        """Equal cycles reuse one compilation, unless a user's part cannot be hashed."""
        try:
            hash(self)
        except TypeError:
            return Compiled(self)
        return _cached(self)

    @property
    def info_bytes(self) -> int:
        return self.hindsight.info_bytes if self.hindsight else 0

    def init(self, seed: Array) -> State:
        variables, learning = self.driver.init(key_for(seed, "init"))
        spaces = self.driver.spaces
        sizes = self.capacity, spaces.observation_size, spaces.blank_action, self.info_bytes
        return State(
            variables,
            Trainer(learning, jnp.int32(0), jnp.int32(0), jnp.zeros(2, jnp.int32), jnp.float32(1)),
            Replay.empty(*sizes, weighted=bool(self.prioritized or self.moved_weight)),
        )

    def store(self, state: State, rows: Transitions, count: Array, ends: Transitions) -> State:
        """Adds the first `count` rows to the replay, and lets the algorithm observe them.

        The rows are a chunk of one episode, and `ends` holds that episode's first and last rows.
        """
        trainer, counted = state.trainer, jnp.arange(len(rows.reward)) < count
        seen, weights = rows.observation, counted.astype(jnp.float32)
        if her := self.hindsight:
            rows, endings = her.mark_failures(rows, counted)
            trainer = trainer.replace(endings=trainer.endings + endings)
            # The networks see relabelled goals too, which may spread far wider than real ones.
            seen = jnp.concatenate([seen, her.with_goal(seen, her.achieved(rows))])
            fraction = her.relabelled_fraction
            weights = jnp.concatenate([weights * (1 - fraction), weights * fraction])
        trainer = trainer.replace(
            episodes=trainer.episodes + jnp.sum(counted & (rows.later == 0)),
            env_steps=trainer.env_steps + count,
        )
        if state.replay.tree is not None:
            weight = jnp.full(len(counted), self._sampling_weight(ends), jnp.float32)
            rows = rows._replace(sampling_weight=weight)
        mass = self.prioritized.mass(trainer.largest_priority) if self.prioritized else 1.0
        variables = self.driver.observe(state.model, seen, weights)
        return State(variables, trainer, state.replay.add(rows, count, mass))

    def sample(self, state: State, key: PRNGKeyArray) -> tuple[Batch, Array]:
        """A batch, and the slots that it was drawn from."""
        replay, step = state.replay, state.trainer.learning.step
        draw_key, goal_key = jax.random.split(key)
        slots, weight = replay.draw(draw_key, self.batch_size), jnp.ones(self.batch_size)
        if self.prioritized:
            weight = self.prioritized.weights(replay.masses(slots), step)
        taken = slots if self.n_step == 1 else windows(replay, slots, self.n_step)
        if self.hindsight:
            rows, offsets = self.hindsight.sample(replay, taken, state.trainer.endings, goal_key)
        else:
            rows, offsets = replay.take(taken), None
        whole, steps = rows, None
        if self.n_step > 1:
            rows, (whole, steps) = first_of(rows), joined(rows, self.driver.algorithm.gamma)
        fields = {name: getattr(whole, name) for name in Batch._fields if name in whole._fields}
        batch = Batch(**fields, weight=weight, steps=steps)
        if isinstance(wrapper := self.driver.algorithm, Wrapper):
            batch = wrapper.annotate(batch, Draw(replay, slots, rows, offsets, step))
        return batch, slots

    def learn(self, state: State, seed: Array) -> tuple[State, Totals, dict[str, Array]]:
        """All of a cycle's sampling, relabelling and updates. Also returns what is to be logged."""

        def update(state: State, _: None) -> tuple[State, Totals]:
            trainer, replay, step = state.trainer, state.replay, state.trainer.learning.step
            batch, slots = self.sample(state, key_for(seed, "sample", step))
            variables, learning, totals, errors = self.driver.update(
                state.model, trainer.learning, batch, key_for(seed, "update", step)
            )
            if per := self.prioritized:
                # The weights read the tree. Making this write depend on them orders it after
                # that read, so that XLA need not copy the tree.
                priority = per.priority(errors + 0 * batch.weight)
                replay = replay.with_masses(slots, per.mass(priority))
                largest = jnp.maximum(trainer.largest_priority, priority.max())
                trainer = trainer.replace(largest_priority=largest)
            return State(variables, trainer.replace(learning=learning), replay), totals

        # With a delayed actor, unrolling the loop by two makes an update 6 to 9% faster.
        unroll = 2 if self.driver.policy_delay > 1 and self.updates % 2 == 0 else 1
        state, totals = jax.lax.scan(update, state, length=self.updates, unroll=unroll)
        counters = self.driver.counters(state.trainer.learning)
        return state, jax.tree.map(jnp.sum, totals), counters

    def _sampling_weight(self, ends: Transitions) -> Any:
        if not (self.hindsight and self.moved_weight):
            return 1.0
        first, last = (jax.tree.map(itemgetter(jnp.array([row])), ends) for row in (0, 1))
        return jnp.where(self.hindsight.has_moved(first, last)[0], self.moved_weight, 1.0)


class Compiled:
    def __init__(self, cycle: Cycle) -> None:
        self._driver = cycle.driver
        self.init = jit_for_one_use(cycle.init)
        self.store = jax.jit(cycle.store, donate_argnums=0)
        self.learn = jax.jit(cycle.learn, donate_argnums=0, compiler_options=_WIDE_VECTORS)
        self.greedy = jax.jit(cycle.driver.greedy)

    @cached_property
    def shapes(self) -> State:
        return jax.eval_shape(self.init, np.uint32(0))

    @cached_property
    def snapshot(self) -> Snapshot:
        return snapshots_of(self._driver, self.shapes.model)


_cached = code_cache(Compiled)
