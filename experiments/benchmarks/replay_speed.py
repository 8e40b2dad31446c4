"""What priorities and a large replay cost `fetch_classic`, with the replay full. Sides take turns.

.venv/bin/python experiments/benchmarks/replay_speed.py
"""

import json
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
from harness.recording import record
from harness.step_timing import task_of

from holdover.core.checkpoints import Checkpoints, Position
from holdover.core.clock import Clock
from holdover.rl.collector import Played

SIDES = {
    "uniform, 1e6": ("replay.capacity=1e6",),
    "prioritized, 1e6": ("replay.capacity=1e6", "replay.prioritized=true"),
    "prioritized, 1e7": ("replay.capacity=1e7", "replay.prioritized=true"),
}
ROUNDS, CYCLES = 100, 2  # short turns, since the machine's speed moves within seconds

Times = dict[str, float]


@partial(jax.jit, donate_argnums=0)
def with_a_copy(replay: Any, block: Any) -> Any:
    return replay.add(block, len(block.reward))


@cache
def full(side: str) -> dict[str, Any]:
    """A task whose replay holds its first episode over and over."""
    task = task_of("experiment=fetch_classic", *SIDES[side])
    state, _ = task.advance(task.init(0), Clock())
    replay, block = state.replay, state.replay.take(jnp.arange(5_000) % 50)
    while replay.size < replay.capacity:
        replay = with_a_copy(replay, block)
    episodes = task.collector.collect(task.cycle.compiled.snapshot(state.model), Played(0, 0), 1)
    return {"task": task, "state": state.replace(replay=replay), "episodes": episodes}


def turn(side: str) -> Times:
    """Seconds a cycle, and megabytes."""
    held, clock = full(side), Clock()
    for _ in range(CYCLES):
        with clock.measure("epoch_time"):
            held["state"], _ = held["task"].advance(held["state"], clock)
    trainer = jax.tree.map(jnp.copy, jax.block_until_ready(held["state"].trainer))
    start = time.perf_counter()
    for _ in range(CYCLES):
        stored = held["task"].cycle.store(held["state"], held["episodes"])
        held["state"] = jax.block_until_ready(stored)
    times = clock.read() | {"insert_time": time.perf_counter() - start}
    held["state"] = held["state"].replace(trainer=trainer)  # or the next cycles would play nothing
    return {
        "cycle_ms": 1e3 * times["epoch_time"] / CYCLES,
        "updates_ms": 1e3 * times["update_time"] / CYCLES,
        "insert_ms": 1e3 * times["insert_time"] / CYCLES,
        "stored_mb": sum(leaf.nbytes for leaf in jax.tree.leaves(held["state"].replay)) / 1e6,
        "peak_mb": peak_mb(),
    }


def peak_mb() -> int:
    return round(getrusage(RUSAGE_SELF).ru_maxrss * 1024 / 1e6)


def peak_with_saves(side: str, checkpoints: Checkpoints) -> int:
    for iteration in 1, 2:
        checkpoints.save(full(side)["state"], Position(iteration))
        turn(side)
    return peak_mb()


def peak_of_a_resume(side: str, checkpoints: Checkpoints) -> int:
    task = task_of("experiment=fetch_classic", *SIDES[side])
    like = jax.eval_shape(lambda: task.init(0))
    task.advance(checkpoints.newest_first()[0].restore(like), Clock())
    return peak_mb()


def process() -> ProcessPoolExecutor:
    """Each side has its own, and so its own peak."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def ratios(over: list[Times], under: list[Times], *names: str) -> Times:
    """The median of each round's own ratio."""
    rounds = list(zip(over, under, strict=True))
    return {name: round(median(a[name] / b[name] for a, b in rounds), 3) for name in names}


def main() -> None:
    turns = defaultdict(list)
    with ExitStack() as stack:
        pools = {side: stack.enter_context(process()) for side in SIDES}
        for side in [*SIDES] * (1 + ROUNDS):
            turns[side].append(pools[side].submit(turn, side).result())
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir="."))  # on a real disk
        largest = side, Checkpoints(Path(scratch).absolute())
        peaks = {"with saves": pools[side].submit(peak_with_saves, *largest).result()}
        pools[side].shutdown()
        peaks["of a resume"] = (
            stack.enter_context(process()).submit(peak_of_a_resume, *largest).result()
        )
    results: dict[str, Any] = {
        side: {name: round(median(t[name] for t in each[1:]), 2) for name in each[0]}
        for side, each in turns.items()
    }
    uniform, small, large = (each[1:] for each in turns.values())
    results["prioritized over uniform"] = ratios(small, uniform, "cycle_ms", "updates_ms")
    results["1e7 over 1e6"] = ratios(large, small, "updates_ms", "insert_ms")
    results["peak_mb at 1e7"] = peaks
    print(json.dumps(results, indent=2))
    record("replay_speed", results)


if __name__ == "__main__":
    main()
