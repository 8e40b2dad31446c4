"""The buffer: what is stored of an episode, and how a batch is drawn from that."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from holdover.core.randomness import apart_from
from holdover.core.task import State
from holdover.errors import UserError, blame
from holdover.rl.algorithm import Batch
from holdover.rl.envs import infos
from holdover.rl.envs.environments import Episode
from holdover.rl.envs.spaces import Observation, Spaces
from holdover.rl.hindsight.relabelling import Draw, Hindsight
from holdover.rl.replay.frames import Stack, randomly_shifted
from holdover.rl.replay.priorities import Prioritized
from holdover.rl.replay.ring import (
    Replay,
    Transitions,
    first_of,
    is_valid,
    joined,
    joined_within,
    windows,
)


@dataclass(frozen=True)
class HeldSteps:
    """What a sampler sees of the replay. Steps are numbered from 0 to `size`, oldest first.

    Args:
        size: How many steps the replay holds.
        recorded: How many of them, from the first, came from `replay.preload`.
    """

    size: Array
    recorded: Array
    _replay: Replay

    def take(self, numbers: Int[Array, " n"]) -> Transitions:
        """The steps with these `numbers`: their `reward`, `action`, `later` and so on."""
        return self._replay.take(self._replay.slots(numbers))


# (steps, how many to draw, key) -> their numbers, or those and a weight for each
Sampler = Callable[[HeldSteps, int, PRNGKeyArray], Any]


@dataclass(frozen=True, kw_only=True)
class Buffer:
    """Pure functions of the replay, which is part of the state. A subclass may override any.

    Args:
        spaces: The environment's spaces.
        capacity: The most steps that are kept.
        batch_size: How many steps a batch has, or how many windows.
        stacks: How each image of an observation is made of frames.
        hindsight: What gives steps new goals.
        prioritized: What draws steps by their TD errors.
        sampler: A user's rule for drawing steps.
        moved_weight: How many times as often an episode is drawn if its achieved goal has moved.
        n_step: How many steps' rewards a transition sums.
        gamma: The discount factor for that sum.
        window: How many consecutive steps each entry of a batch has.
        memory_size: The length of the agent's memory, which is stored with each step, or 0.
        random_shift: By how many pixels, at most, a batch's images are moved.
    """

    spaces: Spaces
    capacity: int
    batch_size: int
    stacks: tuple[Stack, ...] = ()
    hindsight: Hindsight | None = None
    prioritized: Prioritized | None = None
    sampler: Sampler | None = None
    moved_weight: float | None = None
    n_step: int = 1
    gamma: float = 1.0
    window: int | None = None
    memory_size: int = 0
    random_shift: int | None = None

    @property
    def info_bytes(self) -> int:
        return self.hindsight.info_bytes if self.hindsight else 0

    def empty(self) -> Replay:
        """The replay of a first state."""
        spaces = self.spaces
        blank = Episode(
            np.zeros((2, spaces.observation_size), np.float32),
            spaces.blank_action[None],
            rewards=np.zeros(1),
            terminated=False,
            success=None,
            infos=[b""],
            images={each.key: np.zeros((2, *each.shape), np.uint8) for each in spaces.images},
        )
        frames = {stack.image.key: stack.empty(self.capacity) for stack in self.stacks}
        weighted = bool(self.prioritized or self.moved_weight)
        like, _ = self.rows_of(blank)
        if len(like.reward) != 1:
            raise UserError(
                "replay.buffer: rows_of must give one row for each step, since the run counts its "
                "steps by them; add other transitions in `sample`"
            )
        return Replay.empty(self.capacity, like, frames or None, weighted=weighted)

    def rows_of(self, episode: Episode) -> tuple[Transitions, dict[str, np.ndarray]]:
        """What is stored of an `episode`: a row for each step, and each image's frames."""
        earlier = np.arange(len(episode.rewards), dtype=np.int32)
        terminated = (earlier[::-1] == 0) & episode.terminated
        frames, places = {}, {}
        for stack in self.stacks:
            frames[stack.image.key], numbers = stack.split(episode.images[stack.image.key])
            places[stack.image.key] = numbers - len(frames[stack.image.key])
        masks, memories = episode.masks, episode.memories
        if self.memory_size and memories is None:
            memories = np.zeros((len(earlier), self.memory_size), np.float32)
        if self.spaces.masked and masks is None:
            masks = np.ones((len(earlier) + 1, self.spaces.action_size), bool)
        seen = {
            "observation": episode.observations if self.spaces.parts else None,
            "frames": places or None,
            "mask": masks if self.spaces.masked else None,
        }
        rows: dict[str, Any] = {
            **jax.tree.map(lambda each: each[:-1], seen),
            **{f"next_{name}": jax.tree.map(lambda x: x[1:], each) for name, each in seen.items()},
            "action": episode.actions,
            "reward": episode.rewards.astype(np.float32),
            "terminated": terminated,
            "failed": terminated,
            "earlier": earlier,
            "later": earlier[::-1],
            "memory": memories if self.memory_size else None,
            "info": infos.as_rows(episode.infos, self.info_bytes) if self.info_bytes else None,
        }
        return Transitions(**rows), frames

    def add(self, state: State, rows: Transitions, count: Array, ends: Transitions) -> Replay:
        """The replay of `state` with the first `count` of these `rows`.

        They are a chunk of one episode, and `ends` holds that episode's first and last rows.
        """
        if state.replay.tree is not None:
            weight = jnp.full(len(rows.reward), self._sampling_weight(ends), jnp.float32)
            rows = rows._replace(sampling_weight=weight)
        mass = self.prioritized.mass(state.trainer.largest_priority) if self.prioritized else 1.0
        return state.replay.add(rows, count, mass)

    def sample(self, state: State, key: PRNGKeyArray) -> tuple[Batch, Draw]:
        """A batch from the replay of `state`, which `key` chooses, and where it came from."""
        replay, (draw_key, goal_key) = state.replay, jax.random.split(key)
        slots, weight = self._draw(state, draw_key)
        taken = self._taken(replay, slots, jax.random.fold_in(key, 2))
        if self.hindsight:
            rows, offsets = self.hindsight.sample(replay, taken, state.trainer.endings, goal_key)
        else:
            rows, offsets = replay.take(taken), None
        if self.window:
            batch = self._of_windows(replay, taken, rows, weight)
        elif self.n_step > 1:
            batch = self._batch(replay, slots, *joined(rows, self.gamma), weight)
        else:
            batch = self._batch(replay, slots, rows, None, weight)
        if self.random_shift:
            batch = self._shifted(batch, jax.random.fold_in(key, 3))
        first = rows if taken.ndim == 1 else first_of(rows)
        return batch, Draw(replay, slots, first, offsets, state.trainer.learning.step)

    def after_update(self, state: State, draw: Draw, batch: Batch, errors: Array) -> State:
        """The `state` with priorities from the TD `errors` of the `batch` that `draw` gave."""
        if not (per := self.prioritized):
            return state
        # The weights read the tree. Making this write depend on them orders it after that read,
        # so that XLA need not copy the tree.
        priority = per.priority(errors + 0 * batch.weight)
        if self.window:
            counts = batch.weight > 0
            priority = (priority * counts).sum(1) / counts.sum(1)
        largest = jnp.maximum(state.trainer.largest_priority, priority.max())
        return state.replace(
            trainer=state.trainer.replace(largest_priority=largest),
            replay=state.replay.with_masses(draw.slots, per.mass(priority)),
        )

    def _draw(self, state: State, key: PRNGKeyArray) -> tuple[Array, Array]:
        """The slots that a batch is drawn from, and their importance weights."""
        replay, shape = state.replay, (self.batch_size,)
        if self.sampler is None:
            slots, step = replay.draw(key, self.batch_size), state.trainer.learning.step
            per = self.prioritized
            return slots, per.weights(replay.masses(slots), step) if per else jnp.ones(shape)
        recorded = jnp.maximum(replay.size - state.trainer.env_steps, 0)
        with blame("replay.sampler"):
            result = self.sampler(HeldSteps(replay.size, recorded, replay), self.batch_size, key)
        numbers, weight = result if isinstance(result, tuple) else (result, jnp.ones(shape))
        found = jax.tree.map(jnp.shape, (numbers, weight))
        if found != (shape, shape) or jnp.result_type(numbers).kind not in "iu":
            raise UserError(
                f"replay.sampler: must return {self.batch_size} integers, or those and as many "
                f"weights, not {jax.tree.map(jax.typeof, result)}"
            )
        return replay.slots(jnp.clip(numbers, 0, replay.size - 1)), jnp.float32(weight)

    def _taken(self, replay: Replay, slots: Array, key: PRNGKeyArray) -> Array:
        """The slots of all the rows that a batch is made of, with any steps along a first axis."""
        if not self.window:
            return slots if self.n_step == 1 else windows(replay, slots, self.n_step)
        if self.memory_size:
            # The drawn step comes after the burn-in, or as near to that as its episode allows. If
            # it always came first, an episode's first steps would hardly be learned from.
            before = jax.random.randint(key, slots.shape, self._burn_in, self.window)
            slots = (slots + jnp.maximum(-before, replay.episode_around(slots)[0])) % self.capacity
        return windows(replay, slots, self.window)

    def _of_windows(self, replay: Replay, taken: Array, rows: Transitions, weight: Array) -> Batch:
        whole, steps = rows, None
        if self.n_step > 1:
            whole, steps = joined_within(rows, self.n_step, self.gamma)
        valid = counts = is_valid(rows)
        if self.memory_size:
            # A stored memory came from older weights. As in R2D2 (Kapturowski et al. 2019), the
            # first steps of a window only bring it up to date.
            is_warm = jnp.arange(len(taken))[:, None] >= self._burn_in
            has_few = valid.sum(0, keepdims=True) <= self._burn_in
            counts = valid & (is_warm | has_few | (rows.earlier[:1] == 0))
        batch = self._batch(replay, taken, whole, steps, weight[None] * counts)
        return jax.tree.map(lambda x: x.swapaxes(0, 1), batch._replace(valid=valid))

    def _batch(
        self, replay: Replay, slots: Array, rows: Transitions, steps: Array | None, weight: Array
    ) -> Batch:
        ahead = jnp.minimum(1 if steps is None else steps, replay.take(slots).later)
        return Batch(
            self._observation(replay, rows.observation, rows.frames),
            rows.action,
            rows.reward,
            self._observation(replay, rows.next_observation, rows.next_frames),
            rows.terminated,
            weight,
            steps=steps,
            next_action=replay.take(slots + ahead).action,
            mask=rows.mask,
            next_mask=rows.next_mask,
            memory=rows.memory,
        )

    def _observation(self, replay: Any, vector: Array, places: Any) -> Observation:
        stacks = {stack.image.key: stack for stack in self.stacks}
        images = {key: x.join(replay.frames[key].pixels[places[key]]) for key, x in stacks.items()}
        return self.spaces.joined(vector, images)

    def _shifted(self, batch: Batch, key: PRNGKeyArray) -> Batch:
        def shifted(observation: Observation, key: PRNGKeyArray) -> Observation:
            vector, images = self.spaces.parted(observation)
            for number, image in enumerate(self.spaces.images):
                most, own = self.random_shift or 0, jax.random.fold_in(key, number)
                images[image.key] = randomly_shifted(images[image.key], image, most, own)
            return self.spaces.joined(vector, images)

        # The images of one window move together, or their shifts would pass for motion.
        next_key = key if self.window else apart_from(key)
        return batch._replace(
            observation=shifted(batch.observation, key),
            next_observation=shifted(batch.next_observation, next_key),
        )

    def _sampling_weight(self, ends: Transitions) -> Any:
        if not (self.hindsight and self.moved_weight):
            return 1.0
        first, last = (jax.tree.map(itemgetter(jnp.array([row])), ends) for row in (0, 1))
        return jnp.where(self.hindsight.has_moved(first, last)[0], self.moved_weight, 1.0)

    @property
    def _burn_in(self) -> int:
        return (self.window or 0) // 4
