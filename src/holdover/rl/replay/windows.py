"""Consecutive steps, and the n-step transitions that are put together from them when drawn."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from holdover.rl.replay.ring import Replay, Transitions

_OF_THE_END = ("next_observation", "next_frames", "next_mask", "terminated")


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
