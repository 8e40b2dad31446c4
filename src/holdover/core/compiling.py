"""Compiling code that runs only once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def jit_for_one_use(function: Callable[..., Any]) -> Callable[..., Any]:
    """Skips LLVM's optimiser, which would spend far longer on an `init` than the `init` takes."""
    alone = jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
    nested = jax.jit(function)  # only the outermost jit may have options

    def call(*arguments: Any) -> Any:
        is_tracing = isinstance(jnp.zeros(()) + 0, jax.core.Tracer)
        return (nested if is_tracing else alone)(*arguments)

    return call
