"""Two processes of one core each, against one such process, on ResNet-18's CIFAR-10 recipe.

    .venv/bin/python experiments/benchmarks/distributed_speed.py [OVERRIDE...]

Both sides run `holdover train`, on digits that are enlarged to CIFAR's 32x32x3, so nothing is
downloaded. The figure is the log's `epoch_time` for a step: the median of the epochs after the
first. Compilation, evaluation and saving are outside it, and `command_seconds` has them all.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from harness.commands import HOLDOVER
from harness.processes import together
from harness.recording import record

from holdover.runs.folder import RunFolder

RECIPE = (
    "experiment=resnet_cifar10 data=digits data.size=32 data.channels=3 device=cpu epochs=4 "
    "data.val_fraction=0.05 data.test_fraction=0.74 eval.every=4 checkpoint.every=4"
)
TARGET = 1.6


def train(cores: list[int], overrides: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run:
        command = [HOLDOVER, "train", *overrides, "distributed=true", f"run_dir={run}"]
        start = time.perf_counter()
        for ended in together([["taskset", "--cpu-list", core, *command] for core in cores]):
            if ended.code:
                raise SystemExit(ended.err)
        seconds, rows = time.perf_counter() - start, RunFolder(Path(run)).rows()
    steps = [row["epoch_time"] / rows[0]["step"] for row in rows[1:]]
    return {
        "step_ms": round(1e3 * median(steps), 1),
        "step_ms_by_epoch": [round(1e3 * step, 1) for step in steps],
        "command_seconds": round(seconds, 1),
        "first_train_loss": rows[0]["train_loss"],
    }


def main() -> None:
    cores, overrides = sorted(os.sched_getaffinity(0))[:2], [*RECIPE.split(), *sys.argv[1:]]
    if len(cores) < 2:
        raise SystemExit("this needs two cores")
    one, two = train(cores[:1], overrides), train(cores, overrides)
    speedup = round(one["step_ms"] / two["step_ms"], 2)
    results = {"overrides": overrides, "one": one, "two": two, "speedup": speedup, "target": TARGET}
    print(json.dumps(results, indent=2))
    if not sys.argv[1:]:
        record("distributed_speed", results)


if __name__ == "__main__":
    main()
