"""ResNet-18's training step beside PyTorch's on the CPU, eager and compiled: 32 images of 128x128.

    .venv/bin/python experiments/benchmarks/resnet_speed.py PYTHON

Both sides are timed in bf16 too, where the CPU has such instructions. PyTorch has glibc's malloc
tuned as Holdover tunes its own, and the channels-last layout.
"""

import argparse
import json
from contextlib import closing
from functools import partial
from typing import Any

from harness.commands import Peer
from harness.recording import record
from harness.step_timing import MALLOC, RESNET, STEPS, in_turns, task_of, training_turn

from holdover.machine.devices import choose_device, has_bf16

MODES = ("eager", "compiled")


def compare(torch: Peer, precision: str, rounds: int) -> dict[str, Any]:
    ours = training_turn(task_of(*RESNET.split(), f"precision={precision}"))
    theirs = {m: partial(torch.ask, f"cpu,{precision},{m}", "channels_last", STEPS) for m in MODES}
    times = in_turns({"holdover": ours} | theirs, rounds)
    speedup = {mode: round(times[mode] / times["holdover"], 2) for mode in MODES}
    return {"torch": theirs["eager"]()["version"], "median_ms": times, "speedup": speedup}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has torchvision")
    parser.add_argument("--rounds", type=int, default=12)
    python, rounds = vars(parser.parse_args()).values()
    precisions = ["fp32", *["bf16"] * has_bf16(choose_device("cpu"))]
    with closing(Peer(python, "torch_resnet_step.py", MALLOC["tuned malloc"])) as torch:
        results = {precision: compare(torch, precision, rounds) for precision in precisions}
    print(json.dumps(results, indent=2))
    record("resnet_speed", results)


if __name__ == "__main__":
    main()
