"""What the default device can do at best, measured with XLA's own code."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from holdover.machine.bench.cost import kernel_count
from holdover.machine.devices import siblings

SECONDS = 0.4  # spent on each measurement
MAIN_MEMORY = 2**28  # bytes: more than a cache holds
_ROUNDS = 5


class Limits(NamedTuple):
    flops_per_second: float
    bytes_per_second: float  # over as much memory as the step works in, which a cache may hold
    main_bytes_per_second: float
    launch_time: float  # of one kernel inside a compiled function


def measure_limits(dtype: str, footprint: int) -> Limits:
    main = bandwidth(MAIN_MEMORY)
    return Limits(
        max(arithmetic_rate(each) for each in {"float32", dtype}),
        max(main, bandwidth(max(footprint, 2**16))) if footprint < MAIN_MEMORY else main,
        main,
        launch_time(),
    )


def timings(step: Callable[[Any], Any], carry: Any, seconds: float) -> tuple[list[float], Any]:
    """Seconds a call of `carry = step(carry)`, in each of several warm rounds, and the last carry.

    As in training, calls are queued one behind the other, and only a round's last is waited for.
    """

    def one_round(calls: int) -> float:
        nonlocal carry
        start = time.perf_counter()
        for _ in range(calls):
            carry = step(carry)
        jax.block_until_ready(carry)
        return (time.perf_counter() - start) / calls

    one_round(1)
    calls = max(int(seconds / _ROUNDS / one_round(1)), 1)
    return [one_round(calls) for _ in range(_ROUNDS)], carry


def best_time(step: Callable[[Any], Any], carry: Any) -> float:
    return min(timings(step, carry, SECONDS)[0])


def arithmetic_rate(dtype: str) -> float:
    """FLOP/s of a square product, large enough to keep the device busy."""
    size = 1024 if siblings()[0].platform == "cpu" else 8192
    # The values are random, since a chip draws less power on equal ones and may clock higher.
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    # The sums are float32, as in a step. A CPU uses its bf16 instructions for that form alone.
    product = jax.jit(partial(jnp.matmul, preferred_element_type=jnp.float32))
    return 2 * size**3 / best_time(lambda _: product(matrix, matrix), None)


def bandwidth(size: int) -> float:
    """Bytes read and written a second, by adding to an array of `size` bytes in place."""
    passes = max(MAIN_MEMORY // 4 // size, 1)  # Many in one call hide the call's own cost.

    @partial(jax.jit, donate_argnums=0)
    def add(values: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, passes, lambda _, x: x + 1, values)

    return 2 * size * passes / best_time(add, jnp.zeros(size // 4, jnp.float32))


def launch_time() -> float:
    """Seconds to launch a kernel, from a chain of ones too small to take any time themselves."""

    def chain(x: jax.Array) -> jax.Array:
        for _ in range(64):
            x = jnp.abs(x @ x)  # XLA never fuses two products into one kernel.
        return x

    identity = jnp.eye(8)
    compiled = jax.jit(chain).lower(identity).compile()
    return best_time(compiled, identity) / max(kernel_count(compiled.as_text() or ""), 1)
