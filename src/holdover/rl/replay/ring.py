"""A ring of transitions on the device. It holds observations as they came, never normalised."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization, struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from holdover.rl.replay.sum_tree import SumTree

STORED_SAMPLING_WEIGHT = "favour"  # Checkpoints hold that column under this name.


class Transitions(NamedTuple):
    observation: Float[Array, "n observation"]
    action: Float[Array, "n action"] | Int[Array, " n"]
    reward: Float[Array, " n"]
    next_observation: Float[Array, "n observation"]
    terminated: Bool[Array, " n"]
    failed: Bool[Array, " n"]  # It terminated for a reason that another goal would not change.
    earlier: Int[Array, " n"]  # How many steps of its episode come before it.
    later: Int[Array, " n"]  # How many come after it.
    info: UInt8[Array, "n bytes"] | None = None  # Packed, and kept only if the reward reads it.
    sampling_weight: Float[Array, " n"] | None = None  # A fixed factor on its chance to be drawn.


class Replay(struct.PyTreeNode):
    rows: Transitions
    cursor: Array  # Where the next row goes.
    size: Array
    tree: SumTree | None = None  # Each row's mass, unless all rows are drawn alike.

    @classmethod
    def empty(
        cls,
        capacity: int,
        observation_size: int,
        action: np.ndarray,
        info_bytes: int,
        *,
        weighted: bool = False,
    ) -> Self:
        """`action` shows the shape and the type of one action."""
        rows = Transitions(
            observation=jnp.zeros((capacity, observation_size)),
            action=jnp.zeros((capacity, *action.shape), action.dtype),
            reward=jnp.zeros(capacity),
            next_observation=jnp.zeros((capacity, observation_size)),
            terminated=jnp.zeros(capacity, bool),
            failed=jnp.zeros(capacity, bool),
            earlier=jnp.zeros(capacity, jnp.int32),
            later=jnp.zeros(capacity, jnp.int32),
            info=jnp.zeros((capacity, info_bytes), jnp.uint8) if info_bytes else None,
            sampling_weight=jnp.zeros(capacity) if weighted else None,
        )
        return cls(rows, jnp.int32(0), jnp.int32(0), SumTree.empty(capacity) if weighted else None)

    @property
    def capacity(self) -> int:
        return len(self.rows.reward)

    def add(self, chunk: Transitions, count: Array, mass: ArrayLike = 1.0) -> Self:
        """Adds the first `count` rows. The rest are padding, so that one shape serves all."""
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

    def draw(self, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
        if self.tree is not None:
            return self.tree.draw(key, count)
        return jax.random.randint(key, (count,), 0, self.size)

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


def _sampling_weight(rows: Transitions) -> Array:
    assert rows.sampling_weight is not None
    return rows.sampling_weight


def _stored(replay: Replay) -> dict[str, Any]:
    stored = serialization.to_state_dict(vars(replay))
    stored["rows"][STORED_SAMPLING_WEIGHT] = stored["rows"].pop("sampling_weight")
    return stored


def _restored(like: Replay, stored: dict[str, Any]) -> Replay:
    rows = dict(stored["rows"])
    rows["sampling_weight"] = rows.pop(STORED_SAMPLING_WEIGHT)
    return Replay(**serialization.from_state_dict(vars(like), stored | {"rows": rows}))


serialization.register_serialization_state(Replay, _stored, _restored, override=True)
