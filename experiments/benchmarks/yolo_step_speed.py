"""The training step of `yolo_finetune` beside Debian's darknet (apt-get install darknet), in turns.

    .venv/bin/python experiments/benchmarks/yolo_step_speed.py CFG WEIGHTS DATA

Both train every layer of the same network, with batch statistics, on the same batch. Holdover's
step also augments the images and runs AdamW, where darknet's runs SGD.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from harness.commands import HOLDOVER, PEERS, measure
from harness.recording import record
from harness.step_timing import WARM_UP, turn_of

from holdover.api.init_from import first_state
from holdover.api.setup import prepared
from holdover.config.compose import compose
from holdover.tasks import Context
from holdover.tasks.yolo import SPEC

ROUNDS, PEER_STEPS = 2, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cfg", "weights", "data"):
        parser.add_argument(name)
    cfg, weights, data = vars(parser.parse_args()).values()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        measure(HOLDOVER, "import-darknet", cfg, weights, "--out", folder / "run")
        settings = ["experiment=yolo_finetune", "device=cpu", "model.freeze=0"]
        entries = compose([*settings, f"init_from={folder / 'run'}", f"data.path={data}"])
        with prepared(SPEC, entries, Context()) as (setup, *_):
            work = setup.task.workload(first_state(setup)[0])
        state, *others = work.arguments
        pixels, boxes = others[0]

        def step() -> object:
            nonlocal state
            state = work.step(state, *others)[0]
            return state

        # Of two equal keys the first wins. The heads are new, so darknet draws its own weights.
        own_cfg = setup.metadata["cfg"].replace(
            "[net]", f"[net]\nbatch={len(pixels)}\nsubdivisions=1"
        )
        (folder / "net.cfg").write_text(own_cfg)
        np.savez(folder / "batch.npz", images=np.moveaxis(pixels, -1, 1) / 255, boxes=boxes)
        files = (folder / "net.cfg", "", folder / "batch.npz", PEER_STEPS, folder / "trained")
        ours, seconds = turn_of(step, state.model), {"holdover": [], "darknet": []}
        for _ in range(ROUNDS):
            seconds["holdover"] += ours()["seconds"][WARM_UP:]
            theirs = measure(sys.executable, PEERS / "darknet_step.py", *files)
            seconds["darknet"] += json.loads(theirs.out)[1:]
    ms = {side: round(1e3 * median(times), 1) for side, times in seconds.items()}
    speedup = round(ms["darknet"] / ms["holdover"], 2)
    results = {"batch": list(pixels.shape), "median_ms": ms, "speedup": speedup}
    print(json.dumps(results, indent=2))
    record("yolo_step_speed", results)


if __name__ == "__main__":
    main()
