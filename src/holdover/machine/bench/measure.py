"""Times a task's compiled step, and sets it against the limits of the device."""

import statistics
import time
from typing import Any

import jax

from holdover.core.task import Workload
from holdover.machine.bench import limits
from holdover.machine.bench.cost import cost_of
from holdover.machine.bench.roofline import Roofline

_STEP_FACTOR = 5  # The step is timed for this many times as long as each limit.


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

    seconds = _STEP_FACTOR * limits.SECONDS
    times, state = limits.timings(lambda state: step(state, *others)[0], state, seconds)
    # A call that takes the same arguments and does nothing with them.
    idle = jax.jit(lambda state, *_: state, donate_argnums=0, keep_unused=True)
    call_time = limits.best_time(lambda state: idle(state, *others), state)
    transfer_time = limits.best_time(lambda _: _send(work.from_host), None)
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
        **limits.measure_limits(dtype, _footprint(counted))._asdict(),
    )


def _send(arrays: Any) -> Any:
    return jax.block_until_ready(jax.device_put(arrays))


def _footprint(compiled: Any) -> int:
    """A donated argument and the output that takes its place count once."""
    sizes = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return held + sizes.temp_size_in_bytes
