"""One side of against_checkout.py: reads a job on each line, and answers with its result."""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from functools import cache
from statistics import median
from typing import Any

import jax
from harness import step_timing

from holdover.core.clock import Clock

LENET = ("experiment=digits", "model=lenet", "data.size=28", "optimizer=nesterov")
SHORT = ("agent.hidden=[32,32]", "replay.capacity=2000", "rl.random_steps=100")
SHORT += ("rl.steps_per_cycle=100", "rl.updates_per_cycle=20")


@cache
def cycles_of(*overrides: str) -> Callable[[], tuple[float, Any]]:
    """A function that runs two more cycles, and returns their time and the state after them."""
    task = step_timing.task_of(*overrides)
    state = task.init(0)

    def turn() -> tuple[float, Any]:
        nonlocal state
        start = time.perf_counter()
        for _ in range(2):
            state, _ = task.advance(state, Clock())
        return time.perf_counter() - start, state

    return turn


@cache
def lenet_steps() -> step_timing.Turn:
    return step_timing.training_turn(step_timing.task_of(*LENET))


def answer(job: str, *overrides: str) -> float | str:
    if job == "cycles":
        return cycles_of(*overrides)()[0]
    if job == "lenet_step":
        return median(lenet_steps()()["seconds"][step_timing.WARM_UP :])
    _, state = [cycles_of(*SHORT, *overrides)() for _ in range(2)][-1]
    return hashlib.sha256(b"".join(x.tobytes() for x in jax.tree.leaves(state))).hexdigest()


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer(*line.split())), flush=True)
