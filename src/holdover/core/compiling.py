"""Compiling code that runs only once, and keeping the code that runs again."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp

_caches: list[Any] = []
_compiled_for: object = None


def code_cache(compile: Callable[..., Any]) -> Callable[..., Any]:
    """Caches compiled code by its arguments. The cache is small, so a long sweep frees old code."""
    _caches.append(cached := lru_cache(maxsize=4)(compile))
    return cached


def forget_code_unless(values: object) -> None:
    """Empties every `code_cache` if these are not the values that the last call gave.

    A function stays equal to itself when a global that it reads has changed, and its old code
    would go on using the old value.
    """
    global _compiled_for
    if values != _compiled_for:
        _compiled_for = values
        for cached in _caches:
            cached.cache_clear()


def jit_for_one_use(function: Callable[..., Any]) -> Callable[..., Any]:
    """Skips LLVM's optimiser, which would spend far longer on an `init` than the `init` takes."""
    alone = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
    nested = jax.jit(function)  # JAX allows compiler options only on the outermost jit.

    def call(*arguments: Any) -> Any:
        is_tracing = isinstance(jnp.zeros(()) + 0, jax.core.Tracer)
        return (nested if is_tracing else alone)(*arguments)

    return call
