"""Training steps on the GPU beside the same machine's CPU, and ResNet-18's beside PyTorch's.

    .venv/bin/python experiments/benchmarks/device_speed.py [--device cpu] [--compile]

scripts/on-gpu runs this. The sides of a row take turns, and each step is awaited. PyTorch is timed
where this Python has torchvision.
"""

import argparse
import json
import sys
from contextlib import closing, nullcontext
from functools import partial
from importlib.util import find_spec

import jax
from harness.commands import Peer
from harness.recording import record
from harness.step_timing import RESNET, STEPS, Turn, in_turns, task_of, training_turn

from holdover.machine.devices import choose_device, describe

ROUNDS = 3
RESNET_ROW = "ResNet-18, 32 images of 128x128"
UNET_ROW = "UNet, 32 images of 28x28"
ROWS = {
    "LeNet, 64 images of 28x28": "experiment=digits model=lenet data.size=28 batch_size=64",
    **{
        f"{agent}, the 40 updates of a fetch_classic cycle": f"experiment=fetch_classic {choice}"
        for agent in ("ddpg", "td3", "sac", "sac_auto")
        for choice in [f"agent={agent} replay.capacity=10000"]
    },
    UNET_ROW: "experiment=diffusion_mnist data=digits data.size=28",
    RESNET_ROW: RESNET,
}


def our_turn(settings: str, name: str, precision: str) -> Turn:
    device = choose_device(name)
    with jax.default_device(device):
        turn = training_turn(task_of(*settings.split(), f"device={name}", f"precision={precision}"))
    return jax.default_device(device)(turn)


def turns_of(row: str, device: str, torch: Peer | None, modes: list[str]) -> dict[str, Turn]:
    sides = dict.fromkeys([("cpu", "fp32"), (device, "fp32")])
    if device == "gpu" and row in (UNET_ROW, RESNET_ROW):
        sides["gpu", "bf16"] = None
    turns = {", ".join(side): our_turn(ROWS[row], *side) for side in sides}
    if row == RESNET_ROW and torch:
        names = [(*side, mode) for side in sides if side[0] == device for mode in modes]
        for name in names:
            ask = partial(torch.ask, ",".join(name), "channels_last", STEPS)
            turns[", ".join(("PyTorch", *name))] = ask
    return turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    arguments = parser.parse_args()
    device, modes = arguments.device, ["eager", *["compiled"] * arguments.compile]
    results = {"device": describe(choose_device(device)), "median_ms": {}}
    has_torch = find_spec("torchvision")
    peer = closing(Peer(sys.executable, "torch_resnet_step.py")) if has_torch else nullcontext()
    with peer as torch:
        for row in ROWS:
            results["median_ms"][row] = in_turns(turns_of(row, device, torch, modes), ROUNDS)
            print(row, json.dumps(results["median_ms"][row]), flush=True)
            record(f"device_speed_{device}", results)


if __name__ == "__main__":
    main()
