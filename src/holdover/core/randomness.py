"""Randomness as a function of (seed, purpose, step), so that no generator has to be saved."""

import zlib
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray


def key_for(seed: ArrayLike, purpose: str, step: ArrayLike = 0) -> PRNGKeyArray:
    """A JAX key that is the same whenever it is asked for, so that it need not be saved.

    Args:
        seed: The run's seed.
        purpose: A word that keeps this stream apart from the others, such as "dropout".
        step: The number of the update, the episode or the epoch.
    """
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _number(purpose)), step)


def seed_for(seed: int, purpose: str, step: int = 0) -> int:
    """Like `key_for`, but a 31-bit integer for code on the host, such as NumPy or a simulator.

    Args:
        seed: The run's seed.
        purpose: A word that keeps this stream apart from the others, such as "batch".
        step: The number of the update, the episode or the epoch.
    """
    return int(np.random.SeedSequence([seed, _number(purpose), step]).generate_state(1)[0] >> 1)


def apart_from(key: PRNGKeyArray, number: int = 0) -> PRNGKeyArray:
    """A new key, even where a user's part has split `key`, since no split reaches this index."""
    return jax.random.fold_in(key, 2**31 + number)


def is_key(value: Any) -> bool:
    """Whether it is a typed key, or the shape of one. A raw key is a plain array."""
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _number(purpose: str) -> int:
    return zlib.crc32(purpose.encode()) >> 1
