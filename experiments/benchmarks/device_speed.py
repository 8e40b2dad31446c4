"""Training steps on the GPU beside the same machine's CPU, and ResNet-18's beside PyTorch's.

    .venv/bin/python experiments/benchmarks/device_speed.py [--device cpu] [--compile] [WORD...]

scripts/on-gpu runs this. The sides of a row take turns, and each step is awaited. PyTorch is timed
where this Python has torchvision. `--any-bits` times the GPU alone, with `deterministic=false`.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
from harness.commands import Peer
from harness.recording import record
from harness.step_timing import RESNET, STEPS, Turn, in_turns, task_of, training_turn

from holdover.machine.devices import choose_device, describe
from holdover.runs.provenance import usable_cores

ROUNDS = 3
RESNET_ROW = "ResNet-18, 32 images of 128x128"
IMAGE_MODELS = {
    RESNET_ROW: RESNET,
    "UNet, 32 images of 28x28": "experiment=diffusion_mnist data=digits data.size=28",
    "DiT, 32 images of 28x28": "experiment=diffusion_mnist data=digits data.size=28 model=dit",
    "ConvNeXt, 32 images of 128x128": f"{RESNET} model=convnext",
    "ViT, 32 images of 128x128": f"{RESNET} model=vit",
}
ROWS = IMAGE_MODELS | {
    "LeNet, 64 images of 28x28": "experiment=digits model=lenet data.size=28 batch_size=64",
    **{
        f"{agent}, the 40 updates of a fetch_classic cycle": f"experiment=fetch_classic {choice}"
        for agent in ("ddpg", "td3", "sac", "sac_auto")
        for choice in [f"agent={agent} replay.capacity=10000"]
    },
    "ppo, the 16 updates on a CartPole rollout": "experiment=ppo",
    "xqc, 48 updates of the mujoco recipe": "experiment=mujoco rl.updates_per_cycle=48",
}


def sides_of(row: str, device: str, *, with_cpu: bool) -> list[tuple[str, str]]:
    sides = [("cpu", "fp32")] * (with_cpu and device != "cpu") + [(device, "fp32")]
    return sides + [("gpu", "bf16")] * (device == "gpu" and row in IMAGE_MODELS)


def compiled_turn(task: Any, device: jax.Device) -> Turn:
    with jax.default_device(device):
        turn = training_turn(task)
        turn()
    return jax.default_device(device)(turn)


def our_turns(rows: list[str], device: str, deterministic: bool) -> dict[str, dict[str, Turn]]:
    """All steps compile side by side, and before any is timed."""
    tasks = {}
    for row in rows:
        for name, precision in sides_of(row, device, with_cpu=deterministic):
            choice = f"device={name} precision={precision} deterministic={deterministic}"
            task = task_of(*ROWS[row].split(), *choice.split(), "threads=null")
            tasks[row, f"{name}, {precision}"] = task, jax.devices(name)[0]
    turns: dict[str, dict[str, Turn]] = {row: {} for row in rows}
    with ThreadPoolExecutor(len(usable_cores())) as pool:
        compiled = pool.map(lambda pair: compiled_turn(*pair), tasks.values())
        for (row, side), turn in zip(tasks, compiled, strict=True):
            turns[row][side] = turn
    return turns


def torch_turns(torch: Peer, device: str, modes: list[str]) -> dict[str, Turn]:
    sides = sides_of(RESNET_ROW, device, with_cpu=False)
    names = [(*side, mode) for side in sides for mode in modes]
    return {
        ", ".join(("PyTorch", *name)): partial(torch.ask, ",".join(name), "channels_last", STEPS)
        for name in names
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("gpu", "cpu"), default="gpu")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--any-bits", action="store_true", help="set deterministic=false")
    parser.add_argument("words", nargs="*", help="time only the rows that start with these")
    device, with_compile, any_bits, words = vars(parser.parse_args()).values()
    rows = [row for row in ROWS if row.startswith(tuple(words) or "")]
    chosen = choose_device(device, deterministic=not any_bits)
    results = {"device": describe(chosen), "deterministic": not any_bits, "median_ms": {}}
    turns = our_turns(rows, device, not any_bits)
    has_torch = find_spec("torchvision") and RESNET_ROW in rows
    peer = closing(Peer(sys.executable, "torch_resnet_step.py")) if has_torch else nullcontext()
    with peer as torch:
        if torch:
            turns[RESNET_ROW] |= torch_turns(torch, device, ["eager", *["compiled"] * with_compile])
        for row in rows:
            results["median_ms"][row] = in_turns(turns[row], ROUNDS)
            print(row, json.dumps(results["median_ms"][row]), flush=True)
            record(f"device_speed_{device}{'_any_bits' * any_bits}", results)


if __name__ == "__main__":
    main()
