"""A ring of transitions on the device. It holds observations as they came, never normalised."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from holdover.rl.sum_tree import SumTree


class Transitions(NamedTuple):
    observation: Float[Array, "n observation"]
    action: Float[Array, "n action"]
    reward: Float[Array, " n"]
    next_observation: Float[Array, "n observation"]
    terminated: Bool[Array, " n"]
    failed: Bool[Array, " n"]  # terminated for a reason that another goal would not change
    earlier: Int[Array, " n"]  # how many steps of its episode come before it
    later: Int[Array, " n"]  # and after it
    info: UInt8[Array, "n bytes"] | None = None  # packed, where the reward needs it
    favour: Float[Array, " n"] | None = None  # how much more often than others it is to be drawn


class Replay(struct.PyTreeNode):
    rows: Transitions
    cursor: Array  # where the next row goes
    size: Array
    tree: SumTree | None = None  # of each row's mass, unless all are drawn alike

    @classmethod
    def empty(
        cls,
        capacity: int,
        observation_size: int,
        action_size: int,
        info_bytes: int,
        *,
        weighted: bool = False,
    ) -> Self:
        rows = Transitions(
            observation=jnp.zeros((capacity, observation_size)),
            action=jnp.zeros((capacity, action_size)),
            reward=jnp.zeros(capacity),
            next_observation=jnp.zeros((capacity, observation_size)),
            terminated=jnp.zeros(capacity, bool),
            failed=jnp.zeros(capacity, bool),
            earlier=jnp.zeros(capacity, jnp.int32),
            later=jnp.zeros(capacity, jnp.int32),
            info=jnp.zeros((capacity, info_bytes), jnp.uint8) if info_bytes else None,
            favour=jnp.zeros(capacity) if weighted else None,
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
            tree = tree.set(jnp.where(offsets < count, slots, -1), _favour(chunk) * mass)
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
        """As they were given: without each row's `favour`, which the tree has multiplied in."""
        assert self.tree is not None
        return self.tree.masses(slots) / _favour(self.take(slots))

    def with_masses(self, slots: Int[Array, " count"], masses: Float[Array, " count"]) -> Self:
        assert self.tree is not None
        return self.replace(tree=self.tree.set(slots, masses * _favour(self.take(slots))))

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


def _favour(rows: Transitions) -> Array:
    assert rows.favour is not None
    return rows.favour
