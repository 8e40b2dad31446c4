"""Proportional prioritised replay (Schaul et al. 2016), and the tree that draws by priority."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int, PRNGKeyArray

FAN = 32


@dataclass(frozen=True)
class Prioritized:
    horizon: int  # The update at which beta has risen to 1.
    alpha: float = 0.6
    beta: float = 0.4
    epsilon: float = 0.01

    def priority(self, td_errors: Float[Array, " n"]) -> Float[Array, " n"]:
        return abs(td_errors) + self.epsilon

    def mass(self, priority: Array) -> Array:
        return priority**self.alpha

    def weights(self, masses: Float[Array, " n"], step: Array) -> Float[Array, " n"]:
        """The importance weights (N P)^-beta, divided by their largest, so that N cancels."""
        beta = self.beta + (1 - self.beta) * jnp.minimum(step / self.horizon, 1)
        return (masses.min() / masses) ** beta


class SumTree(struct.PyTreeNode):
    """Each node has FAN children, and is summed anew from them, so rounding cannot build up."""

    levels: tuple[Float[Array, "nodes FAN"], ...]  # From the leaves up to a single row.

    @classmethod
    def empty(cls, size: int) -> Self:
        levels: list[Array] = []
        while size > 1 or not levels:
            size = -(-size // FAN)
            levels.append(jnp.zeros((size, FAN)))
        return cls(tuple(levels))

    @property
    def total(self) -> Array:
        return self.levels[-1].sum()

    def masses(self, slots: Int[Array, " n"]) -> Float[Array, " n"]:
        return self.levels[0][slots // FAN, slots % FAN]

    def set(self, slots: Int[Array, " n"], masses: Float[Array, " n"]) -> Self:
        """A slot of -1 is skipped. A slot that is named twice gets the larger of its masses."""
        masses = jnp.where(slots[:, None] == slots[None], masses[None], 0).max(1)
        levels, nodes = [], slots
        for level in self.levels:
            rows, columns = jnp.where(slots < 0, len(level), nodes // FAN), nodes % FAN
            level = level.at[rows, columns].set(masses, mode="drop")
            levels.append(level)
            nodes, masses = rows, level[rows].sum(1)
        return self.replace(levels=tuple(levels))

    def draw(self, key: PRNGKeyArray, count: int) -> Int[Array, " count"]:
        """Each level has a random number of its own: one float32 cannot tell 1e7 slots apart."""
        nodes = jnp.zeros(count, jnp.int32)
        fractions = jax.random.uniform(key, (len(self.levels), count, 1))
        for level, fraction in zip(reversed(self.levels), fractions, strict=True):
            children = level[nodes]
            before = jnp.matmul(children, jnp.tri(FAN, k=-1).T, precision="highest")
            # Take the last child that starts at or before the mark, and never an empty one.
            is_reached = (before <= fraction * children.sum(1, keepdims=True)) & (children > 0)
            nodes = nodes * FAN + jnp.where(is_reached, jnp.arange(FAN)[None], 0).max(1)
        return nodes
