"""Does it pay to map PPO over seeds with `jax.vmap`? `experiment=ppo`, for 100,000 steps a seed.

    .venv/bin/python experiments/benchmarks/mapped_seeds.py [--device cpu] [--seeds N...]

scripts/on-gpu runs this. It times the compiled training alone, without tests or checkpoints: one
seed as a sweep runs it, on the CPU and on the device, and then so many seeds at once.
"""

import argparse
import json
import math
import time
from statistics import median
from typing import Any

import jax
import numpy as np
from harness.recording import record
from harness.step_timing import task_of

from holdover.core.compiling import WIDE_VECTORS
from holdover.machine.devices import choose_device, describe

STEPS, ROUNDS = 100_000, 3


def timed(name: str, count: int | None) -> tuple[dict[str, Any], Any]:
    """The figures of `count` mapped seeds or of one that is not mapped, and seed 0's weights."""
    with jax.default_device(choose_device(name)):
        rollouts = task_of("experiment=ppo", f"device={name}").rollouts
        length = math.ceil(STEPS / rollouts.steps)

        def train(seed: jax.Array) -> Any:
            return rollouts.train(rollouts.init(seed), seed, length)[0].model["params"]

        seeds = np.arange(count, dtype=np.uint32) if count else np.uint32(0)
        function = jax.jit(jax.vmap(train) if count else train, compiler_options=WIDE_VECTORS)
        marks = [time.perf_counter()]
        compiled = function.lower(seeds).compile()
        marks.append(time.perf_counter())
        for _ in range(ROUNDS):
            params = jax.device_get(compiled(seeds))
            marks.append(time.perf_counter())
    compiling, *rounds = np.diff(marks).tolist()
    figures = {
        "compile_seconds": round(compiling, 1),
        "seconds": round(median(rounds), 3),
        "seconds_a_seed": float(f"{median(rounds) / (count or 1):.3g}"),
    }
    return figures, [leaf[0] if count else leaf for leaf in jax.tree.leaves(params)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--seeds", type=int, nargs="+", help="8 and 256, or 8 on a CPU")
    device, counts = vars(parser.parse_args()).values()
    results: dict[str, Any] = {"device": describe(choose_device(device, deterministic=True))}
    for name in dict.fromkeys(("cpu", device)):
        results[f"{name}, one seed"], alone = timed(name, None)
    for count in counts or ([8, 256] if device == "gpu" else [8]):
        figures, mapped = timed(device, count)
        same_bits = all(map(np.array_equal, alone, mapped))
        results[f"{device}, {count} mapped"] = figures | {"same_bits_as_alone": same_bits}
    print(json.dumps(results, indent=2))
    record(f"mapped_seeds_{device}", results)


if __name__ == "__main__":
    main()
