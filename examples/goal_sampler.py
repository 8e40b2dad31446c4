"""Goals from the near future: `holdover train --config-dir examples experiment=near_goals`."""

import jax
import jax.numpy as jnp
from jax import Array

from holdover import rl


def near_future(steps: rl.ReplaySteps, key: Array, within: int = 10) -> tuple[Array, Array]:
    """Like `replay.her=future`, but each goal was achieved in fewer than `within` further steps."""
    offsets = jax.random.randint(key, steps.later.shape, 0, jnp.minimum(steps.later + 1, within))
    return steps.achieved(offsets), offsets
