"""Do memory and epoch time stay flat over ten times a run's length, and how long is a save?

.venv/bin/python experiments/benchmarks/long_runs.py    (Linux)
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np
from harness.commands import HOLDOVER, resident_mb
from harness.recording import record
from harness.step_timing import task_of

from holdover.core.checkpoints import Checkpoints, Position
from holdover.runs.folder import RunFolder

LONG = {
    "fetch_reach": ["epochs=80"],
    "digits": ["epochs=100"],
    "diffusion_digits": ["epochs=800", "model.widths=[8]", "data.test_fraction=0.6"],
}
GROWTH = {"mb": 1.1, "epoch_time": 1.25}  # what still counts as flat, on a shared machine
SAVED = {
    "fetch_reach": ["experiment=fetch_reach"],
    "fetch_classic, a full replay of 1e6": ["experiment=fetch_classic", "replay.prioritized=true"],
    "digits": ["experiment=digits"],
    "diffusion_mnist's UNet": ["experiment=diffusion_digits", "model=unet"],
    "ResNet-18 with AdamW": ["experiment=images", "data=digits"],
}


def long_run(experiment: str) -> dict[str, Any]:
    """Medians over the run's second tenth, which is past the warm-up, and over its last."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, memory = RunFolder(Path(scratch)), []
        command = [HOLDOVER, "train", f"experiment={experiment}", f"run_dir={scratch}"]
        with subprocess.Popen([*command, *LONG[experiment]], stderr=subprocess.DEVNULL) as job:
            while job.poll() is None:
                if folder.log.exists():
                    memory.append(resident_mb(job.pid))
                time.sleep(0.2)
        rows = folder.rows()
    assert job.returncode == 0, f"{command} failed"

    def ends(values: list[float]) -> list[float]:
        tenth = len(values) // 10
        return [round(median(part), 3) for part in (values[tenth : 2 * tenth], values[-tenth:])]

    return {
        "mb": ends(memory),
        "epoch_time": ends([row["epoch_time"] for row in rows]),
        "epochs that compiled": [row["epoch"] for row in rows if row["compile_time"] > 0],
        "epochs with new work": sorted({1, next(row["epoch"] for row in rows if row["eval_time"])}),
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


def broken_limits(results: dict[str, Any]) -> Iterator[str]:
    for name, seconds in results["seconds a save"].items():
        if seconds >= (2 if "full replay" in name else 0.5):
            yield f"a save of {name}"
    for experiment in LONG:
        for name, growth in GROWTH.items():
            early, late = results[experiment][name]
            if late > growth * early:
                yield f"{name} of {experiment}"
        if (
            results[experiment]["epochs that compiled"]
            != results[experiment]["epochs with new work"]
        ):
            yield f"compilations of {experiment}"


def main() -> None:
    results: dict[str, Any] = {"seconds a save": {n: seconds_a_save(o) for n, o in SAVED.items()}}
    for experiment in LONG:
        results[experiment] = long_run(experiment)
        print(json.dumps(results), flush=True)
    record("long_runs", results)
    if broken := list(broken_limits(results)):
        raise SystemExit(f"past the limit: {', '.join(broken)}")


if __name__ == "__main__":
    main()
