"""Holdover's training step: reads "DEVICE SETTING...", and answers with the times of a turn."""

import json
import sys
from functools import cache

import jax
from harness.step_timing import Turn, task_of, training_turn


@cache
def turn_on(device: str, *settings: str) -> Turn:
    task = task_of(f"device={device}", *settings)
    there = jax.devices(device)[0]
    with jax.default_device(there):
        return jax.default_device(there)(training_turn(task))


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(turn_on(*line.split())()), flush=True)
