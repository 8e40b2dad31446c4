"""The training steps of ConvNeXt and ViT beside timm's in eager PyTorch: 32 images of 128x128.

    .venv/bin/python experiments/benchmarks/backbone_speed.py PYTHON_WITH_TIMM

Both sides compute in float32 with AdamW. PyTorch has glibc's malloc tuned as Holdover tunes its
own, and the channels-last layout.
"""

import argparse
import json
from contextlib import closing
from functools import partial
from typing import Any

from harness.commands import Peer
from harness.recording import record
from harness.step_timing import MALLOC, RESNET, STEPS, in_turns, task_of, training_turn

IN_TIMM = {"convnext": "convnext_atto", "vit": "vit_tiny_patch16_224"}


def compare(torch: Peer, model: str, side: int, rounds: int) -> dict[str, Any]:
    ours = training_turn(task_of(*RESNET.split(), f"model={model}", f"data.size={side}"))
    times = in_turns(
        {"holdover": ours, "eager": partial(torch.ask, IN_TIMM[model], side, STEPS)}, rounds
    )
    return {"median_ms": times, "speedup": round(times["eager"] / times["holdover"], 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has timm")
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=2)
    python, side, rounds = vars(parser.parse_args()).values()
    with closing(Peer(python, "timm_step.py", MALLOC["tuned malloc"])) as torch:
        results = {model: compare(torch, model, side, rounds) for model in IN_TIMM}
    print(json.dumps(results, indent=2))
    record("backbone_speed", results)


if __name__ == "__main__":
    main()
