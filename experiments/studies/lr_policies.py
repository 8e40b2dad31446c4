"""Caffe's seven learning-rate policies on LeNet and MNIST: one epoch, three seeds.

    .venv/bin/python experiments/studies/lr_policies.py [--short] [data.path=MNIST_FOLDER]

Each policy has its defaults, and the experiment's base rate of 0.06.
"""

import json
import tempfile

import numpy as np
from harness.commands import HOLDOVER, measure
from harness.recording import picture, record
from harness.study import Study
from matplotlib.figure import Figure

import holdover
from holdover.runs.folder import RunFolder

POLICIES = ("fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid")


def rates(run: str) -> np.ndarray:
    settings = RunFolder.open(run).config()["schedule"]
    policy, steps = getattr(holdover.schedules, settings.pop("name")), settings.pop("horizon")
    return np.broadcast_to(policy(**settings)(np.arange(steps)), steps)


def draw(curves: dict[str, np.ndarray], rows: list[dict]) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    by_name = {row["group"].removeprefix("schedule="): row for row in rows}
    for name, curve in curves.items():
        (line,), row = left.plot(curve), by_name[name]
        reach = 100 * (row["high"] - row["mean"])
        right.errorbar(100 * row["mean"], name, xerr=reach, fmt="o", color=line.get_color())
    left.set(xlabel="update", ylabel="learning rate")
    right.set(xlabel="test accuracy in %, with its 95% interval")
    right.invert_yaxis()
    return figure


def main() -> None:
    study = Study.from_arguments(__doc__)
    seeds, less = ([100, 101], ["data.val_fraction=0.9"]) if study.short else ([100, 101, 102], [])
    grid = (f"schedule={','.join(POLICIES)}", f"seed={','.join(map(str, seeds))}")
    with tempfile.TemporaryDirectory() as sweep:
        settings = ("experiment=lenet_mnist", *less, *study.overrides, f"run_dir={sweep}")
        measure(HOLDOVER, "train", "-m", *grid, *settings)
        result = holdover.compare(sweep, value="test_accuracy", baseline="fixed")
        curves = {name: rates(f"{sweep}/{i * len(seeds)}") for i, name in enumerate(POLICIES)}
    print(result.text("md"))
    rows = json.loads(result.text("json"))
    record(study.named("lr_policies"), {"seeds": seeds, "groups": rows})
    draw(curves, rows).savefig(picture(study.named("lr_policies")), dpi=100)


if __name__ == "__main__":
    main()
