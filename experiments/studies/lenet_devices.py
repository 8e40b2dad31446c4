"""LeNet's epoch on each device at hand, at three batch sizes. Nothing is estimated.

.venv/bin/python experiments/studies/lenet_devices.py [--short] [data.path=MNIST_FOLDER]
"""

import json
import os
import tempfile

import jax
from harness.commands import HOLDOVER, measure
from harness.recording import picture, record
from harness.study import Study
from matplotlib.figure import Figure

from holdover.runs.folder import RunFolder

BATCHES = (54, 256, 1024)


def main() -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the runs need the GPU
    study, results = Study.from_arguments(__doc__), {}
    settings = ("experiment=lenet_mnist", *["data.val_fraction=0.9"] * study.short)
    for device in dict.fromkeys(("cpu", jax.default_backend())):
        for batch in BATCHES:
            with tempfile.TemporaryDirectory() as folder:
                choice = (f"device={device}", f"batch_size={batch}", f"run_dir={folder}")
                measure(HOLDOVER, "train", *settings, *choice, *study.overrides)
                run = RunFolder.open(folder)
                seconds = round(run.rows()[0]["epoch_time"], 2)
                results.setdefault(run.info()["device"], {})[batch] = seconds
    figure = Figure(figsize=(4.5, 3), layout="constrained")
    axes = figure.subplots()
    for device, times in results.items():
        axes.plot(list(map(str, times)), list(times.values()), "o-", label=device)
    axes.set(xlabel="batch size", ylabel="seconds an epoch", ylim=(0, 1.15 * axes.get_ylim()[1]))
    axes.legend(title=None if len(results) > 1 else "no GPU was measured")
    figure.savefig(picture(study.named("lenet_devices")), dpi=100)
    print(json.dumps(results, indent=2))
    record(study.named("lenet_devices"), {"epoch_time": results})


if __name__ == "__main__":
    main()
