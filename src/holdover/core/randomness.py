"""Randomness as a function of (seed, purpose, step), so that no generator has to be saved."""

import zlib

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray


def key_for(seed: ArrayLike, purpose: str, step: ArrayLike = 0) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _number(purpose)), step)


def seed_for(seed: int, purpose: str, step: int = 0) -> int:
    """The same for code on the host, such as a simulator's reset. Fits a signed 32-bit integer."""
    return int(np.random.SeedSequence([seed, _number(purpose), step]).generate_state(1)[0] >> 1)


def _number(purpose: str) -> int:
    return zlib.crc32(purpose.encode()) >> 1
