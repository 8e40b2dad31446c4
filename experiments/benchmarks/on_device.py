"""Does every task train and resume exactly on this device, and how fast is it beside the CPU?

    scripts/on-gpu        (or: .venv/bin/python experiments/benchmarks/on_device.py [--device cpu])

Each check and each timing has a process of its own, since XLA reads its deterministic flag once a
process. The checks run side by side, and the timings one at a time.
"""

import argparse
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, closing, redirect_stderr
from importlib.util import find_spec
from io import StringIO
from multiprocessing import get_context
from statistics import median
from typing import Any

import jax
from harness.commands import Peer
from harness.recording import record
from harness.runs import differences
from harness.small_runs import SMALL_RUNS, prepare
from harness.step_timing import WARM_UP, task_of, training_turn

import holdover
from holdover.machine.devices import choose_device, describe
from holdover.runs.provenance import usable_cores

EXACT = "trains, and resumes to the same bits"
RESNET_BATCH, RESNET_SIDE = 32, 128
TIMED = {
    "LeNet, 64 images of 28x28": "experiment=digits model=lenet data.size=28 batch_size=64",
    **{
        f"{agent}, the 40 updates of a fetch_classic cycle": f"experiment=fetch_classic {choice}"
        for agent in ("ddpg", "td3", "sac", "sac_auto")
        for choice in [f"agent={agent} replay.capacity=10000"]
    },
    f"ResNet-18, {RESNET_BATCH} images of {RESNET_SIDE}x{RESNET_SIDE}": "experiment=images "
    f"data=digits data.channels=3 data.size={RESNET_SIDE} batch_size={RESNET_BATCH}",
}


def check(name: str, device: str) -> str:
    settings = [*SMALL_RUNS[name].split(), f"device={device}", "deterministic=true"]
    settings += ["schedule.horizon=2epochs", "eval.every=1", "checkpoint.every=1"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), redirect_stderr(StringIO()):
        prepare()
        holdover.train(*settings, "epochs=2", "run_dir=whole")
        holdover.train(*settings, "epochs=1", "run_dir=parts")
        holdover.resume("parts", "epochs=2")
        different = differences("whole", "parts")
    return f"FAILED: a resume changes {' and '.join(different)}" if different else EXACT


def milliseconds(settings: str, device: str) -> float:
    task = task_of(*settings.split(), f"device={device}")
    with jax.default_device(choose_device(device)):
        return round(1e3 * median(training_turn(task)()["seconds"][WARM_UP:]), 2)


def torch_milliseconds(device: str) -> float:
    with closing(Peer(sys.executable, "torch_resnet_step.py")) as peer:
        seconds = peer.ask("cuda" if device == "gpu" else device, RESNET_BATCH, RESNET_SIDE)
    return round(1e3 * median(seconds[WARM_UP:]), 2)


def name_of(device: str) -> str:
    return describe(choose_device(device))


def in_processes(workers: int, function: Callable[..., Any], jobs: list[tuple]) -> list[Any]:
    """A job that fails gives its error in place of its result, so that the others still count."""
    with ProcessPoolExecutor(workers, get_context("spawn"), max_tasks_per_child=1) as pool:
        futures = [pool.submit(function, *job) for job in jobs]
    for error in filter(None, (future.exception() for future in futures)):
        traceback.print_exception(error)
    return [f"FAILED: {f.exception()}" if f.exception() else f.result() for f in futures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    device = parser.parse_args().device
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The checks share the card.
    results: dict[str, Any] = {"device": in_processes(1, name_of, [(device,)])[0]}
    if results["device"].startswith("FAILED"):
        raise SystemExit(results["device"])
    checked = in_processes(len(usable_cores()), check, [(name, device) for name in SMALL_RUNS])
    results["tasks"] = dict(zip(SMALL_RUNS, checked, strict=True))
    print(json.dumps(results, indent=2), flush=True)
    for side in dict.fromkeys(("cpu", device)):
        times = in_processes(1, milliseconds, [(settings, side) for settings in TIMED.values()])
        results[f"ms on the {side}"] = row = dict(zip(TIMED, times, strict=True))
        if find_spec("torchvision"):
            row["ResNet-18 in PyTorch"] = in_processes(1, torch_milliseconds, [(side,)])[0]
        print(side, json.dumps(row, indent=2), flush=True)
    record(f"on_device_{device}", results)
    sys.exit("FAILED" in json.dumps(results))


if __name__ == "__main__":
    main()
