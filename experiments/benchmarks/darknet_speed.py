"""One warm forward pass of a detector, beside Debian's darknet and OpenCV's DNN module, in turns.

.venv/bin/python experiments/benchmarks/darknet_speed.py .venv-peers/bin/python CFG WEIGHTS PHOTO
"""

import argparse
import json
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median

import jax
import numpy as np
from harness.commands import HOLDOVER, PEERS, measure
from harness.recording import record

import holdover

ROUNDS, CALLS, WARM_UP = 3, 12, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("python", "cfg", "weights", "photo"):
        parser.add_argument(name)
    python, *files, photo = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as folder:
        path, inputs, outputs = (Path(folder, name) for name in ("run", "in.npy", "out.npy"))
        measure(HOLDOVER, "import-darknet", *files, "--out", path, "--dialect", "pjreddie")
        command = measure(HOLDOVER, "predict", path, photo)
        run = holdover.load(path)
        image = np.random.default_rng(0).random((1, *run.model.layers[0].shape), "f4")
        np.save(inputs, image.transpose(0, 3, 1, 2).repeat(CALLS, axis=0))
        forward = jax.jit(lambda variables, x: run.model.apply(variables, x, method="boxes"))
        oracle = (sys.executable, PEERS / "darknet_oracle.py", *files, inputs, outputs)
        opencv = (python, PEERS / "opencv_darknet.py", *files, inputs)

        def timed(call: object) -> list[float]:
            return timeit.repeat(call, repeat=CALLS, number=1)

        turns = {
            "holdover": lambda: timed(lambda: jax.device_get(forward(run.variables, image))),
            "holdover, from file to boxes": lambda: timed(lambda: run.predict(photo)),
            "darknet": lambda: json.loads(measure(*oracle).out),
            "opencv": lambda: json.loads(measure(*opencv).out),
        }
        seconds: dict[str, list[float]] = {side: [] for side in turns}
        for side in [*turns] * ROUNDS:
            seconds[side] += turns[side]()[WARM_UP:]
    ms = {side: round(1e3 * median(times), 1) for side, times in seconds.items()}
    results = {
        "median_ms": ms,
        "speedup": {peer: round(ms[peer] / ms["holdover"], 2) for peer in ("darknet", "opencv")},
        "predict_command": {"seconds": command.seconds, "peak_mb": command.peak_mb},
    }
    print(json.dumps(results, indent=2))
    record("darknet_speed", results)


if __name__ == "__main__":
    main()
