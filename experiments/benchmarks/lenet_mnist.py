"""The whole `lenet_mnist` command beside the same job in PyTorch, in turns, over three seeds.

    .venv/bin/python experiments/benchmarks/lenet_mnist.py .venv-peers/bin/python MNIST_FOLDER

The first run finds the cache empty. It also trains on a tenth of the images, to show how
the time grows with their number.
"""

import argparse
import json
import tempfile
from statistics import mean, median
from typing import Any

from harness.commands import HOLDOVER, PEERS, measure
from harness.recording import record

from holdover.runs.folder import RunFolder


def holdover_job(*overrides: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        settings = ("experiment=lenet_mnist", "device=cpu", f"run_dir={folder}")
        seconds, peak_mb, *_ = measure(HOLDOVER, "train", *settings, *overrides)
        (row,) = RunFolder.open(folder).rows()
    times = {name: round(row[name], 2) for name in ("epoch_time", "compile_time")}
    return {"seconds": seconds, "peak_mb": peak_mb, "accuracy": row["test_accuracy"], **times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has PyTorch")
    parser.add_argument("mnist", help="a folder with the four packed idx files")
    arguments = parser.parse_args()
    data, ours, theirs = f"data.path={arguments.mnist}", [], []
    for seed in (100, 101, 102):
        ours.append(holdover_job(data, f"seed={seed}"))
        seconds, peak_mb, out, _ = measure(
            arguments.python, PEERS / "torch_lenet_mnist.py", arguments.mnist
        )
        theirs.append({"seconds": seconds, "peak_mb": peak_mb, "accuracy": float(out)})
    later_time, their_time = (median(job["seconds"] for job in side) for side in (ours[1:], theirs))
    results = {
        "holdover": ours,
        "torch": theirs,
        "mean_accuracy": round(mean(job["accuracy"] for job in ours), 4),
        "speedup": {
            "first run": round(their_time / ours[0]["seconds"], 2),
            "later runs": round(their_time / later_time, 2),
        },
        "a_tenth_of_the_images": holdover_job(data, "data.val_fraction=0.9"),
    }
    print(json.dumps(results, indent=2))
    record("lenet_mnist", results)


if __name__ == "__main__":
    main()
