"""A buffer and an algorithm, compiled together: storing episodes, and learning from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from holdover.core.compiling import WIDE_VECTORS, jit_for_one_use, shared
from holdover.core.randomness import key_for
from holdover.core.task import State
from holdover.errors import RunError
from holdover.rl.algorithm import Batch, Totals
from holdover.rl.buffer import Buffer
from holdover.rl.collector import Snapshot, snapshots_of
from holdover.rl.driver import Counted, Driver
from holdover.rl.envs.environments import Episode
from holdover.rl.hindsight.relabelling import Draw
from holdover.rl.hindsight.wrappers import Wrapper
from holdover.rl.learner import Learning
from holdover.rl.player import Episodes, Playing, episode_totals
from holdover.rl.replay.ring import Transitions

# Episodes are stored in padded chunks of so many rows and frames, so that nothing recompiles.
CHUNK, _FRAMES_CHUNK = 256, 32
_COMPILED_CHUNK = 64  # Inside compiled code a further chunk costs no call, so less is padded.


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
    buffer: Buffer
    updates: int
    episodes: Episodes | None = None  # Those of a JAX environment, which `play_and_learn` plays.
    envs: int = 1

    @cached_property
    def compiled(self) -> "Compiled":
        return shared(Compiled, self)

    @property
    def updates_per_call(self) -> int:
        """On the CPU, a convolution inside a compiled loop runs many times slower."""
        return 1 if self.driver.spaces.images else self.updates

    def init(self, seed: Array) -> State:
        variables, learning = self.driver.init(key_for(seed, "init"))
        endings = jnp.zeros(2, jnp.int32)
        trainer = Trainer(learning, jnp.int32(0), jnp.int32(0), endings, jnp.float32(1))
        return State(variables, trainer, self.buffer.empty())

    def store(self, state: State, episodes: Sequence[Episode]) -> State:
        for episode in episodes:
            rows, frames = self.buffer.rows_of(episode)
            fits = (len(x) <= len(state.replay.frames[name].pixels) for name, x in frames.items())
            if len(rows.reward) > self.buffer.capacity or not all(fits):
                raise RunError(
                    f"replay.capacity: an episode of {len(rows.reward)} steps does not fit"
                )
            for name, pixels in frames.items():
                for chunk, count in chunks(pixels, _FRAMES_CHUNK):
                    state = self.compiled.add_frames(state, name, chunk, count)
            ends = jax.tree.map(itemgetter([0, -1]), rows)
            for chunk, count in chunks(rows, CHUNK):
                state = self.compiled.add_rows(state, chunk, count, ends)
        return state

    def preload(self, state: State, episodes: Sequence[Episode]) -> State:
        """Stores episodes that the run did not play, and that its counters therefore leave out."""
        played = {
            name: jnp.copy(getattr(state.trainer, name)) for name in ("episodes", "env_steps")
        }
        state = self.store(state, episodes)
        return state.replace(trainer=state.trainer.replace(**played))

    def learn(self, state: State, seed: np.uint32) -> tuple[State, Totals, dict[str, Array]]:
        """All of a cycle's sampling, relabelling and updates. Also returns what is to be logged."""
        logs = []
        for _ in range(self.updates // self.updates_per_call):
            state, totals, counters = self.compiled.learn(state, seed)
            logs.append(totals)
        return state, jax.tree.map(lambda *parts: np.sum(parts), *jax.device_get(logs)), counters

    def _play_and_learn(
        self, state: State, seed: Array, quota: Array
    ) -> tuple[State, Totals, dict[str, Array]]:
        """A whole cycle: rounds of episodes until the run has taken `quota` steps, and updates."""
        assert self.episodes
        episodes, limit = self.episodes, self.episodes.env.limit

        def begin(state: State) -> Playing:
            numbers = state.trainer.episodes + jnp.arange(self.envs)
            keys = jax.vmap(partial(key_for, seed, "train episode"))(numbers)
            return episodes.begin(jax.vmap(jax.random.bits)(keys))

        def one_round(carry: tuple[State, Batch, Totals]) -> tuple[State, Batch, Totals]:
            state, steps, totals = carry

            def step(carry: tuple[Playing, Batch]) -> tuple[Playing, Batch]:
                playing, steps = carry
                number, so_far = playing.lanes.steps.max(), playing.lanes.steps.sum()
                playing, new = episodes.step(state.model, playing, state.trainer.env_steps + so_far)
                return playing, jax.tree.map(lambda x, row: x.at[number].set(row), steps, new)

            playing, steps = jax.lax.while_loop(
                lambda carry: ~carry[0].is_over.all(), step, (begin(state), steps)
            )
            add = partial(self._add_episode, steps, playing.lanes.steps)
            totals = jax.tree.map(jnp.add, totals, episode_totals(playing.lanes, playing.is_over))
            return jax.lax.fori_loop(0, self.envs, add, state), steps, totals

        playing, like = jax.eval_shape(lambda: episodes.step(state.model, begin(state)))
        room = jax.tree.map(lambda x: jnp.zeros((limit, *x.shape), x.dtype), like)
        nothing = jax.tree.map(
            jnp.zeros_like, jax.eval_shape(episode_totals, playing.lanes, playing.is_over)
        )
        state, _, played = jax.lax.while_loop(
            lambda carry: carry[0].trainer.env_steps < quota, one_round, (state, room, nothing)
        )
        state, learned, counters = self._learn(state, seed)
        return state, played | learned, counters

    def _add_episode(self, steps: Batch, lengths: Array, lane: Array, state: State) -> State:
        """Stores a lane's episode as `store` would. `steps` has the axes (step, lane)."""
        length, size = lengths[lane], min(_COMPILED_CHUNK, len(steps.reward))

        def rows(numbers: Array) -> Transitions:
            earlier = jnp.minimum(numbers, length - 1)
            taken = jax.tree.map(lambda column: column[earlier, lane], steps)._asdict()
            columns = {name: taken[name] for name in Transitions._fields if name in taken}
            later = length - 1 - earlier
            return Transitions(**columns, failed=taken["terminated"], earlier=earlier, later=later)

        def add(chunk: Array, state: State) -> State:
            count, ends = jnp.minimum(size, length - chunk * size), rows(jnp.array([0, length]))
            return self._add_rows(state, rows(chunk * size + jnp.arange(size)), count, ends)

        return jax.lax.fori_loop(0, (length + size - 1) // size, add, state)

    def sample(self, state: State, key: PRNGKeyArray) -> tuple[Batch, Draw]:
        batch, draw = self.buffer.sample(state, key)
        algorithm = self.driver.algorithm
        return algorithm.annotate(batch, draw) if isinstance(algorithm, Wrapper) else batch, draw

    def _add_frames(self, state: State, name: str, chunk: Array, count: Array) -> State:
        return state.replace(replay=state.replay.add_frames(name, chunk, count))

    def _add_rows(self, state: State, rows: Transitions, count: Array, ends: Transitions) -> State:
        """Adds the first `count` rows to the replay, and lets the algorithm observe them."""
        trainer, counted = state.trainer, jnp.arange(len(rows.reward)) < count
        seen, weights = rows.observation, counted.astype(jnp.float32)
        if her := self.buffer.hindsight:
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
        variables = self.driver.observe(state.model, seen, weights)
        return State(variables, trainer, self.buffer.add(state, rows, count, ends))

    def _learn(self, state: State, seed: Array) -> tuple[State, Totals, dict[str, Array]]:
        def update(state: State, _: None) -> tuple[State, Totals]:
            learning = state.trainer.learning
            batch, draw = self.sample(state, key_for(seed, "sample", learning.step))
            variables, learning, totals, errors = self.driver.update(
                state.model, learning, batch, key_for(seed, "update", learning.step)
            )
            state = state.replace(model=variables, trainer=state.trainer.replace(learning=learning))
            return self.buffer.after_update(state, draw, batch, errors), totals

        if self.driver.spaces.images:
            state, totals = update(state, None)
        else:
            state, totals = jax.lax.scan(update, state, length=self.updates)
        return state, jax.tree.map(jnp.sum, totals), self.driver.counters(state.trainer.learning)


class Compiled:
    def __init__(self, cycle: Cycle) -> None:
        self._driver = cycle.driver
        self.init = jit_for_one_use(cycle.init)
        self.add_frames = jax.jit(cycle._add_frames, static_argnums=1, donate_argnums=0)
        self.add_rows = jax.jit(cycle._add_rows, donate_argnums=0)
        self.learn = jax.jit(cycle._learn, donate_argnums=0, compiler_options=WIDE_VECTORS)
        self.play_and_learn = jax.jit(
            cycle._play_and_learn, donate_argnums=0, compiler_options=WIDE_VECTORS
        )
        self.greedy = jax.jit(cycle.driver.greedy)

    @cached_property
    def shapes(self) -> State:
        return jax.eval_shape(self.init, np.uint32(0))

    @cached_property
    def snapshot(self) -> Snapshot:
        return snapshots_of(self._driver, self.shapes.model)


def chunks(columns: Any, size: int) -> Iterator[tuple[Any, int]]:
    """Chunks of one size, and how many rows of each are real. The padding repeats the last row."""
    length = len(jax.tree.leaves(columns)[0])
    for start in range(0, length, size):
        indices = np.minimum(np.arange(start, start + size), length - 1)
        yield jax.tree.map(itemgetter(indices), columns), min(size, length - start)
