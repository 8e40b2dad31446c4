"""Times a compiled step, and measures what its device can do at best."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from holdover.core.task import Workload
from holdover.machine.bench.cost import cost_of, kernel_count
from holdover.machine.bench.roofline import Roofline
from holdover.machine.devices import siblings

SECONDS = 0.4  # spent on each measurement
MAIN_MEMORY = 2**28  # bytes: more than a cache holds
_ROUNDS = 5

_STEP_FACTOR = 5  # The step is timed for this many times as long as each limit.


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


def speedup(work: Workload, *, over: Workload) -> float:
    """How many times as fast one step is as another. The states of both are donated.

    The two take turns, so that whatever else loads the machine slows both alike.
    """
    turns = zip(_call_times(work), _call_times(over), strict=True)
    next(turns)  # The first calls compile.
    ratios: list[float] = []
    end = time.perf_counter() + _STEP_FACTOR * SECONDS
    while len(ratios) < _ROUNDS or time.perf_counter() < end:
        ours, theirs = next(turns)
        ratios.append(theirs / ours)
    return statistics.median(ratios)


def _call_times(work: Workload) -> Iterator[float]:
    state, *others = work.arguments
    while True:
        start = time.perf_counter()
        state = jax.block_until_ready(work.step(state, *others))[0]
        yield time.perf_counter() - start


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


def measure(work: Workload, *, dtype: str, devices: int) -> Roofline:
    """Times the step and the device. The state in `work.arguments` is donated, and so is lost."""
    state, *others = work.arguments
    start = time.perf_counter()
    traced = work.step.trace(state, *others)
    step = traced.lower().compile()
    compile_time = time.perf_counter() - start

    counted, updates_counted = step, work.updates
    if work.stand_in is not None:
        traced, counted, updates_counted = work.stand_in, work.stand_in.lower().compile(), 1
    cost = cost_of(traced, counted, branch_share=work.branch_share, devices=devices)

    seconds = _STEP_FACTOR * SECONDS
    times, state = timings(lambda state: step(state, *others)[0], state, seconds)
    # A call that takes the same arguments and does nothing with them.
    idle = jax.jit(lambda state, *_: state, donate_argnums=0, keep_unused=True)
    call_time = best_time(lambda state: idle(state, *others), state)
    transfer_time = best_time(lambda _: _send(work.from_host), None)
    return Roofline(
        step_time=statistics.median(times) / work.updates,
        fastest_time=min(times) / work.updates,
        slowest_time=max(times) / work.updates,
        updates_per_call=work.updates,
        compile_time=compile_time,
        call_time=call_time,
        transfer_time=transfer_time,
        transfer_bytes=sum(leaf.nbytes for leaf in jax.tree.leaves(work.from_host)),
        memory_bytes=_footprint(step),
        working_bytes=_footprint(counted),
        **{name: value / updates_counted for name, value in cost._asdict().items()},
        **measure_limits(dtype, _footprint(counted))._asdict(),
    )


def _send(arrays: Any) -> Any:
    return jax.block_until_ready(jax.device_put(arrays))


def _footprint(compiled: Any) -> int:
    """A donated argument and the output that takes its place count once."""
    sizes = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return held + sizes.temp_size_in_bytes
