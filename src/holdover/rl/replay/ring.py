"""A ring of transitions on the device. It holds observations as they came, never normalised."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import serialization, struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from holdover.rl.replay.frames import Frames
from holdover.rl.replay.priorities import SumTree

STORED_SAMPLING_WEIGHT = "favour"  # Checkpoints hold that column under this name.
_IF_USED = ("frames", "next_frames", "mask", "next_mask", "memory")  # Other checkpoints lack these.

_OF_THE_END = ("next_observation", "next_frames", "next_mask", "terminated")


class Transitions(NamedTuple):
    observation: Float[Array, "n observation"]  # Its vector, or None if it has only images.
    action: Float[Array, "n action"] | Int[Array, " n"]
    reward: Float[Array, " n"]
    next_observation: Float[Array, "n observation"]
    terminated: Bool[Array, " n"]
    failed: Bool[Array, " n"]  # It terminated for a reason that another goal would not change.
    earlier: Int[Array, " n"]  # How many steps of its episode come before it.
    later: Int[Array, " n"]  # How many come after it.
    info: UInt8[Array, "n bytes"] | None = None  # Packed, and kept only if the reward reads it.
    sampling_weight: Float[Array, " n"] | None = None  # A fixed factor on its chance to be drawn.
    frames: dict[str, Int[Array, "n depth"]] | None = None  # Where each image's frames lie.
    next_frames: dict[str, Int[Array, "n depth"]] | None = None
    mask: Bool[Array, "n actions"] | None = None  # The actions that were allowed.
    next_mask: Bool[Array, "n actions"] | None = None
    memory: Float[Array, "n memory"] | None = None  # What the agent remembered before this step.


class Replay(struct.PyTreeNode):
    rows: Transitions
    cursor: Array  # Where the next row goes.
    size: Array
    tree: SumTree | None = None  # Each row's mass, unless all rows are drawn alike.
    frames: dict[str, Frames] | None = None  # A ring for each image of an observation.

    @classmethod
    def empty(
        cls,
        capacity: int,
        like: Transitions,
        frames: dict[str, Frames] | None = None,
        *,
        weighted: bool = False,
    ) -> Self:
        """`like` is any rows, which show the shape and the type of each column."""
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), like)
        rows = rows._replace(sampling_weight=jnp.zeros(capacity) if weighted else None)
        tree = SumTree.empty(capacity) if weighted else None
        return cls(rows, jnp.int32(0), jnp.int32(0), tree, frames)

    @property
    def capacity(self) -> int:
        return len(self.rows.reward)

    def add(self, chunk: Transitions, count: Array, mass: ArrayLike = 1.0) -> Self:
        """Adds the first `count` rows. The rest are padding, so that one shape serves all.

        Their frames have been added before, and they count them back from the newest, which is -1.
        """
        if self.frames:
            chunk = chunk._replace(
                frames=self._places(chunk.frames), next_frames=self._places(chunk.next_frames)
            )
        offsets = jnp.arange(len(chunk.reward))
        slots = jnp.where(offsets < count, (self.cursor + offsets) % self.capacity, self.capacity)
        tree = self.tree
        if tree is not None:
            tree = tree.set(jnp.where(offsets < count, slots, -1), _sampling_weight(chunk) * mass)
        return self.replace(
            rows=jax.tree.map(
                lambda old, new: old.at[slots].set(new, mode="drop"), self.rows, chunk
            ),
            cursor=(self.cursor + count) % self.capacity,
            size=jnp.minimum(self.size + count, self.capacity),
            tree=tree,
        )

    def add_frames(self, name: str, chunk: UInt8[Array, "n pixels"], count: Array) -> Self:
        """Adds the first `count` frames of an image, and drops the rows that lose one to them."""
        assert self.frames
        assert self.rows.frames
        ring, places = self.frames[name], self.rows.frames[name]
        # Each step brings a frame of its own, so no row beyond these can be touched.
        ages = jnp.arange(len(chunk) + places.shape[1])
        oldest = self.slots(ages)
        is_lost = (ages < self.size) & ring.would_overwrite(places[oldest, 0], count)
        tree = self.tree
        if tree is not None:
            tree = tree.set(jnp.where(is_lost, oldest, -1), jnp.zeros(len(ages)))
        frames = self.frames | {name: ring.add(chunk, count)}
        return self.replace(frames=frames, size=self.size - is_lost.sum(), tree=tree)

    def draw(self, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
        return self.draw_uniformly(key, count) if self.tree is None else self.tree.draw(key, count)

    def draw_uniformly(self, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
        drawn = jax.random.randint(key, (count,), 0, self.size)
        # Only where rows are dropped with their frames do the others not start at slot 0.
        return self.slots(drawn) if self.frames else drawn

    def slots(self, ages: Int[Array, " count"]) -> Int[Array, " count"]:
        """Where rows lie, from their places in the order of their age. The oldest is 0."""
        return (self.cursor - self.size + ages) % self.capacity

    def masses(self, slots: Int[Array, " count"]) -> Float[Array, " count"]:
        """The masses as they were given, without the `sampling_weight` that the tree includes."""
        assert self.tree is not None
        return self.tree.masses(slots) / _sampling_weight(self.take(slots))

    def with_masses(self, slots: Int[Array, " count"], masses: Float[Array, " count"]) -> Self:
        assert self.tree is not None
        return self.replace(tree=self.tree.set(slots, masses * _sampling_weight(self.take(slots))))

    def take(self, slots: Int[Array, " count"]) -> Transitions:
        return jax.tree.map(lambda column: column[slots % self.capacity], self.rows)

    def episode_around(self, slots: Int[Array, " count"]) -> tuple[Array, Array]:
        """The offsets from each row to its episode's first and last rows that the ring holds.

        Later steps are newer, so they are always still there; earlier ones may be gone.
        """
        return -jnp.minimum(self.rows.earlier[slots], self.older(slots)), self.rows.later[slots]

    def older(self, slots: Int[Array, " count"]) -> Int[Array, " count"]:
        """How many rows still in the ring were added before each of these."""
        return (slots - self.cursor + self.size) % self.capacity

    def _places(self, counted_back: Any) -> dict[str, Array]:
        return {name: ring.place(counted_back[name]) for name, ring in (self.frames or {}).items()}


def _sampling_weight(rows: Transitions) -> Array:
    assert rows.sampling_weight is not None
    return rows.sampling_weight


def _stored(replay: Replay) -> dict[str, Any]:
    stored = serialization.to_state_dict(vars(replay))
    stored["rows"][STORED_SAMPLING_WEIGHT] = stored["rows"].pop("sampling_weight")
    for entries in stored, stored["rows"]:
        for name in [name for name in _IF_USED if entries.get(name, ...) is None]:
            del entries[name]
    return stored


def _restored(like: Replay, stored: dict[str, Any]) -> Replay:
    rows = dict.fromkeys(_IF_USED) | stored["rows"]
    rows["sampling_weight"] = rows.pop(STORED_SAMPLING_WEIGHT)
    whole = {"frames": None} | stored | {"rows": rows}
    return Replay(**serialization.from_state_dict(vars(like), whole))


serialization.register_serialization_state(Replay, _stored, _restored, override=True)


def windows(replay: Replay, slots: Int[Array, " batch"], n: int) -> Int[Array, "n batch"]:
    """Each slot and the n - 1 after it. Past an episode's end, its last slot is repeated."""
    return slots[None] + jnp.minimum(jnp.arange(n)[:, None], replay.rows.later[slots][None])


def is_valid(steps: Transitions) -> Bool[Array, "n batch"]:
    """Which rows of `windows` come before their episode has ended, as a new goal may end it."""
    is_end = steps.terminated | (steps.later == 0)
    return jnp.cumsum(is_end, axis=0) - is_end == 0


def joined(steps: Transitions, gamma: float) -> tuple[Transitions, Int[Array, " batch"]]:
    """Joins the rows of `windows`, of shape (n, batch), and says how many steps each result spans.

    A window ends at its episode's last step, or at an earlier one that a new goal has made final.
    """
    first, offsets = first_of(steps), jnp.arange(len(steps.reward))[:, None]
    is_end = steps.terminated | (steps.later == 0) | (offsets == len(offsets) - 1)
    end = jnp.argmax(is_end, axis=0)
    last = jax.tree.map(lambda column: column[end, jnp.arange(len(end))], steps)
    discounts = jnp.where(offsets <= end[None], gamma ** offsets.astype(jnp.float32), 0.0)
    ending = {name: getattr(last, name) for name in _OF_THE_END}
    return first._replace(reward=(discounts * steps.reward).sum(0), **ending), end + 1


def joined_within(
    steps: Transitions, n: int, gamma: float
) -> tuple[Transitions, Int[Array, "window batch"]]:
    """Joins each row of `windows` with the n - 1 after it, as far as its window reaches."""
    positions = jnp.arange(len(steps.reward))
    steps = steps._replace(later=jnp.minimum(steps.later, positions[::-1, None]))

    def from_position(position: Array) -> tuple[Transitions, Array]:
        ahead = jnp.minimum(position + jnp.arange(n), positions[-1])
        return joined(jax.tree.map(lambda column: column[ahead], steps), gamma)

    return jax.vmap(from_position)(positions)


def first_of(steps: Transitions) -> Transitions:
    return jax.tree.map(lambda column: column[0], steps)
