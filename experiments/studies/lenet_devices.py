"""LeNet's epoch on each device at hand, at three batch sizes. Nothing is estimated.

.venv/bin/python experiments/studies/lenet_devices.py [--short] [data.path=MNIST_FOLDER]
"""

import json
import tempfile

from harness.recording import picture, record
from harness.study import Study
from matplotlib.figure import Figure

import holdover
from holdover.machine.devices import choose_device, describe

BATCHES = (54, 256, 1024)


def main() -> None:
    study, results = Study.from_arguments(__doc__), {}
    settings = ("experiment=lenet_mnist", *["data.val_fraction=0.9"] * study.short)
    best = choose_device("auto", deterministic=True)
    for device in dict.fromkeys((best, choose_device("cpu"))):
        for batch in BATCHES:
            with tempfile.TemporaryDirectory() as folder:
                choice = (f"device={device.platform}", f"batch_size={batch}", f"run_dir={folder}")
                run = holdover.train(*settings, *choice, *study.overrides)
                seconds = round(float(run.metrics["epoch_time"].iloc[0]), 2)
                results.setdefault(describe(device), {})[batch] = seconds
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
