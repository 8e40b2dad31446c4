"""Where the time of a `fetch_pick` update goes, on one core.

    taskset -c 0 .venv/bin/python experiments/benchmarks/update_profile.py

The recipe takes turns with itself less one part, and with its sampling alone. The replay is filled
with copies of its first rows, so that draws miss the caches as they do late in a run.
"""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
from harness.recording import record
from harness.step_timing import task_of

from holdover.core.task import State

CHANGES = {
    "the recipe": (),
    "no LayerNorm": ("agent.layer_norm=false",),
    "no imitation": ("agent.imitate_for=0",),
    "no moved_weight": ("replay.moved_weight=null",),
}


def filled(state: State) -> State:
    replay = state.replay
    first = replay.take(jnp.arange(replay.size))
    add = jax.jit(lambda replay: replay.add(first, len(first.reward)), donate_argnums=0)
    while replay.size < replay.capacity:
        replay = add(replay)
    return state.replace(replay=replay)


def updating(task: Any) -> Callable[[], Any]:
    work = task.workload(task.init(0))
    state, seed = filled(work.arguments[0]), work.arguments[1]

    def cycle() -> State:
        nonlocal state
        state = work.step(state, seed)[0]
        return state

    return cycle


def sampling(task: Any) -> Callable[[], Any]:
    state = filled(task.workload(task.init(0)).arguments[0])
    keys = jax.random.split(jax.random.key(0), task.cycle.updates)
    draw = jax.jit(lambda state: jax.lax.map(lambda key: task.cycle.sample(state, key)[0], keys))
    return lambda: draw(state)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    tasks = {name: task_of("experiment=fetch_pick", *more) for name, more in CHANGES.items()}
    recipe = tasks["the recipe"]
    sides = {name: updating(task) for name, task in tasks.items()}
    sides["sampling alone"] = sampling(recipe)
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for name in [*sides] * (1 + rounds):  # The first round compiles.
        start = time.perf_counter()
        jax.block_until_ready(sides[name]())
        seconds[name].append((time.perf_counter() - start) / recipe.cycle.updates)
    results = {name: round(1e3 * median(times[1:]), 3) for name, times in seconds.items()}
    print(results)
    record("update_profile", {"ms an update": results})


if __name__ == "__main__":
    main()
