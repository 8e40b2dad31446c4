"""The peak memory of `holdover predict --json` on 100,000 images with 1,000 classes.

python experiments/benchmarks/predict_memory.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness.commands import HOLDOVER, measure
from harness.recording import record
from PIL import Image

CLASSES, IMAGES, SIDE = 1000, 100_000, 8


def main() -> None:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        train, new, run = (Path(folder, name) for name in ("train", "new", "run"))
        for label in range(CLASSES):
            picture = train / f"class{label}" / "0.png"
            for parent in picture.parent, new / str(label):
                parent.mkdir(parents=True)
            Image.fromarray(rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(picture)
            for copy in range(IMAGES // CLASSES):
                os.link(picture, new / str(label) / f"{copy}.png")
        data = [f"data.path={train}", f"data.size={SIDE}", "data.val_fraction=0"]
        keys = [*data, "data.test_fraction=0", "model=convnet", "epochs=1", f"run_dir={run}"]
        measure(HOLDOVER, "train", "experiment=images", *keys)

        # The output runs to gigabytes, so it is counted and not kept.
        command = [HOLDOVER, "predict", run, new, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            records = sum(b.count(b"{") for b in iter(lambda: process.stdout.read(2**20), b"")) // 2
            usage = os.wait4(process.pid, 0)[2]
    if records != IMAGES:
        raise SystemExit(f"predict printed {records} results for {IMAGES} images")
    peak = round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
    print(f"{IMAGES:,} images with {CLASSES:,} classes: {peak} MB at the peak")
    record("predict_memory", {"images": IMAGES, "classes": CLASSES, "peak_mb": peak})


if __name__ == "__main__":
    main()
