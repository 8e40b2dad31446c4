"""Trains `diffusion_mnist`, and has `lenet_mnist` judge 1,000 of its samples.

.venv/bin/python experiments/studies/diffusion_mnist.py OUT [data.path=MNIST_FOLDER]
"""

import argparse
import json
from pathlib import Path

from harness.commands import HOLDOVER, measure
from harness.recording import picture, record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder for the two runs")
    parser.add_argument("overrides", nargs="*", help="for both of them")
    arguments = parser.parse_args()
    run, judge = arguments.out / "diffusion", arguments.out / "judge"
    train = (HOLDOVER, "train", *arguments.overrides)
    trained = measure(*train, "experiment=diffusion_mnist", f"run_dir={run}")
    measure(*train, "experiment=lenet_mnist", f"run_dir={judge}")
    results = {"training": {"seconds": trained.seconds, "peak_mb": trained.peak_mb}}
    for weight in (1, 2):
        how = (f"judge={judge}", f"sample.guidance={weight}")
        judged = measure(HOLDOVER, "eval", run, *how, "--json")
        results[f"guidance {weight}"] = json.loads(judged.out) | {"peak_mb": judged.peak_mb}
    grid = ("--count", 60, "--guidance", 2, "--out", picture("diffusion_mnist"))
    measure(HOLDOVER, "sample", run, *grid)
    print(json.dumps(results, indent=2))
    record("diffusion_mnist", results)


if __name__ == "__main__":
    main()
