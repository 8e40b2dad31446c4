"""Compiling code that runs only once, and keeping the code that runs again."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import jax
import jax.numpy as jnp

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # XLA stops at 256 bits even with AVX-512.

_caches: list[Any] = []


def code_cache(compile: Callable[..., Any]) -> Callable[..., Any]:
    """Caches compiled code by its arguments.

    There is room for a dozen settings that take turns in a sweep, and a longer one frees old code.
    """
    _caches.append(cached := lru_cache(maxsize=12)(compile))
    return cached


def shared(compile: Callable[[Any], Any], parts: Any) -> Any:
    """`compile(parts)`, done once for equal parts, unless a user's among them cannot be hashed."""
    try:
        hash(parts)
    except TypeError:
        return compile(parts)
    return _cache_of(compile)(parts)


_cache_of = cache(code_cache)


def forget_traces(*, of_jax_too: bool = False) -> None:
    """Makes the next run trace its steps anew, because a user's part may read other values now.

    JAX's cache on disk, whose key is the traced program, still spares compiling an equal step.

    Args:
        of_jax_too: Whether JAX also forgets its own, such as that of a user's jitted helper.
    """
    for cached in _caches:
        cached.cache_clear()
    if of_jax_too:
        jax.clear_caches()


def jit_for_one_use(function: Callable[..., Any]) -> Callable[..., Any]:
    """Skips LLVM's optimiser, which would spend far longer on an `init` than the `init` takes."""
    alone = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
    nested = jax.jit(function)  # JAX allows compiler options only on the outermost jit.

    def call(*arguments: Any) -> Any:
        is_tracing = isinstance(jnp.zeros(()) + 0, jax.core.Tracer)
        return (nested if is_tracing else alone)(*arguments)

    return call
