"""Proportional prioritised replay (Schaul et al. 2016)."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float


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
