"""Early in training, the actor repeats whatever led up to a move of the achieved goal.

Until the agent finds the object, every value is the same and the critic cannot show the way. The
few episodes that found it by chance can: their random actions lean towards it. The actor's own
actions are repeated too, with the same gain, so it grows bolder for as long as that pays.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

_WEIGHT = 100.0  # at first, against values whose rewards are about 1 a step
_GAIN = 3.0  # the mean of random actions is a timid one, so the actor aims at a multiple of it


def weight_at(step: Array, updates: int) -> Array:
    return _WEIGHT * jnp.square(jnp.maximum(updates - step, 0) / updates)


def error(chosen: Float[Array, "n action"], taken: Float[Array, "n action"]) -> Float[Array, " n"]:
    return jnp.square(chosen - _GAIN * taken).mean(-1)
