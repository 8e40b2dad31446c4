"""How long training waits for a save, which includes reading it back.

.venv/bin/python experiments/benchmarks/save_speed.py
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import jax
import numpy as np
from harness.recording import record
from harness.step_timing import task_of

from holdover.core.checkpoints import Checkpoints, Position

SAVED = {
    "fetch_reach": ["experiment=fetch_reach"],
    "fetch_classic, a full replay of 1e6": ["experiment=fetch_classic", "replay.prioritized=true"],
    "digits": ["experiment=digits"],
    "diffusion_mnist's UNet": ["experiment=diffusion_digits", "model=unet"],
    "ResNet-18 with AdamW": ["experiment=images", "data=digits"],
}


def noise_like(leaf: jax.Array) -> jax.Array:
    """A new state is mostly zeros, which are far quicker to store than what training leaves."""
    return jax.device_put(np.random.default_rng(0).uniform(0, 50, leaf.shape).astype(leaf.dtype))


def seconds_a_save(overrides: list[str]) -> float:
    task, seconds = task_of(*overrides), []
    state = jax.block_until_ready(jax.tree.map(noise_like, task.init(0)))
    with tempfile.TemporaryDirectory(dir=".") as scratch:  # the system's may be in memory
        for iteration in range(1, 6):
            start = time.perf_counter()
            Checkpoints(Path(scratch).absolute()).save(state, Position(iteration))
            seconds.append(time.perf_counter() - start)
    return round(median(seconds), 2)


def main() -> None:
    seconds = {name: seconds_a_save(overrides) for name, overrides in SAVED.items()}
    print(seconds)
    record("save_speed", {"seconds a save": seconds})
    if slow := [name for name in SAVED if seconds[name] >= (2 if "full replay" in name else 0.5)]:
        raise SystemExit(f"past the limit: a save of {', '.join(slow)}")


if __name__ == "__main__":
    main()
